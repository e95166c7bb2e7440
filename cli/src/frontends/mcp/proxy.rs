//! Starts the MCP server, connects it to the client, and shuts down when either of them leaves.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_blocking, spawn_local};
use tokio::time::timeout;

use super::live_policy::LivePolicy;
use super::options::ProxyOptions;
use super::relay::{Outgoing, Relay};
use crate::support::mcp_server_process::ServerProcess;
use crate::support::stdio;
use crate::support::{Failure, GlobalOptions};

/// The longest that one step of the shutdown may take once no call is under way. Many clients wait
/// about two seconds after they close the connection, and then kill the proxy.
const STEP: Duration = Duration::from_millis(600);

/// Returns true if the client ended the connection, and false if the server did.
pub(crate) fn run(options: ProxyOptions, global: GlobalOptions) -> Result<bool, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = LocalSet::new().block_on(&runtime, serve(options, global));
    // A blocking read of stdin cannot be interrupted, so do not wait for the runtime's threads.
    runtime.shutdown_background();
    stdio::make_blocking();
    ended
}

async fn serve(options: ProxyOptions, global: GlobalOptions) -> Result<bool, Failure> {
    let policy = LivePolicy::new(options, global)?;
    let loaded = policy.current().await?;
    let (server, input, output) = if policy.options.sandbox {
        ServerProcess::start_sandboxed(policy.sandboxed_server(&loaded)?)?
    } else {
        ServerProcess::start(&policy.options.server, |it| policy.global.pass_tenant_to(it))?
    };
    // An earlier proxy may have been killed during a write, and could then tell nobody.
    spawn_local(loaded.run.send_missed_notifications());
    drop(loaded);
    let input = pipe::Sender::from_owned_fd(input.into())?;
    let output = pipe::Receiver::from_owned_fd(output.into())?;
    let (to_client, for_client) = mpsc::channel(64);
    let (to_server, for_server) = mpsc::channel(64);
    let client_writer = spawn_local(write_all(stdio::output()?, for_client));
    spawn_local(write_all(input, for_server));
    let relay = Rc::new(Relay::new(policy, to_client, to_server));

    let from_client = stdio::input()?;
    let mut from_server = spawn_local(relay.clone().listen_to_server(BufReader::new(output)));
    let client_ended = tokio::select! {
        () = relay.clone().listen_to_client(BufReader::new(from_client)) => true,
        _ = &mut from_server => false,
    };
    if client_ended {
        // Let the running calls finish, then close the server's stdin and give it time to exit by itself.
        relay.client_has_left.send_replace(true);
        let server_is_up = tokio::select! {
            _ = timeout(relay.grace().max(STEP), relay.calls_have_ended()) => true,
            _ = &mut from_server => false,
        };
        relay.close_server();
        if server_is_up {
            let _ = timeout(STEP, &mut from_server).await;
        }
    }
    from_server.abort();
    relay.close_server();
    let _ = spawn_blocking(|| drop(server)).await;
    // No reply can come any more. Each write that the server still had now records its outcome as
    // unknown, and each unanswered call tells the client.
    relay.forget_replies();
    let _ = timeout(STEP, relay.calls_have_ended()).await;
    relay.close_client();
    let _ = timeout(STEP, client_writer).await;
    if !client_ended {
        writeln!(std::io::stderr(), "harness: the server has ended")?;
    }
    Ok(client_ended)
}

/// Writes the queued lines until the queue is closed.
async fn write_all(
    mut out: impl AsyncWrite + Unpin,
    mut lines: mpsc::Receiver<Outgoing>,
) -> std::io::Result<()> {
    while let Some(Outgoing { mut line, written }) = lines.recv().await {
        // Growing the line by the usual doubling would waste much memory on a large one.
        line.reserve_exact(1);
        line.push('\n');
        out.write_all(line.as_bytes()).await?;
        out.flush().await?;
        if let Some(written) = written {
            let _ = written.send(());
        }
    }
    Ok(())
}
