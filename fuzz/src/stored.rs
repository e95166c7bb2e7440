//! The targets for what is read back from files: archives, packed records and edits of a policy.

use agent_boundary::gateway::{Gateway, Journal};
use agent_boundary::harness::Boundary;
use agent_boundary::policy::{Addition, List, Loader};

use crate::{packing, saved, splice};

pub(crate) fn archive(input: &[u8]) {
    let gateway = Gateway::new(Boundary::new(), Journal::memory());
    let _ = gateway.verify_with([saved("archive.jsonl", input)], None);
}

/// Any bytes must be read without a panic, and any text must come back exactly.
pub(crate) fn packed_record(input: &[u8], text: &str) {
    let _ = packing::unpack(input);
    assert_eq!(packing::unpack(&packing::pack(text)).ok().as_deref(), Some(text));
}

/// An edit of a policy that loads must leave valid TOML.
pub(crate) fn policy_edit(text: &str) {
    if Loader::default().load_text("harness.toml", text).is_err() {
        return;
    }
    for list in [List::Commands, List::Hosts, List::Tools] {
        if let Ok(edited) = splice::add(text, &Addition::new(list, "an \"entry\"")) {
            assert!(edited.parse::<toml_edit::DocumentMut>().is_ok(), "{edited}");
        }
    }
}
