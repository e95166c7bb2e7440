//! `harness mcp`: guards an MCP server, as a proxy on stdio.

use agent_boundary::agent::McpServer;
use serde_json::json;

use crate::frontends::mcp::options::ProxyOptions;
use crate::frontends::mcp::proxy;
use crate::support::mcp::address::Address;
use crate::support::mcp::process::ServerProcess;
use crate::support::{Failure, GlobalOptions};

const EXAMPLES: &str = "Examples, as the command in an MCP client's configuration:
  harness mcp --policy /path/to/harness.toml -- npx -y @modelcontextprotocol/server-filesystem /path/to/folder
  harness mcp --policy /path/to/harness.toml --url https://mcp.example.com/mcp";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    #[command(flatten)]
    proxy: ProxyOptions,
    /// Only sign in to that server if it asks for that, and exit
    #[arg(long, requires = "url")]
    sign_in: bool,
}

/// Returns true if the client ended the connection, and false if the server did.
pub(crate) fn run(options: Options, global: GlobalOptions) -> Result<bool, Failure> {
    let signs_in_to = if options.sign_in { options.proxy.remote.address()? } else { None };
    match signs_in_to {
        Some(address) => sign_in(address, &global).map(|()| true),
        None => proxy::run(options.proxy, global),
    }
}

/// Lists the server's tools, which makes it ask for a sign-in if it wants one.
fn sign_in(address: Address, global: &GlobalOptions) -> Result<(), Failure> {
    let (origin, (_server, input, output)) =
        (address.origin(), ServerProcess::start_remote(address)?);
    let listed =
        McpServer::connect(input, output).map_err(|error| Failure::Input(error.to_string()))?;
    let tools = listed.declarations().len();
    Ok(global.print(
        &json!({"server": origin, "tools": tools}),
        &format!("{origin} lets you in. Its tools: {tools}."),
    )?)
}
