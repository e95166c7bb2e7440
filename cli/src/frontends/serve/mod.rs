//! `harness serve`: the gateway as JSON Lines on stdio. `docs/serve.md` describes the protocol.
//!
//! This file reads requests and dispatches them.
//!
//! - [`call`]: the `call` op, in which the client runs a tool, with its `commit`, `finish` and `abandon`.
//! - [`ops`]: the ops that run no tool. [`listing`] has the two that list what needs a person.
//! - [`conversation`]: the ops that report the person's words, and history from outside the run.
//! - [`engine`]: the policy as its file says now, the gateway and the open runs.
//! - [`wire`]: the types of requests and replies. [`size`] limits what a request holds, and [`in_flight`]
//!   what all of them hold together.
//! - [`moved`]: advice for a program that resumes its work from another folder.

mod call;
mod conversation;
mod engine;
mod in_flight;
mod listing;
mod moved;
mod ops;
mod size;
mod wire;

use std::rc::Rc;

use agent_boundary::support::lines::Line;
use serde_json::json;
use tokio::io::{AsyncBufRead, BufReader};
use tokio::task::{LocalSet, spawn_local};

use crate::support::async_lines::next_line;
use crate::support::principals::RequesterOptions;
use crate::support::stdio;
use crate::support::{Failure, GlobalOptions, MAX_INPUT_BYTES};
use call::Calls;
use engine::Engine;
use in_flight::{InFlight, Share};
use wire::{Fault, Op, Request, Responder, VERSION};

pub(crate) fn run(requester: &RequesterOptions, global: &GlobalOptions) -> Result<(), Failure> {
    let engine = Engine::new(requester, global).map(Rc::new);
    let calls = Rc::new(Calls::default());
    let in_flight = InFlight::default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // When the input ends, the `LocalSet` drops each call's task. A call that has no commit token gives up
    // its claim, and one that has the token becomes unknown.
    let served = LocalSet::new().block_on(&runtime, async {
        let mut input = BufReader::new(stdio::input()?);
        while let Some(line) = next_request(&mut input).await {
            match (Request::parse(line), &engine) {
                (Err((responder, why)), _) => responder.reply(Err(Fault::invalid(why))),
                // The engine could not start, as with a broken policy. Every request gets the reason, since the
                // client may have no way to show our stderr.
                (Ok(request), Err(failure)) => {
                    Responder::new(request.id).reply(Err(Fault::unavailable(failure)))
                }
                (Ok(mut request), Ok(engine)) => {
                    if let Err(fault) = request.settle_tenant(global.tenant.as_deref()) {
                        Responder::new(request.id).reply(Err(fault));
                        continue;
                    }
                    let share = in_flight.add(request.weight);
                    dispatch(engine, &calls, request, share).await;
                }
            }
        }
        Ok(())
    });
    stdio::make_blocking();
    engine.and(served)
}

/// Reads the next line that is not blank. Its ending, `\n` or `\r\n`, does not count towards the size limit.
async fn next_request(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Line> {
    let mut long_line_bytes = 0;
    let mut line = next_line(input, |piece| long_line_bytes += piece.len()).await?;
    // The reader keeps one byte more than the limit, so a line that only its `\r` made too long is whole.
    if long_line_bytes == MAX_INPUT_BYTES + 1 && line.bytes.ends_with(b"\r") {
        line.is_too_long = false;
    }
    Some(line)
}

async fn dispatch(engine: &Rc<Engine>, calls: &Rc<Calls>, request: Request, share: Share) {
    let responder = Responder::new(request.id);
    match request.op {
        Op::Hello if request.version == Some(VERSION) => {
            responder.reply(Ok(json!({"version": VERSION, "engine": env!("CARGO_PKG_VERSION")})));
        }
        Op::Hello => {
            responder.reply(Err(Fault::invalid(format!("this engine speaks version {VERSION}"))))
        }
        Op::Commit | Op::Finish | Op::Abandon => calls.pass_on(request, responder, share).await,
        // Waiting for room could last for ever, because the `finish` that makes room may be the next line.
        _ if !share.fits() => responder.reply(Err(in_flight::no_room())),
        Op::Call => call::begin(engine.clone(), calls, request, responder, share),
        _ => _ = spawn_local(reply_once(engine.clone(), request, responder, share)),
    }
}

/// Carries out an op that has exactly one reply.
async fn reply_once(engine: Rc<Engine>, request: Request, responder: Responder, _share: Share) {
    let _turn = match request.op {
        Op::Validate | Op::Submit | Op::Said | Op::History => None,
        // A run must be cancelled before a `commit` that was sent later, so this does not wait.
        Op::Cancel if request.action.is_none() => None,
        _ => Some(engine.reading.lock().await),
    };
    match request.op {
        Op::Pending | Op::Inbox => {
            match listing::list(&engine.gateway(request.tenant.as_deref()), request.op).await {
                Ok(entries) => responder.last("ok", &entries),
                Err(fault) => responder.reply(Err(fault)),
            }
        }
        _ => responder.reply(engine.handle(request).await),
    }
}
