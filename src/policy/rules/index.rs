//! Finds the entries (tables, rules, budgets or pins) that apply to a tool, without going through
//! all of them.

use std::borrow::Cow;

use foldhash::HashMap;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::harness::Call;
use crate::policy::file::{At, PolicyError, Source, is_glob};
use crate::support::built_in::{is_built_in, is_glob_for_built_ins};

/// Maps a tool's name to positions in a list of entries that the caller keeps.
#[derive(Default)]
pub(crate) struct Index {
    exact: HashMap<String, Vec<usize>>,
    globs: GlobSet,
    /// For each glob in `globs`, the position of the entry that it belongs to.
    glob_owners: Vec<usize>,
    /// The positions in `globs` of those that apply to the supervised loop's own tools.
    for_built_ins: Vec<usize>,
}

impl Index {
    /// Builds the index from pairs of a tool's name or glob, and the position of its entry.
    pub(crate) fn new<'a>(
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
                if is_glob_for_built_ins(name) {
                    index.for_built_ins.push(index.glob_owners.len());
                }
                index.glob_owners.push(entry);
            } else {
                index.exact.entry(name.clone()).or_default().push(entry);
            }
        }
        index.exact.values_mut().for_each(Vec::dedup);
        index.globs = globs.build().map_err(|error| source.error(&(0..0), error.to_string()))?;
        Ok(index)
    }

    /// The positions of the entries that match this tool, in ascending order.
    pub(crate) fn find(&self, tool: &str) -> Cow<'_, [usize]> {
        self.find_where(tool, |_| true)
    }

    /// The positions of the entries that apply to this call. For one of the supervised loop's own
    /// tools, that leaves out the globs which only match it by accident.
    pub(crate) fn find_for(&self, call: &Call) -> Cow<'_, [usize]> {
        self.find_where(call.name(), |glob| !is_built_in(call) || self.for_built_ins.contains(glob))
    }

    /// Looks a tool up. A glob that matches only counts if `counts` accepts its position in `globs`.
    fn find_where(&self, tool: &str, counts: impl Fn(&usize) -> bool) -> Cow<'_, [usize]> {
        let exact = self.exact.get(tool).map_or(&[][..], Vec::as_slice);
        if self.globs.is_empty() {
            return exact.into();
        }
        let globbed = self
            .globs
            .matches(tool)
            .into_iter()
            .filter(counts)
            .filter_map(|n| self.glob_owners.get(n));
        let mut found: Vec<_> = exact.iter().chain(globbed).copied().collect();
        found.sort_unstable();
        found.dedup();
        found.into()
    }
}
