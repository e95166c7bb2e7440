//! What the two translations share.

use serde_json::{Map, Value};

/// The lists that can change: the capability that offers each, and the key by which a modern client listens to it.
pub(super) const LISTS: [(&str, &str); 3] = [
    ("tools", "toolsListChanged"),
    ("prompts", "promptsListChanged"),
    ("resources", "resourcesListChanged"),
];

/// The messages into which one message is translated.
#[derive(Default)]
pub(super) struct Sends {
    pub to_server: Vec<Value>,
    pub to_client: Vec<Value>,
}

impl Sends {
    pub(super) fn server(message: Value) -> Self {
        Self { to_server: vec![message], ..Self::default() }
    }

    pub(super) fn client(message: Value) -> Self {
        Self { to_client: vec![message], ..Self::default() }
    }
}

/// Sets the value at this path of keys, and makes the objects on the way. A value that is no object stays as it is.
pub(super) fn set(message: &mut Value, path: &[&str], value: Value) {
    let Some((key, rest)) = path.split_first() else { return *message = value };
    if let Some(keys) = message.as_object_mut() {
        set(keys.entry(*key).or_insert_with(|| Map::new().into()), rest, value);
    }
}

/// The value at this JSON Pointer, or null.
pub(super) fn at(message: &Value, pointer: &str) -> Value {
    message.pointer(pointer).cloned().unwrap_or_default()
}

/// A server's capabilities without those for tasks and extensions, which differ too much between the eras.
pub(super) fn translatable(greeting: &Value) -> Value {
    let all = greeting.get("capabilities").and_then(Value::as_object).into_iter().flatten();
    let kept = all.filter(|(name, _)| !["tasks", "extensions"].contains(&name.as_str()));
    Value::Object(kept.map(|(name, value)| (name.clone(), value.clone())).collect())
}
