//! `harness mcp`: a relay for the one client on stdio.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use super::frames;
use super::live_policy::LivePolicy;
use super::options::ProxyOptions;
use super::relay::{Arrival, Outgoing};
use super::settings::Settings;
use super::upstream::{STEP, Upstream};
use crate::support::live_policy::PolicyFile;
use crate::support::mcp::address::Address;
use crate::support::mcp::process::ServerProcess;
use crate::support::refusal_log::RefusalLog;
use crate::support::{Failure, GlobalOptions, gateways, stdio};

/// Returns true if the client ended the connection, and false if the server did.
pub(crate) fn run(options: ProxyOptions, global: GlobalOptions) -> Result<bool, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = LocalSet::new().block_on(&runtime, serve(options, global));
    // A blocking read of stdin cannot be interrupted, so do not wait for the runtime's threads.
    runtime.shutdown_background();
    stdio::make_blocking();
    ended
}

async fn serve(options: ProxyOptions, mut global: GlobalOptions) -> Result<bool, Failure> {
    let (address, file) = (options.remote.address()?, PolicyFile::pin(&mut global)?);
    let settings = settings(&options, address.as_ref(), &file)?;
    let journal = global.open_or_create_journal()?.inline_reads();
    let policy = LivePolicy::new(settings, file, global, journal);
    let loaded = policy.current().await?;
    let upstream = match address {
        Some(address) => Upstream::over_http(address)?,
        // A later edit of the policy does not change the sandbox.
        None if options.sandbox => {
            let refusals = RefusalLog::for_open_run(loaded.run.clone());
            let command = options.sandbox_options.command(
                &loaded.policy,
                &options.server,
                options.read_only,
                refusals,
            )?;
            Upstream::on_stdio(ServerProcess::start_sandboxed(command)?)?
        }
        None => Upstream::on_stdio(ServerProcess::start(&options.server, |it| {
            policy.global.pass_tenant_to(it)
        })?)?,
    };
    // An earlier proxy may have been killed during a write, and could then tell nobody.
    spawn_local(loaded.run.send_missed_notifications());
    drop(loaded);
    let (to_client, for_client) = mpsc::channel(64);
    let client_writer = spawn_local(write_all(stdio::output()?, for_client));
    let (relay, ending) = upstream.relay(policy, to_client);

    let mut from_client = BufReader::new(stdio::input()?);
    let client_ended = ending
        .after(async {
            while let Some(frame) = frames::next(&mut from_client).await {
                relay.take_from_client(frame).await;
            }
        })
        .await;
    let _ = timeout(STEP, client_writer).await;
    if !client_ended {
        writeln!(io::stderr(), "harness: the server has ended")?;
    }
    Ok(client_ended)
}

fn settings(
    options: &ProxyOptions,
    address: Option<&Address>,
    file: &PolicyFile,
) -> io::Result<Settings> {
    let server = identity(file.path(), address, &options.server);
    let mut scope = server.clone();
    // A remote server is the same from any folder.
    if let Value::Array(parts) = &mut scope
        && address.is_none()
    {
        parts.push(env::current_dir()?.to_string_lossy().into());
    }
    Ok(Settings {
        wait: Duration::from_secs(options.wait.into()),
        grace: Duration::from_secs(options.grace.into()),
        read_only: options.read_only,
        dry_run: options.dry_run,
        trust_annotations: options.trust_annotations,
        max_result: options.max_result,
        principal: options.requester.principal(),
        run: options.run.clone().unwrap_or_else(|| gateways::new_run_name("mcp")),
        scope: scope.to_string(),
        server: server.to_string(),
        uses_http: address.is_some(),
        team: None,
    })
}

/// Says which server this is, under which policy. The journal stores that, so it does not show a URL, which may hold a key.
pub(crate) fn identity(policy: &Path, address: Option<&Address>, command: &[OsString]) -> Value {
    let words = || command.iter().map(|word| word.to_string_lossy()).collect();
    json!([
        policy.to_string_lossy(),
        address.map_or_else(words, |address| Value::from(address.fingerprint()))
    ])
}

/// Writes the queued lines until the queue is closed.
async fn write_all(
    mut out: impl AsyncWrite + Unpin,
    mut lines: mpsc::Receiver<Outgoing>,
) -> io::Result<()> {
    while let Some(Outgoing { line, written }) = lines.recv().await {
        frames::write(&mut out, line).await?;
        let _ = written.send(Arrival::Certain);
    }
    Ok(())
}
