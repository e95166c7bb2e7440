//! A remote MCP server whose ledger is the witness of what has been paid. It never takes a call for a repeat.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::{Value, json};

use super::Era;

pub(super) struct Bank {
    pub url: String,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
pub(super) struct Books {
    /// The arguments of each payment.
    pub ledger: Vec<Value>,
    pub tools: Vec<Value>,
    /// The head of the latest call.
    pub last_head: String,
    /// The only session that has not ended.
    pub session: u32,
    /// Whether a call is answered with a stream, in which its progress comes first.
    pub streams: bool,
    /// Whether an ended session gets a 400, as from the reference server, and not a 404.
    pub is_like_reference: bool,
    /// What is written in place of the next response to `initialize`.
    pub odd_handshake: Option<&'static str>,
    /// What is written in place of the next payment's response.
    pub odd_response: Option<&'static str>,
}

impl Bank {
    pub(super) fn open(era: Era) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let schema = json!({"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}});
        let tool =
            |name| json!({"name": name, "description": "Does its job.", "inputSchema": schema});
        let books = Arc::new(Mutex::new(Books {
            tools: vec![tool("pay"), tool("echo")],
            ..Books::default()
        }));
        let shared = books.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (books, mut requests) =
                    (shared.clone(), BufReader::new(client.try_clone().unwrap()));
                thread::spawn(move || {
                    while let Some((head, body)) = read_request(&mut requests) {
                        let response = respond(&mut books.lock().unwrap(), era, head, &body);
                        let _ = client.write_all(response.as_bytes());
                    }
                });
            }
        });
        Self { url, books }
    }

    pub(super) fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub(super) fn payments_of(&self, order: usize) -> usize {
        self.books().ledger.iter().filter(|it| it["order"] == order).count()
    }
}

/// The head and the body of the next request, if all of it comes.
pub(super) fn read_request(from: &mut BufReader<TcpStream>) -> Option<(String, String)> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        from.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    std::io::Read::read_exact(from, &mut body).ok()?;
    Some((head, String::from_utf8(body).unwrap()))
}

fn respond(books: &mut Books, era: Era, head: String, body: &str) -> String {
    let session = format!("mcp-session-id: {}\r\n", books.session);
    let response = |status: u16, kind: &str, body: &str| {
        let session = if era == Era::Legacy { &session } else { "" };
        format!(
            "HTTP/1.1 {status} -\r\n{session}content-type: {kind}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let Ok(request) = body.parse::<Value>() else { return response(405, "text/plain", "") };
    let (method, params) = (request["method"].as_str().unwrap(), &request["params"]);
    if let Some(odd) = books.odd_handshake.take_if(|_| method == "initialize") {
        return odd.into();
    }
    let result = match (era, method) {
        (Era::Legacy, "initialize") => {
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}})
        }
        (Era::Legacy, _) if !head.contains(&session) => {
            return response(
                if head.contains("mcp-session-id") && !books.is_like_reference { 404 } else { 400 },
                "text/plain",
                "no such session",
            );
        }
        (Era::Modern, _) if !head.contains("mcp-method") => {
            return response(400, "text/plain", "no Mcp-Method");
        }
        (_, "server/discover") => {
            json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
        }
        (_, "tools/list") => json!({"tools": books.tools}),
        (_, "tools/call") if params["name"] == "pay" => {
            books.ledger.push(params["arguments"].clone());
            if let Some(odd) = books.odd_response.take() {
                return odd.into();
            }
            json!({"content": [{"type": "text", "text": "paid"}]})
        }
        (_, "tools/call") if params["arguments"]["head"] == true => {
            json!({"content": [{"type": "text", "text": head}]})
        }
        (_, "tools/call") => {
            json!({"content": [{"type": "text", "text": params["arguments"].to_string()}]})
        }
        _ => return response(202, "text/plain", ""),
    };
    let reply = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
    if method == "tools/call" {
        books.last_head = head;
    }
    if !books.streams || method != "tools/call" {
        return response(200, "application/json", &format!("{reply:#}"));
    }
    let progress = json!({"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": params["arguments"].to_string()});
    let progress =
        json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress});
    response(
        200,
        "text/event-stream",
        &format!(": hello\r\n\r\ndata: {progress}\r\n\r\ndata: {reply}\n\n"),
    )
}
