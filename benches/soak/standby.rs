//! Replaces the Postgres primary with its standby, in the middle of the work.

use std::process::Command;

use crate::Config;

/// Runs the shell command that crashes the primary and promotes the standby.
pub fn promote(config: &Config, command: &str) {
    config.wait_until_done(0.2);
    assert!(Command::new("sh").args(["-ec", command]).status().unwrap().success());
    assert!(config.fraction_done() < 1.0, "the work ended before the standby was promoted");
}
