//! Who may answer a call, and how many people it takes.

use serde_json::{Value, json};

use super::{Server, Team};

fn approve(server: &Server, token: &str, action: &Value) -> (u16, Value) {
    let (status, reply) = server.post(token, "approve", json!({"action": action}));
    (status, reply["ok"]["state"].clone())
}

#[test]
fn nobody_approves_a_call_that_was_made_for_them_if_the_tool_names_an_approver() {
    let team = Team::new("");
    let server = team.start();
    let agent = team.token("bot --as agent");
    let [ada, bob] =
        ["ada", "bob"].map(|name| team.token(&format!("{name} --as approver --role manager")));
    let for_ada = |tool| json!({"run": {"name": "r", "principal": {"name": "Ada"}}, "call": {"name": tool, "args": {}}});

    let wire = server.ok(&agent, "call", for_ada("wire"))["stopped"]["action"].clone();
    assert_eq!(approve(&server, &ada, &wire).0, 409);
    assert_eq!(server.ok(&agent, "call", for_ada("wire"))["stopped"]["kind"], "pending");
    assert_eq!(approve(&server, &bob, &wire), (200, json!("ready")));
    assert_eq!(server.ok(&agent, "call", for_ada("wire"))["action"], wire);

    // Where the tool names none, a person confirms what their own agent does.
    let refund = server.ok(&agent, "call", for_ada("refund"))["stopped"]["action"].clone();
    assert_eq!(approve(&server, &ada, &refund), (200, json!("ready")));
    assert_eq!(server.ok(&agent, "call", for_ada("refund"))["action"], refund);
}

#[test]
fn two_approvals_take_two_different_people() {
    let team = Team::new("");
    let server = team.start();
    let [agent, ada, bob] =
        ["bot --as agent", "ada --as approver", "bob --as approver"].map(|words| team.token(words));
    let action = server.ask(&agent, "close_account", json!({"id": 7}));

    assert_eq!(approve(&server, &ada, &action), (200, json!("pending")));
    assert_eq!(approve(&server, &ada, &action).0, 409);
    let id = action.as_str().unwrap();
    assert_eq!(team.owner(&format!("approve {id} --principal ADA")).code, 1);
    assert_eq!(team.owner(&format!("approve {id} --principal bob --for 1h")).code, 1);
    assert_eq!(server.ask(&agent, "close_account", json!({"id": 7})), action);
    assert!(
        team.owner("pending")
            .out
            .contains("It needs 2 different people, and has been approved by ada.")
    );

    assert_eq!(approve(&server, &bob, &action), (200, json!("ready")));
    assert_eq!(server.call(&agent, "close_account", json!({"id": 7}))["action"], action);
    assert_eq!(
        team.events_of(&action),
        "requested pending approved_in_part refused refused refused approved ready committing"
    );
    assert_eq!(team.owner("replay").code, 0);
}

#[test]
fn an_edit_needs_all_its_approvals_anew_and_one_rejection_is_enough() {
    let team = Team::new("");
    let server = team.start();
    let [agent, ada, bob] =
        ["bot --as agent", "ada --as approver", "bob --as approver"].map(|words| team.token(words));
    let action = server.ask(&agent, "close_account", json!({"id": 7}));
    let seen = server.ok(&ada, "approve", json!({"action": action}));
    let edited = server.ok(&bob, "approve", json!({"action": action, "args": {"id": 8}}));
    assert_eq!((&edited["state"], &edited["approved_by"]), (&json!("pending"), &json!(["bob"])));
    assert_eq!(server.ask(&agent, "close_account", json!({"id": 7})), action);
    assert_eq!(
        server.post(&ada, "approve", json!({"action": action, "revision": seen["revision"]})).0,
        409
    );
    server.ok(&ada, "approve", json!({"action": action, "revision": edited["revision"]}));
    assert_eq!(server.call(&agent, "close_account", json!({"id": 7}))["args"], json!({"id": 8}));

    let other = server.ask(&agent, "close_account", json!({"id": 9}));
    approve(&server, &ada, &other);
    server.ok(&bob, "reject", json!({"action": other}));
    assert_eq!(
        server.call(&agent, "close_account", json!({"id": 9}))["stopped"]["kind"],
        "rejected"
    );
    assert_eq!(team.owner("replay").code, 0);
}

#[test]
fn raising_the_number_binds_a_call_that_has_one_approval_or_a_grant() {
    let team = Team::new("");
    let server = team.start();
    let [agent, bob] = ["bot --as agent", "bob --as approver"].map(|words| team.token(words));
    let action = server.ask(&agent, "refund", json!({}));
    assert_eq!(
        team.owner(&format!("approve {} --for 1h --principal ada", action.as_str().unwrap())).code,
        0
    );
    team.project.write(
        "project/harness.toml",
        "version = 1\napprovals.barrier = 'per-action'\ntools.refund.approvals = 2",
    );

    assert_eq!(server.ask(&agent, "refund", json!({})), action);
    server.ask(&agent, "refund", json!({"other": 1}));
    assert_eq!(approve(&server, &bob, &action), (200, json!("ready")));
    assert_eq!(server.call(&agent, "refund", json!({}))["action"], action);
}
