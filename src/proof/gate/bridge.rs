//! Serves a world's tools as an MCP server on a Unix socket, with rmcp.
//!
//! The user's agent and its proxy are other processes, and this is how their calls reach the world.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::thread;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, serve_directly};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use tokio::runtime;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::world::World;
use crate::harness::Call;
use crate::proof::{LARGE_STACK, large_stack_thread};

/// The listening server. It stops accepting connections when it is dropped.
pub(super) struct Bridge {
    pub(super) socket: PathBuf,
    /// The accepting thread holds a weak reference to this, and ends once it is gone.
    open: Option<Arc<()>>,
}

impl Bridge {
    /// `on_connect` is called for each new client, before its first request is read.
    pub(super) fn start(
        world: &Arc<World>,
        on_connect: impl Fn(&World) + Send + 'static,
    ) -> io::Result<Self> {
        let socket = world.project.private_file("tools.sock");
        let listener = UnixListener::bind(&socket)?;
        let open = Arc::new(());
        let is_open = Arc::downgrade(&open);
        // The reference is weak, so that a client which stays connected cannot keep the world and
        // its temporary folder alive.
        let world = Arc::downgrade(world);
        thread::Builder::new().spawn(move || {
            for client in listener.incoming().take_while(|_| is_open.strong_count() > 0).flatten() {
                if let Some(world) = world.upgrade() {
                    on_connect(&world);
                }
                let world = world.clone();
                let _ = large_stack_thread().spawn(move || serve(client, world));
            }
        })?;
        Ok(Self { socket, open: Some(open) })
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.open = None;
        // Wake the thread that is blocked in `accept`, so that it sees the change.
        let _ = UnixStream::connect(&self.socket);
    }
}

/// Answers one client's requests until it hangs up.
fn serve(client: UnixStream, world: Weak<World>) -> io::Result<()> {
    client.set_nonblocking(true)?;
    let runtime = runtime::Builder::new_current_thread()
        .thread_stack_size(LARGE_STACK)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let tools = Tools { world, turn: Mutex::default() };
        // This also serves a script that calls a tool without a handshake.
        let running = serve_directly(tools, tokio::net::UnixStream::from_std(client)?, None);
        running.waiting().await.map(drop).map_err(io::Error::other)
    })
}

struct Tools {
    world: Weak<World>,
    /// One client's calls reach the world one at a time, in their order.
    turn: Mutex<()>,
}

impl Tools {
    fn world(&self) -> Result<Arc<World>, ErrorData> {
        self.world
            .upgrade()
            .ok_or_else(|| ErrorData::internal_error("the scenario has ended", None))
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let name = Implementation::new("harness gate", env!("CARGO_PKG_VERSION"));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(name)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_value(self.world()?.declarations().into());
        let invalid = |error| {
            ErrorData::internal_error(format!("a tool's declaration is not valid: {error}"), None)
        };
        Ok(ListToolsResult::with_all_items(tools.map_err(invalid)?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (_turn, world) = (self.turn.lock().await, self.world()?);
        let call = Call::new(request.name, request.arguments.unwrap_or_default().into());
        let result = spawn_blocking(move || result_of(&world, &call)).await;
        result.map(Into::into).map_err(|_| ErrorData::internal_error("the tool has crashed", None))
    }
}

fn result_of(world: &World, call: &Call) -> CallToolResult {
    // A real server's result is passed on whole, with any structured content or images.
    let mut whole = None;
    let text = world.call(call, "", |raw| whole = CallToolResult::deserialize(raw).ok());
    whole.unwrap_or_else(|| match text {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
    })
}
