//! The targets for what a tool returns: masks, and the search for where a value came from.

use std::sync::LazyLock;

use agent_boundary::gateway::{Journal, Mask, ResultRules, Tool};
use agent_boundary::harness::Call;
use agent_boundary::policy::Policy;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::saved;

static RULES: LazyLock<ResultRules> = LazyLock::new(|| {
    let masks =
        [Mask::secrets(), Mask::cards(), Mask::ibans(), Mask::emails(), Mask::pointer("/*/name")];
    ResultRules::of(&masks.into_iter().fold(Tool::read(), Tool::mask), &Value::Null)
});

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "version = 1\nsources.staff = ['*@example.com']\n\
                tools.read = { effect = 'read', labels = 'untrusted', provides.staff = '/*/email' }\n\
                tools.mail = { from.to = ['user', 'staff'], links_from.body = 'user' }";
    Policy::load(saved("provenance.toml", text.as_bytes())).unwrap()
});

/// Masked JSON must still be JSON.
pub(crate) fn masks(text: &str) {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    RULES.masked_text(text);
    if is_json(text) {
        let masked = [RULES.json(text), RULES.mcp_message(text, |_, _, _| None)];
        assert!(masked.iter().flatten().all(|masked| is_json(masked)), "{masked:?}");
    }
}

/// The input's first three lines are the person's words, a page, and a mail's address. The rest is its body.
pub(crate) fn provenance(text: &str) {
    let mut lines = text.splitn(4, '\n');
    let [words, page, to, body] = [(); 4].map(|()| lines.next().unwrap_or_default().to_owned());
    let gateway = POLICY.gateway(Journal::memory()).unwrap();
    let run = gateway.open("run", "agent").wait().unwrap();
    run.said(&words).wait().unwrap();
    let _ = run.run(Call::new("read", json!({})), |_| Ok::<_, String>(page));
    let _ = run.run(Call::new("mail", json!({"to": to, "body": body})), |_| Ok::<_, String>(()));
    for entry in gateway.pending().wait().unwrap() {
        entry.origins();
    }
}
