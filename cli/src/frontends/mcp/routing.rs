//! Routes each message. A tool call goes to the gateway, the server's reply goes back to that call,
//! and every other message is passed on.

use std::io::{self, Write};
use std::rc::Rc;

use futures::{Stream, StreamExt};
use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::call;
use super::exchange::has_ended;
use super::failure::reported_error;
use super::frames::{self, Fields, Frame};
use super::live_policy::READ_RESOURCE;
use super::outline;
use super::relay::{Relay, TaskRequest};
use super::request::Request;
use super::result_rules::applied;
use crate::support::mcp::protocol::{self, INTERNAL_ERROR, INVALID_REQUEST, LOST_REPLY};

impl Relay {
    /// Routes a client's message. One that cannot be routed gets an error reply, and never reaches the server.
    pub(crate) async fn take_from_client(self: &Rc<Self>, frame: Frame) {
        let (id, why) = match frame {
            Frame::Message(line, fields) => {
                let id = fields.get("id").filter(|_| fields.contains_key("method")).cloned();
                // Every key of a client's message is checked, and an outline does not have them all.
                if outline::has_too_many_values(&line) {
                    (id, format!("it has more than the limit of {}", outline::LIMITS))
                } else {
                    let Err(why) = self.route(line, fields).await else { return };
                    (id, why.into())
                }
            }
            Frame::Unusable(why, mut fields) => {
                (fields.remove("id").filter(|_| fields.contains_key("method")), why)
            }
        };
        let message = format!("harness did not pass this message on: {why}");
        self.send_to_client(
            protocol::error(&id.unwrap_or_default(), INVALID_REQUEST, &message).to_string(),
        )
        .await;
    }

