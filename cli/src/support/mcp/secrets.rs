//! Takes the credentials that were sent to a server out of what it sends back.

use std::cell::RefCell;
use std::collections::BTreeSet;

/// A shorter word could stand in a result by chance, and is no credential worth the name.
const SHORTEST: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Secrets(RefCell<BTreeSet<String>>);

impl Secrets {
    /// JSON and URLs have several ways to write a character such as `/`. So the long stretches between those are
    /// looked for too.
    pub(super) fn add(&self, value: &str) {
        let stretches = value.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        // Of a URL, the host is no secret.
        let stretches =
            stretches.filter(|it| !it.is_empty()).skip(if value.contains("://") { 2 } else { 0 });
        let words = value.split_whitespace().chain(stretches).filter(|word| word.len() >= SHORTEST);
        self.0.borrow_mut().extend(words.map(String::from));
    }

    pub(super) fn hide(&self, mut text: String) -> String {
        let secrets = self.0.borrow();
        let mut quoted = Vec::from_iter(secrets.iter().filter(|secret| text.contains(*secret)));
        quoted.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in quoted {
            text = text.replace(secret, "[secret]");
        }
        text
    }
}

#[test]
fn a_secret_is_found_whole_and_with_its_slashes_escaped() {
    let secrets = Secrets::default();
    secrets.add("Key AbCdEfGh12/IjKlMnOp34+x=");
    secrets.add("https://mcp.example.com/s/0123456789");
    let quoted =
        r"AbCdEfGh12/IjKlMnOp34+x= AbCdEfGh12\/IjKlMnOp34\u002Bx mcp.example.com 0123456789 Key";
    assert_eq!(
        secrets.hide(quoted.into()),
        r"[secret] [secret]\/[secret]\u002Bx mcp.example.com [secret] Key"
    );
}
