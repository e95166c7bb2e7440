//! How much one token or person may send. A refusal comes before the request's body is read.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_boundary::support::lock;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::config::Limits;
use crate::frontends::serve::in_flight::{self, InFlight, Share};
use crate::frontends::serve::replies::{Fault, FaultKind};
use crate::support::tokens::Identity;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// The other lanes take this many times as much as the usual one. One call may need `commit`, `renew`,
/// `finish`, and one of them again.
const FACTOR_OF_OTHER_LANES: NonZeroU32 = NonZeroU32::MIN.saturating_add(3);

/// A token's requests count in three lanes, so that one kind cannot keep out another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    Usual,
    /// The requests that report an effect or stop one. A flood of new calls must not hold those up.
    FollowUps,
    /// The calls that may wait for a person. However many do, other work must go on.
    Waiting,
}

/// What each caller has left. Only somebody with a credential gets an entry.
pub(super) struct Allowances {
    per_second: NonZeroU32,
    at_once: NonZeroU32,
    by_caller: Mutex<HashMap<(String, Lane), Allowance>>,
}

struct Allowance {
    rate: DefaultDirectRateLimiter,
    under_way: Arc<Semaphore>,
}

impl Allowances {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            per_second: limits.requests_per_second,
            at_once: limits.requests_at_once,
            by_caller: Mutex::default(),
        }
    }

    /// Counts one request. It is under way until the permit is dropped.
    pub(super) fn admit(
        &self,
        caller: &Identity,
        lane: Lane,
    ) -> Result<OwnedSemaphorePermit, Fault> {
        let factor = if lane == Lane::Usual { NonZeroU32::MIN } else { FACTOR_OF_OTHER_LANES };
        let (per_second, at_once) =
            (self.per_second.saturating_mul(factor), self.at_once.saturating_mul(factor));
        let mut by_caller = lock(&self.by_caller);
        let allowance = by_caller.entry((caller.name.clone(), lane)).or_insert_with(|| Allowance {
            rate: RateLimiter::direct(Quota::per_second(per_second)),
            under_way: Arc::new(Semaphore::new(at_once.get() as usize)),
        });
        let too_many = |limit| {
            Fault::new(FaultKind::TooMany, format!("{} is over the limit of {limit}", caller.name))
        };
        allowance.rate.check().map_err(|_| too_many(format!("{per_second} requests a second")))?;
        allowance
            .under_way
            .clone()
            .try_acquire_owned()
            .map_err(|_| too_many(format!("{at_once} requests at once")))
    }
}

/// Reads a body of up to `most` bytes, if there is room for it beside the other requests.
pub(super) async fn read_body(
    body: Body,
    most: usize,
    in_flight: &InFlight,
) -> Result<(Bytes, Share), Fault> {
    let too_large = || {
        Fault::new(
            FaultKind::TooLarge,
            format!("the body is larger than the limit of {most} bytes"),
        )
    };
    let size = body.size_hint();
    if size.lower() > most as u64 {
        return Err(too_large());
    }
    // A body that does not say how long it is may be as long as the limit.
    let share = in_flight.add(size.upper().map_or(most, |bytes| bytes as usize));
    if !share.fits() {
        return Err(in_flight::no_room());
    }
    match timeout(BODY_TIMEOUT, to_bytes(body, most)).await {
        Ok(Ok(bytes)) => Ok((bytes, share)),
        // The other way to fail is that the client has left, and then nobody reads this.
        Ok(Err(_)) => Err(too_large()),
        Err(_) => Err(Fault::invalid(format!(
            "the body did not arrive within {} seconds",
            BODY_TIMEOUT.as_secs()
        ))),
    }
}
