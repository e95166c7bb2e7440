//! The ops by which a program on another machine runs a tool: `call`, and then `commit`, `renew`, `finish`
//! or `abandon`. Each may reach another server, so none of them leaves anything in this one.

use std::time::{Duration, Instant};

use agent_boundary::gateway::{self, RemoteAttempt, RemoteStart, StoppedKind};
use axum::http::HeaderMap;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::server::Server;
use crate::frontends::serve::replies::{Ending, Fault, Go, Lease};
use crate::frontends::serve::wire::{Request, needed};

/// Proxies commonly cut a request off after a minute. A client that wants to wait longer asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(50);

/// How often a call looks whether another client's equal call has ended. The journal sends no news of that.
const PAUSE_FOR_OTHER_CLIENT: Duration = Duration::from_millis(100);

pub(super) enum Called {
    Go(Box<gateway::Go>),
    Ended(Ending),
}

pub(super) async fn call(
    server: &Server,
    request: Request,
    headers: &HeaderMap,
) -> Result<Called, Fault> {
    let (spec, call) = (needed("run", request.run)?, needed("call", request.call)?);
    let (tool, call) = (call.name.clone(), call.request());
    let wait = Duration::from_millis(request.wait_ms.unwrap_or(0).into()).min(LONGEST_WAIT);
    let since = Instant::now();
    // If the policy is edited while the call waits, or the server stops, the call is sent again. It then joins
    // the action that it already has.
    let start = loop {
        let (loaded, run) = server.engine.open_for_call(&spec, &tool).await?;
        let left = if server.is_stopping() {
            Duration::ZERO
        } else {
            wait.saturating_sub(since.elapsed())
        };
        let run = run.waiting(left);
        let start = tokio::select! {
            biased;
            () = server.engine.outdated(&loaded, || !left.is_zero()) => continue,
            () = server.stopping(), if !left.is_zero() => continue,
            start = run.start_remotely(call.clone(), server.config.limits.lease.0, request.client.clone()) => start,
        };
        match start {
            Err(stopped)
                if stopped.kind() == StoppedKind::Running
                    && stopped.action().is_none()
                    && !left.is_zero() =>
            {
                sleep(PAUSE_FOR_OTHER_CLIENT).await;
            }
            start => break start,
        }
    };
    // The token may have been revoked while the call waited.
    if !wait.is_zero()
        && let Err(fault) = server.tokens.authenticate(headers, &server.gateway()).await
    {
        if let (Ok(RemoteStart::Go(go)), Some(agent)) = (&start, &spec.agent) {
            server
                .gateway()
                .remote_attempt(agent, &go.action, Some(go.attempt.clone()))
                .abandon(false)
                .await?;
        }
        return Err(fault);
    }
    Ok(match start {
        Ok(RemoteStart::Go(go)) => Called::Go(go),
        Ok(RemoteStart::Replayed(output)) => Called::Ended(Ending::done(output)),
        Err(stopped) => Called::Ended(Ending::stopped(&stopped, None)),
    })
}

pub(super) fn go_reply<'a>(server: &Server, go: &'a gateway::Go) -> Go<'a> {
    Go {
        action: &go.action,
        args: go.call.args(),
        key: &go.key,
        result_rules: go.has_result_rules,
        reads_result: go.is_result_read,
        lease: Some(Lease {
            attempt: &go.attempt,
            lease_ms: server.config.limits.lease.0.as_millis(),
            timeout_ms: go.time_left.map(|left| left.as_millis()),
        }),
    }
}

pub(super) async fn commit(server: &Server, request: &Request) -> Result<Value, Fault> {
    Ok(match remote_attempt(server, request)?.commit().await? {
        Ok(()) => json!({}),
        Err(stopped) => json!(Ending::stopped(&stopped, None)),
    })
}

pub(super) async fn renew(server: &Server, request: &Request) -> Result<Value, Fault> {
    let lease = server.config.limits.lease.0;
    Ok(match remote_attempt(server, request)?.renew(lease).await? {
        Ok(()) => json!({"lease_ms": lease.as_millis()}),
        Err(stopped) => json!(Ending::stopped(&stopped, None)),
    })
}

pub(super) async fn finish(server: &Server, request: Request) -> Result<Ending, Fault> {
    // The call may have gone to a server that has seen an edit of the policy, such as a new label.
    let _ = server.engine.current();
    Ok(match remote_attempt(server, &request)?.finish(request.tool_end()).await? {
        Ok(Ok(output)) => Ending::done(output),
        Ok(Err(failure)) => Ending::errored(failure),
        Err(stopped) => Ending::stopped(&stopped, None),
    })
}

pub(super) async fn abandon(server: &Server, request: &Request) -> Result<Value, Fault> {
    remote_attempt(server, request)?.abandon(request.started.unwrap_or(true)).await?;
    Ok(json!({}))
}

fn remote_attempt(server: &Server, request: &Request) -> Result<RemoteAttempt, Fault> {
    let (agent, action) =
        (needed("agent", request.agent.as_ref())?, needed("action", request.action.as_ref())?);
    let gateway =
        request.tenant.as_deref().into_iter().fold(server.gateway(), gateway::Gateway::tenant);
    Ok(gateway.remote_attempt(agent, action, request.attempt.clone()))
}
