//! Tells a request what becomes of its connection afterwards.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// A connection that is cut during a response is closed well within this time.
const TIME_TO_NOTICE_A_CUT: Duration = Duration::from_secs(2);

/// Changes with each further request on one connection, and is closed with it.
#[derive(Clone)]
pub(super) struct Requests(pub watch::Receiver<()>);

impl Requests {
    /// Whether the client seems to have the response that has just been sent. HTTP has no receipt. But a client
    /// only sends its next request once it has read the last response, and a cut ends the connection.
    pub(super) async fn outlasts_response(mut self) -> bool {
        !matches!(timeout(TIME_TO_NOTICE_A_CUT, self.0.changed()).await, Ok(Err(_)))
    }
}
