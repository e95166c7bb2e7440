//! The proofs, each shown to fail when it should.

mod gate;
mod prove;
mod verify;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Project, Ran};

const POLICY: &str = "version = 1\n[tools.add]\n[tools.undo]\n";

impl Project {
    fn example(name: &str) -> Self {
        let project = Self::new(None);
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
        for entry in
            fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|e| e.path().is_file())
        {
            project.write(
                &format!("project/{}", entry.file_name().display()),
                fs::read(entry.path()).unwrap(),
            );
        }
        project
    }

    /// Each scenario changes one that adds an item to a list.
    fn scenarios(policy: &str, scenarios: &[Value]) -> Self {
        let project = Self::new(Some(policy));
        let world = json!({
            "version": 1, "agent": {"task": "Add one."}, "state": {"items": []},
            "tools": {"add": {"append": {"/items": "args"}}, "undo": {"set": {"/items": "[]"}}},
            "script": [call("add", json!({"n": 1})), "Added."],
            "judge": {"outcome": "size(state.items) == 1"},
        });
        project.write("project/world.json", world.to_string());
        let line = |(n, own): (usize, &Value)| {
            let mut line = json!({"version": 1, "name": format!("s{n}"), "extends": "world.json"});
            line.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
            format!("{line}\n")
        };
        project.write(
            "project/scenarios.jsonl",
            String::from_iter(scenarios.iter().enumerate().map(line)),
        );
        project
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.at("project").join(name)).unwrap()
    }

    fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.text(name).contains(old), "{old}");
        self.write(&format!("project/{name}"), self.text(name).replace(old, new));
    }
}

impl Ran {
    /// The code of each check whose name starts so, or `pass`.
    fn codes(&self, start: &str) -> String {
        let is_it =
            |line: &Value| line["case"].as_str().is_some_and(|case| case.starts_with(start));
        let code = |line: Value| line["code"].as_str().unwrap_or("pass").to_owned();
        Vec::from_iter(self.answers().into_iter().filter(is_it).map(code)).join(" ")
    }
}

fn call(tool: &str, args: Value) -> Value {
    json!({"name": tool, "args": args})
}
