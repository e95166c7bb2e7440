//! Sends the webhooks. They follow the receipts, so none holds up a call, and a restart loses none.
//!
//! [`queue`] keeps what is still to be sent. [`standard`] and [`slack`] are the two formats.

pub(super) mod queue;
mod slack;
mod standard;

use std::sync::Arc;
use std::time::Duration;

use agent_boundary::gateway::{Entry, Error, ErrorKind, Gateway};
use futures::future::join_all;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{RequestBuilder, StatusCode};
use tokio::time::sleep;

use super::config::{Format, Webhook};
use super::server::{Server, Trouble, log};
use crate::support::http::root_cause;
use queue::{Queued, Undelivered};

/// How often an idle webhook looks for new receipts.
const PAUSE: Duration = Duration::from_millis(250);
/// How many requests a server sends to one receiver at a time.
const AT_ONCE: usize = 32;
/// The longest wait that a receiver can ask for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Returns once the server has been stopped, and the deliveries that were under way have ended.
pub(super) async fn send_all(server: Arc<Server>) {
    let senders = server.config.webhooks.iter().map(|webhook| {
        let trouble = |what| Trouble::about(format!("the {what} of the webhook {}", webhook.name));
        Sender { server: &server, webhook, receiver: trouble("receiver"), is_gone: false }
            .run(trouble("queue"))
    });
    join_all(senders).await;
}

struct Sender<'a> {
    server: &'a Server,
    webhook: &'a Webhook,
    receiver: Trouble,
    /// Whether the receiver has answered 410, which asks for no more requests.
    is_gone: bool,
}

/// What came of one request.
enum Sent {
    Delivered,
    Failed(Undelivered),
    Gone,
}

impl Sender<'_> {
    async fn run(mut self, mut journal: Trouble) {
        while !self.server.is_stopping() {
            let has_more = self.round().await;
            journal.report(&has_more);
            if self.is_gone {
                let name = &self.webhook.name;
                return log(format_args!(
                    "the webhook {name} has answered 410 Gone. Its events are kept until a restart"
                ));
            }
            if !has_more.unwrap_or(false) {
                sleep(PAUSE).await;
            }
        }
    }

    /// Queues and sends what is new. Returns whether there may be more to do at once.
    async fn round(&mut self) -> Result<bool, Error> {
        let (gateway, Webhook { name, format, .. }) = (self.server.gateway(), self.webhook);
        let has_more_receipts = queue::follow(&gateway, self.webhook).await?;
        let events = match format {
            Format::Standard => queue::take(&gateway, name, AT_ONCE, Duration::ZERO).await?,
            Format::Slack => queue::take(&gateway, name, usize::MAX, slack::QUIET_TIME).await?,
        };
        if events.is_empty() {
            return Ok(has_more_receipts);
        }
        let sent = match format {
            Format::Standard => {
                let send = async |event| {
                    let request = standard::request(
                        self.server,
                        self.webhook,
                        event,
                        entry_of(&gateway, event).await?,
                    );
                    Ok(self.send(request).await)
                };
                join_all(events.iter().map(send))
                    .await
                    .into_iter()
                    .collect::<Result<Vec<_>, Error>>()?
            }
            Format::Slack => {
                let mut message = slack::Message::default();
                for event in &events {
                    message.add(self.server, event, entry_of(&gateway, event).await?);
                }
                match message.into_json(self.server) {
                    Some(json) => vec![
                        self.send(
                            self.server
                                .client
                                .post(self.webhook.url.0.clone())
                                .body(json.to_string()),
                        )
                        .await,
                    ],
                    None => vec![Sent::Delivered],
                }
            }
        };
        let outcomes = Vec::from_iter(sent.into_iter().map(|sent| self.outcome(sent)));
        self.receiver.report(
            &outcomes.iter().cloned().collect::<Result<(), _>>().map_err(|failed| failed.why),
        );
        // All the events of a Slack message share its one outcome.
        let has_more = has_more_receipts || *format == Format::Standard && events.len() == AT_ONCE;
        queue::settle(
            &gateway,
            name,
            events.into_iter().zip(outcomes.into_iter().cycle()).collect(),
        )
        .await?;
        Ok(has_more)
    }

    async fn send(&self, request: RequestBuilder) -> Sent {
        let response = match request.header(CONTENT_TYPE, "application/json").send().await {
            Ok(response) => response,
            Err(error) => {
                return Sent::Failed(Undelivered {
                    why: root_cause(error),
                    retry_after: Duration::ZERO,
                });
            }
        };
        match response.status() {
            status if status.is_success() => Sent::Delivered,
            StatusCode::GONE => Sent::Gone,
            status => {
                let seconds = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                let retry_after =
                    Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
                Sent::Failed(Undelivered { why: format!("it answered {status}"), retry_after })
            }
        }
    }

    fn outcome(&mut self, sent: Sent) -> Result<(), Undelivered> {
        let outcome = match sent {
            Sent::Delivered => Ok(()),
            Sent::Failed(undelivered) => Err(undelivered),
            Sent::Gone => {
                self.is_gone = true;
                Err(Undelivered { why: "it answered 410 Gone".into(), retry_after: Duration::ZERO })
            }
        };
        self.server.requests.count_webhook(&self.webhook.name, outcome.is_ok());
        outcome
    }
}

/// The event's action as it is now. `None` if it has been archived, or cannot be read.
async fn entry_of(gateway: &Gateway, event: &Queued) -> Result<Option<Entry>, Error> {
    match gateway.find(&event.action).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
        found => Ok(found.ok()),
    }
}
