//! `/openapi.json`, which is made from the table of ops and from the types of requests and replies.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::op_table::{Answer, OPS, OpRow};
use super::protocol::status_of;
use crate::frontends::serve::replies::{Ending, Fault, FaultKind, Go};
use crate::frontends::serve::wire::Request;
use crate::support::approver::display::EntryView;

const FAULTS: [(FaultKind, &str); 8] = [
    (FaultKind::Invalid, "The request cannot be read"),
    (FaultKind::Unauthenticated, "There is no token, or it is unknown, expired or revoked"),
    (FaultKind::Forbidden, "The token does not allow this"),
    (FaultKind::NotFound, "There is no such run or action, or the token does not reach it"),
    (
        FaultKind::Refused,
        "The gateway refuses this, as it does an approval of a call that has ended",
    ),
    (FaultKind::TooLarge, "The body is past the limit"),
    (FaultKind::TooMany, "The token has sent too many requests. Nothing was done"),
    (FaultKind::Unavailable, "The policy or the journal cannot be used now"),
];

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let mut types = settings.into_generator();
    let every_key = Request::json_schema(&mut types).get("properties").cloned().unwrap_or_default();
    let mut paths = Map::new();
    for row in OPS {
        let mut responses = faults(&mut types, |_| true);
        responses.insert("200".into(), json_body("Done", answer_schema(row.answer, &mut types)));
        let who = Vec::from_iter(row.who.iter().map(|kind| kind.name())).join(" or an ");
        let operation = json!({
            "operationId": row.name, "summary": row.summary, "description": format!("It takes the token of an {who}."),
            "requestBody": json_body("The op's keys", request_schema(row, &every_key)), "responses": responses,
        });
        paths.insert(format!("/v1/{}", row.name), json!({"post": operation}));
    }
    let object = |description| json_body(description, json!({"type": "object"}));
    let mut of_metrics = faults(&mut types, |kind| {
        !matches!(
            kind,
            FaultKind::Invalid | FaultKind::NotFound | FaultKind::Refused | FaultKind::TooLarge
        )
    });
    of_metrics.insert("200".into(), json!({"description": "The metrics", "content": {"text/plain": {"schema": {"type": "string"}}}}));
    let others = [
        (
            "/metrics",
            json!({
                "operationId": "metrics", "summary": "Read the metrics, in Prometheus' text format",
                "description": "It takes the token of a viewer of all tenants.", "responses": of_metrics,
            }),
        ),
        (
            "/healthz",
            json!({
                "operationId": "health", "summary": "Ask whether the server can decide calls", "security": [],
                "responses": {"200": object("It can"), "503": object("Its policy is broken, its journal is unavailable, or it is stopping")},
            }),
        ),
        (
            "/openapi.json",
            json!({
                "operationId": "openapi", "summary": "Read this description", "security": [],
                "responses": {"200": object("An OpenAPI document")},
            }),
        ),
    ];
    paths.extend(others.map(|(path, operation)| (path.into(), json!({"get": operation}))));
    let of_mcp = |id, summary| {
        json!({
            "operationId": id, "summary": summary,
            "description": "It takes the token of an agent. The MCP specification describes the headers and the messages.",
            "responses": {"default": {"description": "As Streamable HTTP says"}},
        })
    };
    let parameter = |name, place| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    paths.insert("/mcp/{name}".into(), json!({
        "parameters": [parameter("name", "path"), parameter("run", "query"), parameter("tenant", "query")],
        "post": of_mcp("mcp", "Send one message to an MCP server of the policy's `[servers]`"),
        "get": of_mcp("mcp_listen", "Open the stream of an MCP session"),
        "delete": of_mcp("mcp_end", "End an MCP session"),
    }));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "harness serve", "version": env!("CARGO_PKG_VERSION"),
            "description": "Decides an agent's tool calls, and takes people's answers to them.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": types.take_definitions(true),
        },
    })
}

/// The part of the request's schema that this op reads.
fn request_schema(row: &OpRow, every_key: &Value) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for key in row.keys.split_whitespace().chain(["id?", "tenant?"]) {
        let name = key.trim_end_matches('?');
        let mut schema = every_key.get(name).cloned().unwrap_or_default();
        if name == key {
            required.push(name);
            forbid_null(&mut schema);
        }
        properties.insert(name.into(), schema);
    }
    json!({"type": "object", "properties": properties, "required": required})
}

/// Every key of a request is an `Option`, whose schema allows null. For the server, that means "left out".
fn forbid_null(schema: &mut Value) {
    for key in ["type", "anyOf"] {
        if let Some(choices) = schema.get_mut(key).and_then(Value::as_array_mut) {
            choices.retain(|choice| choice != "null" && *choice != json!({"type": "null"}));
        }
    }
}

fn answer_schema(answer: Answer, types: &mut SchemaGenerator) -> Value {
    let under = |key: &str, body: Value| {
        json!({"type": "object", "required": [key], "properties": {
            key: body,
            "id": {"type": "integer", "description": "The request's `id`, if it had one."},
            "warning": {"type": "string", "description": "Set while the policy only observes."},
        }})
    };
    let (entry, ending) =
        (json!(types.subschema_for::<EntryView>()), json!(types.subschema_for::<Ending>()));
    let list = json!({"type": "array", "items": {"type": ["object", "null"]}});
    match answer {
        Answer::Object => under("ok", json!({"type": "object"})),
        Answer::GoOrEnding => {
            json!({"oneOf": [under("go", json!(types.subschema_for::<Go>())), under("ok", ending)]})
        }
        Answer::Ending => under("ok", ending),
        Answer::Entry => under("ok", entry),
        Answer::List => under("ok", list),
        Answer::EntryOrList => under("ok", json!({"oneOf": [entry, list]})),
    }
}

/// The responses for those kinds of error that a route `has`, by their status.
fn faults(types: &mut SchemaGenerator, has: impl Fn(FaultKind) -> bool) -> Map<String, Value> {
    let schema = json!({"type": "object", "required": ["error"], "properties": {"error": types.subschema_for::<Fault>()}});
    let faults = FAULTS.into_iter().filter(|(kind, _)| has(*kind));
    faults
        .map(|(kind, meaning)| {
            (status_of(kind).as_str().into(), json_body(meaning, schema.clone()))
        })
        .collect()
}

fn json_body(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}
