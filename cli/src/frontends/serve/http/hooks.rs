//! The ops of a coding agent's hook, whose host runs the tools itself: `release` and `report`.

use agent_boundary::gateway::{Handover, Request as GatewayRequest, StoppedKind};
use agent_boundary::harness::Call;
use agent_boundary::support::labels::CLIENT_FACT;
use serde_json::{Value, json};

use super::server::Server;
use crate::frontends::serve::replies::{Ending, Fault};
use crate::frontends::serve::wire::{CallSpec, Caller, Request, RunSpec, needed};

/// Decides a call, and uses up its approval. The reply has its `action`, and an `ask` if the host must put
/// that to its user. Otherwise it has `stopped`.
pub(super) async fn release(server: &Server, request: Request) -> Result<Value, Fault> {
    let spec = RunSpec {
        caller: Caller::Hook { reports_mcp_reply: false },
        ..needed("run", request.run)?
    };
    let call = with_verdict(needed("call", request.call)?, request.verdict);
    let (loaded, run) = server.engine.open_for_call(&spec, call.name()).await?;
    let can_ask = request.can_ask && !loaded.policy.asks_in_the_inbox();
    Ok(match run.release_action(GatewayRequest::new(call), can_ask).await {
        Ok((action, Handover::Released)) => json!({"action": action}),
        Ok((action, Handover::Delegated(ask))) => {
            json!({"action": action, "ask": {"rule": ask.rule(), "reason": ask.reason()}})
        }
        Ok((_, other)) => {
            return Err(Fault::unavailable(format!("a call cannot be handed over as {other:?}")));
        }
        Err(stopped) => {
            let awaited = stopped.action().filter(|_| stopped.kind() == StoppedKind::Pending);
            let advice = awaited.map(|id| {
                format!(
                    "Tell the user that <{}> is where it can be answered",
                    server.link(Some(id))
                )
            });
            json!(Ending::stopped(&stopped, advice))
        }
    })
}

/// Opens the run, gives it the `labels`, and tells the guards of a call's `result` or `error`.
pub(super) async fn report(server: &Server, request: Request) -> Result<Value, Fault> {
    let spec = RunSpec {
        caller: Caller::Hook { reports_mcp_reply: request.is_mcp },
        ..needed("run", request.run)?
    };
    let run = server.engine.open(&*server.engine.current()?, &spec).await?;
    if !request.labels.is_empty() {
        run.label(request.labels).await?;
    }
    if let Some(call) = request.call {
        let result = request.result.map(|text| serde_json::from_str(text.get())).transpose();
        let result: Value = result.map_err(Fault::invalid)?.unwrap_or_default();
        let output = request.error.as_deref().map_or(Ok(&result), Err);
        run.report_output(with_verdict(call, request.verdict), output).await?;
    }
    Ok(json!({}))
}

fn with_verdict(mut call: CallSpec, verdict: Option<Value>) -> Call {
    verdict
        .into_iter()
        .fold(call.take_whole_call(), |call, verdict| call.with_fact(CLIENT_FACT, verdict))
}
