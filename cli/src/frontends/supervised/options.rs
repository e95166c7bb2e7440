//! The options that `harness run` and `harness resume` share.

use std::ffi::OsString;

pub(crate) const EXAMPLES: &str = "Examples:
  harness run tidy 'Delete the junk files' --model openai:NAME -- npx -y @modelcontextprotocol/server-filesystem .
  harness resume tidy
  harness resume --ready

Exit status: 0 it is done; 1 it waits for a person, was stopped or has failed; 2 bad usage or input.";

// Options of the loop. A resumed run keeps its earlier model, limits, sandbox and server unless they are given again.
#[derive(clap::Args)]
pub(crate) struct LoopOptions {
    /// openai:NAME, azure:NAME, anthropic:NAME or script:FILE, in place of each agent's own
    #[arg(long)]
    pub(super) model: Option<String>,
    /// How many turns the model may take. It cannot raise `limits.steps`. With neither, 50
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) max_steps: Option<u64>,
    /// How many tokens the model reads per turn. By default 100000
    #[arg(long, value_name = "TOKENS")]
    pub(super) context: Option<usize>,
    /// How many tokens the model may write per turn. By default 4096
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) max_output: Option<u64>,
    /// How long an MCP server may take to answer a call. By default 300
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) tool_timeout: Option<u32>,
    /// How long to wait for a person's answer before leaving the run as pending
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    pub(super) wait: u32,
    /// Run the servers in a sandbox that holds them to the policy's paths and hosts
    #[arg(long)]
    pub(super) sandbox: bool,
    #[command(flatten)]
    pub(super) sandbox_options: crate::support::sandbox::SandboxOptions,
    /// An MCP server's command, beside the policy's `[servers]`
    #[arg(last = true, value_name = "SERVER")]
    pub(super) server: Vec<OsString>,
}
