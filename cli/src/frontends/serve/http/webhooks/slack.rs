//! A burst of events as one message for a Slack incoming webhook.
//!
//! All that a model or a user wrote is in `plain_text`, where Slack makes no link, mention or markup of it.
//! Only our own links are `mrkdwn`. The message has no button that answers: whoever can see it could press that.

use std::time::Duration;

use agent_boundary::gateway::{Entry, State};
use serde_json::{Value, json};

use super::queue::Queued;
use crate::frontends::serve::http::config::Event;
use crate::frontends::serve::http::server::Server;
use crate::support::output::{short_first, shortened};
use crate::support::tenants;

/// A burst has ended once no event has come for this long. Slack also takes only about a message a second.
pub(super) const QUIET_TIME: Duration = Duration::from_secs(1);

/// Each takes two of the 50 blocks that a message may have.
const MAX_CALLS_SHOWN: usize = 10;
const MAX_ARGUMENTS_SHOWN: usize = 8;
/// Slack takes 3,000 in a section. A character here can be two of those that Slack counts.
const MAX_SECTION_CHARACTERS: usize = 1400;

#[derive(Default)]
pub(super) struct Message {
    blocks: Vec<Value>,
    events: usize,
    /// How many of them need a person.
    waiting: usize,
}

impl Message {
    /// Adds an event, unless it asks for a person who is no longer needed. `entry` is its action as it is now.
    pub(super) fn add(&mut self, server: &Server, event: &Queued, entry: Option<Entry>) {
        let (news, awaited_state) = match event.event {
            Event::Pending => ("waits for approval", Some(State::Pending)),
            Event::ApprovedInPart => ("needs a further approval", Some(State::Pending)),
            Event::Unknown => ("may or may not have happened", Some(State::Unknown)),
            Event::Approved => ("was approved", None),
            Event::Rejected => ("was rejected", None),
            Event::Expired => ("has expired", None),
            Event::Cancelled => ("was cancelled", None),
            Event::Resolved => ("was resolved", None),
        };
        if awaited_state.is_some() && awaited_state != entry.as_ref().map(Entry::state) {
            return;
        }
        self.events += 1;
        self.waiting += usize::from(awaited_state.is_some());
        if self.events <= MAX_CALLS_SHOWN {
            let text = json!({"type": "plain_text", "text": describe(event, news, entry.as_ref()), "emoji": false});
            self.blocks.push(json!({"type": "section", "text": text}));
            self.blocks.push(link(&server.link(Some(&event.action)), "Open this call"));
        }
    }

    /// `None` if there is nothing to tell.
    pub(super) fn into_json(mut self, server: &Server) -> Option<Value> {
        let title = match (self.events, self.waiting) {
            (0, _) => return None,
            (1, 1) => "A call needs a person".into(),
            (1, _) => "A call no longer waits".into(),
            (events, waiting) if events == waiting => format!("{events} calls need a person"),
            (events, _) => format!("News of {events} calls"),
        };
        self.blocks
            .insert(0, json!({"type": "header", "text": {"type": "plain_text", "text": title}}));
        if self.events > MAX_CALLS_SHOWN {
            self.blocks.push(link(
                &server.link(None),
                &format!("And {} more, in the inbox", self.events - MAX_CALLS_SHOWN),
            ));
        }
        // `text` is what a phone's notification shows. Slack reads markup in it, so it has only our own words.
        Some(
            json!({"text": title, "blocks": self.blocks, "unfurl_links": false, "unfurl_media": false}),
        )
    }
}

/// One line about the event, one about its run, and one for each argument. A line break inside a value is
/// spelled out, so no value can pass for a line of its own.
fn describe(event: &Queued, news: &str, entry: Option<&Entry>) -> String {
    let short = |text: &str| shortened(text, 80);
    let by =
        event.actor.as_ref().map(|actor| format!(" (by {})", short(actor))).unwrap_or_default();
    let rule = event.rule.as_ref().map(|rule| format!(" [{}]", short(rule))).unwrap_or_default();
    let whom = entry.map(|entry| format!("for {} ", short(entry.requester()))).unwrap_or_default();
    let mut lines = vec![
        format!("{} {news}{by}{rule}", short(event.tool.as_deref().unwrap_or("A call"))),
        format!("{whom}in {}{}", short(&event.run), short(&tenants::suffix(&event.tenant))),
    ];
    let args = entry.map(Entry::redacted_args).unwrap_or_default();
    let mut arguments = short_first(&args);
    let shown = arguments.by_ref().take(MAX_ARGUMENTS_SHOWN);
    lines.extend(
        shown.map(|(name, value)| {
            format!("  {}: {}", short(name), shortened(&value.to_string(), 200))
        }),
    );
    lines.extend(
        Some(arguments.count()).filter(|more| *more > 0).map(|more| format!("  and {more} more")),
    );
    match lines.join("\n") {
        text if text.chars().count() > MAX_SECTION_CHARACTERS => {
            format!("{text:.MAX_SECTION_CHARACTERS$}…")
        }
        text => text,
    }
}

fn link(url: &str, label: &str) -> Value {
    json!({"type": "context", "elements": [{"type": "mrkdwn", "text": format!("<{url}|{label}>"), "verbatim": true}]})
}
