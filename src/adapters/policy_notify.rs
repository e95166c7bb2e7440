//! Runs the policy's `approvals.notify` command for an action that needs a person, with retries.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::gateway::{Entry, Gateway, Origin};

/// The pause before each further try.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(25)];

pub(super) fn notifying_from_a_thread(gateway: Gateway, command: Vec<String>) -> Gateway {
    gateway.notifier(move |gateway, entry| {
        let (sender, command) = (gateway.clone(), command.clone());
        let (action, input) = (entry.id().to_owned(), entry.to_notification().to_string());
        let started =
            thread::Builder::new().spawn(move || sender.run_notify(&command, &action, &input));
        if let Err(error) = started {
            drop(gateway.notification_failed(
                entry.id(),
                &format!("it did not start: {error}"),
                true,
            ));
        }
    })
}

impl Gateway {
    /// Runs `command` with the line `input` on its stdin, and blocks until a try has succeeded, all tries
    /// have failed, or the action needs nobody any more. Each failure gets a receipt.
    #[doc(hidden)]
    pub fn run_notify(&self, command: &[String], action: &str, input: &str) {
        let pauses = PAUSES.map(Some).into_iter().chain([None]);
        for (number, pause) in (1..).zip(pauses) {
            let Err(why) = run_once(command, input) else { return };
            let why = format!("`approvals.notify` {why} (try {number} of {})", PAUSES.len() + 1);
            // A journal that is unavailable is no reason to stop trying to reach the person.
            let _ = self.notification_failed(action, &why, pause.is_none()).wait();
            let Some(pause) = pause else { return };
            thread::sleep(pause);
            if matches!(self.needs_a_person(action).wait(), Ok(false)) {
                return;
            }
        }
    }
}

fn run_once(command: &[String], input: &str) -> Result<(), String> {
    let Some((program, arguments)) = command.split_first() else { return Ok(()) };
    // The command's output is dropped. It may quote a secret, such as a webhook's URL, and our own
    // stdout may carry a protocol.
    let mut child = Command::new(program)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| format!("did not start: {error}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command need not read its input, so only its exit status counts.
        let _ = writeln!(stdin, "{input}");
    }
    match child.wait() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("ended with {status}")),
        Err(error) => Err(format!("could not be waited for: {error}")),
    }
}

impl Entry {
    /// The action as `harness pending --json` prints it.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        let asks = self.asks();
        let asks: Value =
            asks.iter().map(|ask| json!({"rule": ask.rule(), "reason": ask.reason()})).collect();
        // The formatter fails after the year 9999, so a later time is shown as that year's last second.
        let since = Duration::from_millis(self.requested_at().min(253_402_300_799_000));
        let requested = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since);
        let call = self.call();
        let mut json = json!({
            "id": self.id(), "run": self.run(), "tool": call.name(), "args": call.args(),
            "digest": self.digest(), "state": self.state(), "cwd": call.cwd(), "principal": self.requester(),
            "requested": requested.to_string(), "asks": asks, "reason": self.reason(), "links": self.links(), "grantable": self.grantable(),
            "origins": self.origins(),
        });
        if let Some(fields) = json.as_object_mut().filter(|_| !self.tenant().is_empty()) {
            fields.insert("tenant".into(), self.tenant().into());
        }
        if let Some(fields) = json.as_object_mut().filter(|_| self.approvals_needed() > 1) {
            fields.insert("approvals".into(), self.approvals_needed().into());
            fields.insert("approved_by".into(), self.approved_by().into());
        }
        json
    }

    /// The action as `approvals.notify` reads it. Its origins only say where to look, because a
    /// notification often goes on to a chat or a phone, and an excerpt is a piece of a tool's result.
    #[doc(hidden)]
    pub fn to_notification(&self) -> Value {
        let place = |origin: &Origin| json!({"argument": origin.argument, "action": origin.action, "tool": origin.tool});
        let mut json = self.to_json();
        if let Some(origins) = json.get_mut("origins") {
            *origins = self.origins().iter().map(place).collect();
        }
        json
    }
}
