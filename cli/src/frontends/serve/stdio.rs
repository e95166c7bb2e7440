//! Reads requests from stdin, and dispatches them.

use std::rc::Rc;

use agent_boundary::support::lines::Line;
use tokio::io::{AsyncBufRead, BufReader};
use tokio::task::{LocalSet, spawn_local};

use super::call::{self, Calls};
use super::engine::{Engine, Place};
use super::in_flight::{self, InFlight, Share};
use super::ops;
use super::replies::Fault;
use super::responder::{self, Responder};
use super::wire::{Op, Request};
use crate::support::async_lines::next_line;
use crate::support::principals::RequesterOptions;
use crate::support::stdio;
use crate::support::{Failure, GlobalOptions, MAX_INPUT_BYTES};

pub(crate) fn run(requester: &RequesterOptions, global: &GlobalOptions) -> Result<(), Failure> {
    let engine = Engine::new(Place::BesideClient(requester.principal()), global).map(Rc::new);
    let calls = Rc::new(Calls::default());
    let in_flight = InFlight::default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // When the input ends, the `LocalSet` drops each call's task. A call that has no commit token gives up
    // its claim, and one that has the token becomes unknown.
    let served = LocalSet::new().block_on(&runtime, async {
        let mut input = BufReader::new(stdio::input()?);
        while let Some(line) = next_request(&mut input).await {
            match (responder::parse(line), &engine) {
                (Err((responder, why)), _) => responder.reply(Err(Fault::invalid(why))),
                // The engine could not start, as with a broken policy. Every request gets the reason, since the
                // client may have no way to show our stderr.
                (Ok((id, ..)), Err(failure)) => {
                    Responder::new(id).reply(Err(Fault::unavailable(failure)))
                }
                (Ok((id, op, mut request)), Ok(engine)) => {
                    if let Err(fault) = request.settle_tenant(global.tenant.as_deref()) {
                        Responder::new(id).reply(Err(fault));
                        continue;
                    }
                    let share = in_flight.add(request.weight);
                    dispatch(engine, &calls, (id, op, request), share).await;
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

async fn dispatch(
    engine: &Rc<Engine>,
    calls: &Rc<Calls>,
    (id, op, request): (u64, Op, Request),
    share: Share,
) {
    let responder = Responder::new(id);
    match op {
        Op::Hello => responder.reply(ops::hello(&request)),
        Op::Commit | Op::Finish | Op::Abandon => calls.pass_on(request, responder, share).await,
        // Waiting for room could last for ever, because the `finish` that makes room may be the next line.
        _ if !share.fits() => responder.reply(Err(in_flight::no_room())),
        Op::Call => call::begin(engine.clone(), calls, (id, request), responder, share),
        _ => _ = spawn_local(reply_once(engine.clone(), (op, request), responder, share)),
    }
}

/// Carries out an op that has exactly one reply.
async fn reply_once(
    engine: Rc<Engine>,
    (op, request): (Op, Request),
    responder: Responder,
    _share: Share,
) {
    let _turn = match op {
        Op::Validate | Op::Submit | Op::Registered | Op::Said | Op::History => None,
        // A run must be cancelled before a `commit` that was sent later, so this does not wait.
        Op::Cancel if request.action.is_none() => None,
        _ => Some(engine.reading.lock().await),
    };
    match engine.handle(op, request).await {
        Ok(body) => responder.last("ok", &body),
        Err(fault) => responder.reply(Err(fault)),
    }
}
