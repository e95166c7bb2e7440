//! The options of `harness mcp`.

use std::ffi::OsString;

use super::settings::{GRACE, WAIT};
use crate::support::mcp::address::UrlOptions;
use crate::support::principals::RequesterOptions;
use crate::support::sandbox::SandboxOptions;

#[derive(clap::Args)]
pub(crate) struct ProxyOptions {
    /// The run to begin or resume. By default each start is a new one. Proxies with one name share labels
    #[arg(long, value_name = "NAME")]
    pub(crate) run: Option<String>,
    /// How long a call waits for a person's answer. Most clients give up after 60
    #[arg(long, value_name = "SECONDS", default_value_t = WAIT)]
    pub(super) wait: u32,
    /// How long calls under way may go on after the client has closed its input, or has cancelled a write
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE)]
    pub(super) grace: u32,
    /// Deny and hide every tool that the policy does not declare as reading
    #[arg(long)]
    pub(super) read_only: bool,
    /// Say what each write would do, and send only reads to the server
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Run the server in a sandbox that holds it to the policy's paths and hosts
    #[arg(long, conflicts_with = "url")]
    pub(super) sandbox: bool,
    #[command(flatten)]
    pub(super) sandbox_options: SandboxOptions,
    /// Believe the server when it marks a tool as read-only
    #[arg(long)]
    pub(super) trust_annotations: bool,
    /// Cut a longer result down to this many words, and say so in it
    #[arg(long, value_name = "WORDS", value_parser = clap::value_parser!(u32).range(20..))]
    pub(super) max_result: Option<u32>,
    #[command(flatten)]
    pub(super) requester: RequesterOptions,
    /// The server's command
    #[arg(last = true, required_unless_present = "url", value_name = "SERVER")]
    pub(super) server: Vec<OsString>,
    #[command(flatten)]
    pub(crate) remote: UrlOptions,
}
