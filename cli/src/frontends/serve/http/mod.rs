//! `harness serve --listen`: the gateway as an HTTP server for a team. `docs/server.md` is its manual.
//!
//! This file starts and stops the server. A server keeps nothing that must last: all of that is in the
//! journal, so several servers on one Postgres are one gateway.
//!
//! | File | Job |
//! |---|---|
//! | `options.rs`, `config.rs` | The flags, and the file of `--config` |
//! | `listener.rs`, `tls.rs` | Accepts connections, and ends them gently |
//! | `server.rs`, `routes.rs` | What all requests share, and which route goes where |
//! | `credentials.rs`, `limits.rs` | Who sent a request, and how much they may send |
//! | `protocol.rs` | `POST /v1/OP`. `op_table.rs` says who may send each op, and `authority.rs` holds a request to its credential |
//! | `calls.rs`, `hooks.rs` | The ops of a program that runs tools, and those of a coding agent's hook |
//! | `mcp/`, `connection.rs` | The policy's MCP servers, and whether a reply of theirs has arrived |
//! | `page.rs`, `sessions.rs`, `oidc.rs` | The approver's page, and signing in to it |
//! | `webhooks/`, `metrics/` | Follow the receipts |
//! | `openapi.rs` | Describes the routes |

mod authority;
mod calls;
mod config;
mod connection;
mod credentials;
mod hooks;
mod limits;
mod listener;
mod mcp;
mod metrics;
mod oidc;
mod op_table;
mod openapi;
mod options;
mod page;
mod protocol;
mod routes;
mod server;
mod sessions;
mod tls;
mod webhooks;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::support::quoting::shell_option;
use crate::support::{Failure, GlobalOptions, tokens};
use config::Config;
pub(crate) use options::ListenOptions;
use server::{Server, Trouble};

/// How long the requests and the webhooks that are under way get to finish after SIGTERM.
const TIME_TO_STOP: Duration = Duration::from_secs(25);

/// Serves until SIGTERM or SIGINT.
pub(crate) fn run(
    address: &str,
    options: &ListenOptions,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    if global.tenant.is_some() {
        let problem = "a server takes each caller's tenant from their credential; start it without --tenant and HARNESS_TENANT";
        return Err(Failure::Input(problem.into()));
    }
    let config = options.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    // A rule's condition runs on the thread of its request, and may be deeply nested.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let tls = options.tls()?;
        let socket = options.bind(address).await?;
        let public_url = options.public_url(socket.local_addr()?, &config)?;
        let server = Arc::new(Server::new(config, public_url, global)?);
        server.prepare_journal().await?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        greet(&server, socket.local_addr()?, global).await?;

        let (mcp_host, mcp_has_ended) = mcp::start(server.clone())?;
        let serving = tokio::spawn(listener::serve(
            socket,
            tls,
            routes::all(&server, mcp_host),
            server.clone(),
        ));
        let sending = tokio::spawn(webhooks::send_all(server.clone()));
        tokio::spawn(sweep(server.clone()));
        tokio::spawn(oidc::check_provider(server.clone()));
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        server.stop();
        // A request that is cut off here is no worse than one that a crash cuts off.
        let _ =
            timeout(TIME_TO_STOP, async { (serving.await, mcp_has_ended.await, sending.await) })
                .await;
        Ok(())
    })
}

/// Prints where the server is and what it works with, and what to do next if nobody could use it yet.
async fn greet(
    server: &Server,
    bound: std::net::SocketAddr,
    global: &GlobalOptions,
) -> Result<(), Failure> {
    let url = server.public_url.as_str().trim_end_matches('/');
    global.print(
        &json!({"url": url, "address": bound}),
        &format!("Listening on {bound}, as {url}"),
    )?;
    let Config { sign_in, webhooks, .. } = &server.config;
    let webhooks = Vec::from_iter(webhooks.iter().map(|webhook| &*webhook.name)).join(", ");
    server::log(format_args!(
        "policy {}; journal {}; sign-in {}; webhooks {}",
        server.engine.global().policy_file()?.display(),
        global.journal_name()?,
        sign_in.as_ref().map_or("by token only", |settings| settings.issuer.0.as_str()),
        if webhooks.is_empty() { "none" } else { &webhooks },
    ));
    mcp::announce(server);
    if !tokens::all(&server.gateway()).await?.0.is_empty() {
        return Ok(());
    }
    let journal = match global.named_journal() {
        Some(file) if !crate::support::locations::is_url(&file) => {
            format!(" {}", shell_option("--journal", &file.to_string_lossy()))
        }
        Some(_) => " --journal URL".into(),
        None => String::new(),
    };
    Ok(writeln!(
        io::stderr(),
        "There are no tokens yet. Make one for an agent and one for yourself:\n  \
         harness{journal} token create my-agent --as agent\n  \
         harness{journal} token create YOUR-NAME --as approver"
    )?)
}

/// Records what only time changes: a lease that has ended, and a request that has expired. The journal makes
/// those changes when an action is read, and here nobody else may ever read it.
async fn sweep(server: Arc<Server>) {
    let (mut trouble, mut next_listing) =
        (Trouble::about("looking for ended leases"), Instant::now());
    loop {
        let (gateway, started) = (server.gateway(), Instant::now());
        let mut swept = gateway.end_leases().await;
        if started >= next_listing {
            swept = swept.and(gateway.map_inbox(drop).await.map(drop));
            // However many calls wait, this takes a thirtieth of the time at most.
            next_listing = started + started.elapsed() * 30;
        }
        trouble.report(&swept);
        sleep(Duration::from_secs(1)).await;
    }
}