    /// Routes one message of the client. `Err` says why it is refused.
    async fn route(self: &Rc<Self>, line: String, fields: Fields) -> Result<(), &'static str> {
        let params = fields.get("params").and_then(Value::as_object);
        let param = |key| params.and_then(|params| params.get(key)).unwrap_or(&Value::Null);
        if frames::has_lookalike(&fields, &["method", "params", "id"])
            || params.is_some_and(|p| frames::has_lookalike(p, &["name", "arguments", "uri"]))
        {
            return Err("one of its keys differs from the protocol's only in case");
        }
        let id =
            fields.get("id").filter(|id| id.is_string() || id.is_number()).map(Value::to_string);
        match fields.get("method").and_then(Value::as_str) {
            Some(_) if id.as_ref().is_some_and(|id| self.open.borrow().contains_key(id)) => {
                return Err("its id is in use");
            }
            Some(method)
                if method == "tools/call"
                    || method == READ_RESOURCE
                        && param("uri").as_str().is_none_or(may_be_a_file) =>
            {
                let request = Request::new(
                    id.ok_or("a call needs a string or a number as its id")?,
                    &line,
                    fields,
                )?;
                self.open.send_modify(|open| _ = open.insert(request.key.clone(), false));
                if let Some(request) = self.offer_to_waiting_call(request) {
                    call::start(self.clone(), request);
                }
                return Ok(());
            }
            Some(protocol::CANCELLED) => {
                let key = param("requestId").to_string();
                let known = self.open.send_if_modified(|open| {
                    open.get_mut(&key).map(|cancelled| *cancelled = true).is_some()
                });
                if known {
                    self.cancellations.borrow_mut().insert(key, line);
                    return Ok(());
                }
            }
            Some("tools/list") => self.listings.borrow_mut().extend(id),
            Some(method) if method.starts_with("tasks/") => {
                if let Some(id) = id {
                    let task = param("taskId").to_string();
                    let request = TaskRequest { task, is_result: method == "tasks/result" };
                    self.task_requests.borrow_mut().insert(id, request);
                }
            }
            _ => {}
        }
        self.send_to_server(line).await;
        Ok(())
    }

    /// Routes the server's messages until its output ends.
    pub(super) async fn listen_to_server(
        self: Rc<Self>,
        mut output: impl Stream<Item = Frame> + Unpin,
    ) {
        while let Some(frame) = output.next().await {
            let (Frame::Message(_, fields) | Frame::Unusable(_, fields)) = &frame;
            if fields
                .get("method")
                .is_some_and(|method| method == "notifications/tools/list_changed")
            {
                self.policy.forget_tools();
            }
            let id = fields.get("id").filter(|_| !fields.contains_key("method")).cloned();
            let key = id.as_ref().map(Value::to_string).unwrap_or_default();
            let reply = match frame {
                Frame::Message(line, fields) => match lost_reply(&fields) {
                    Some(why) => Err(why.into()),
                    None => Ok((line, fields)),
                },
                Frame::Unusable(why, _) => {
                    Err(format!("the server's message cannot be passed on: {why}"))
                }
            };
            let caller = self.replies.borrow_mut().remove(&key);
            match (caller, reply, id) {
                (Some(caller), reply, _) => _ = caller.send(reply),
                (None, Ok((line, fields)), _) => {
                    _ = self.send_to_client(self.observe(&key, line, fields)).await
                }
                (None, Err(why), Some(id)) => {
                    self.listings.borrow_mut().remove(&key);
                    self.task_requests.borrow_mut().remove(&key);
                    _ = self
                        .send_to_client(protocol::error(&id, INTERNAL_ERROR, &why).to_string())
                        .await
                }
                (None, Err(why), None) => _ = writeln!(io::stderr(), "harness: {why}"),
            }
        }
    }

    /// Looks at a server's message that no call waits for, and returns the line to pass on. A list of
    /// tools is recorded and filtered, a task's result is shortened, and a task's end is told to its call.
    /// Whatever a tool may have written into the message is masked first.
    fn observe(self: &Rc<Self>, key: &str, line: String, fields: Fields) -> String {
        let task = self.task_requests.borrow().get(key).map(|request| request.task.clone());
        let rules =
            self.rules_by_task.rules_for(&fields, task.as_deref(), || self.policy.every_mask());
        let (line, mut fields) = applied(&rules, line, fields);
        // A client may take the id "7" for 7, so a list is also known by its shape.
        let has_tools = fields
            .get("result")
            .and_then(|result| result.get("tools"))
            .is_some_and(Value::is_array);
        if self.listings.borrow_mut().remove(key) || has_tools {
            let is_changed =
                self.policy.learn_tools(fields.get_mut("result").unwrap_or(&mut Value::Null));
            let relay = self.clone();
            spawn_local(async move { relay.policy.pin_first_list().await });
            if is_changed {
                return json!(fields).to_string();
            }
        }
        if fields
            .get("method")
            .and_then(Value::as_str)
            .is_some_and(|method| method.starts_with("notifications/tasks"))
            && let Some(task) = fields.get("params").filter(|task| has_ended(task))
        {
            self.end_task(&task.get("taskId").unwrap_or(&Value::Null).to_string(), &fields);
        }
        let Some(TaskRequest { task, is_result }) = self.task_requests.borrow_mut().remove(key)
        else {
            return line;
        };
        let output = fields
            .get_mut("result")
            .and_then(|result| if is_result { Some(result) } else { result.get_mut("result") });
        let is_cut = output.is_some_and(|output| self.limit_result(output, "", &line));
        if is_result || fields.get("result").is_some_and(has_ended) {
            self.end_task(&task, &fields);
        }
        if is_cut { Value::from(fields).to_string() } else { line }
    }

    fn end_task(&self, task: &str, message: &Fields) {
        let caller = self.tasks.borrow_mut().remove(task);
        if let Some(caller) = caller {
            let _ = caller.send(reported_error(message).map_or(Ok(()), Err));
        }
    }
}

/// Why no reply came, if this is what the transport for HTTP sends in place of one.
fn lost_reply(message: &Fields) -> Option<&str> {
    let error = message
        .get("error")
        .filter(|error| error.get("code").is_some_and(|code| code == LOST_REPLY))?;
    error.get("message")?.as_str()
}

/// Whether a server might read this resource URI as a local file, so that the policy must decide it.
///
/// URL parsers drop spaces and control characters, so `"fi\tle:///etc/passwd"` is a file to them. A URI
/// therefore counts as a file unless it has a well-formed scheme other than `file`.
fn may_be_a_file(uri: &str) -> bool {
    let is_plain = |scheme: &str| {
        scheme.starts_with(|c: char| c.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+.-_".contains(c))
    };
    uri.split_once(':')
        .is_none_or(|(scheme, _)| !is_plain(scheme) || scheme.eq_ignore_ascii_case("file"))
}
