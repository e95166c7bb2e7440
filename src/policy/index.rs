//! Finds the entries that concern a tool, in a time that does not grow with their number.

use std::collections::HashMap;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::PolicyError;
use super::file::At;
use super::text::Source;

#[derive(Default)]
pub(super) struct Index {
    exact: HashMap<String, Vec<usize>>,
    globs: GlobSet,
    glob_owners: Vec<usize>,
}

impl Index {
    /// From each name or glob, and the number of the entry that has it.
    pub(super) fn new<'a>(
        source: &Source,
        names: impl IntoIterator<Item = (&'a At<String>, usize)>,
    ) -> Result<Self, PolicyError> {
        let (mut index, mut globs) = (Self::default(), GlobSetBuilder::new());
        for (At { value: name, span }, entry) in names {
            if name.is_empty() || name.trim() != name {
                return Err(source.error(span, "no tool has an empty name, or spaces around it"));
            } else if is_glob(name) {
                let glob = GlobBuilder::new(name).backslash_escape(true).build();
                globs.add(glob.map_err(|error| source.error(span, error.kind().to_string()))?);
                index.glob_owners.push(entry);
            } else {
                index.exact.entry(name.clone()).or_default().push(entry);
            }
        }
        index.globs = globs.build().map_err(|error| source.error(&(0..0), error.to_string()))?;
        Ok(index)
    }

    /// The entries' numbers, in order.
    pub(super) fn find(&self, tool: &str) -> Vec<usize> {
        let mut found = self.exact.get(tool).cloned().unwrap_or_default();
        if !self.globs.is_empty() {
            found.extend(
                self.globs.matches(tool).into_iter().filter_map(|glob| self.glob_owners.get(glob)),
            );
            found.sort_unstable();
        }
        found.dedup();
        found
    }
}

pub(super) fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{', '\\'])
}
