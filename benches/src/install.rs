//! Times a cold `cargo install` of the last commit from its git URL, against the same for release 0.1.0.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::commands::succeed;
use crate::{given, race, row, scratch};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const RELEASE: &str = "555b861";

pub fn run() {
    let folders = [scratch(), scratch()];
    let (ours, released) =
        (install("HEAD", folders[0].path()), install(RELEASE, folders[1].path()));
    let mut trial = Command::new(Path::new(CHECKOUT).join("scripts/try-command"));
    succeed(trial.arg(folders[0].path().join("bin/harness")).stdout(std::io::stderr()));
    row("A cold `cargo install`", ours, ("release 0.1.0", released), Some(0.5));

    let programs = [folders[0].path().join("bin/harness"), given("HARNESS_BIN")];
    let [installed, packaged] = race(
        300,
        programs.map(|program| {
            let mut command = Command::new(program);
            command.arg("--version").stdout(Stdio::null());
            Box::new(move || succeed(&mut command)) as Box<_>
        }),
    );
    row("`--version` of that program", installed, ("the packages' program", packaged), None);
}

/// Returns the seconds that the build took. The crates are downloaded first, so the network does not count.
fn install(revision: &str, root: &Path) -> f64 {
    let clone = root.join("clone");
    succeed(Command::new("git").args(["clone", "--quiet", CHECKOUT]).arg(&clone));
    let in_clone = |program: &str, words: &[&str]| {
        succeed(Command::new(program).args(words).current_dir(&clone));
    };
    in_clone("git", &["checkout", "--quiet", "-B", "timed", revision]);
    in_clone("cargo", &["fetch", "--quiet", "--locked"]);

    let mut cargo = Command::new("cargo");
    cargo.args([
        "install",
        "--quiet",
        "--locked",
        "agent-boundary-cli",
        "--branch",
        "timed",
        "--git",
    ]);
    cargo.arg(format!("file://{}", clone.display())).arg("--root").arg(root);
    let since = Instant::now();
    succeed(cargo.env("CARGO_TARGET_DIR", root.join("target")).env_remove("CARGO_INCREMENTAL"));
    since.elapsed().as_secs_f64()
}
