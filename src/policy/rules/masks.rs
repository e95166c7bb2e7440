//! `[masks]`, and the names in each tool's `mask`. The gateway applies them.

use crate::policy::file::{File, PolicyError, Source, Table, suggestion};
use crate::support::masks::Mask;

/// The most steps of a pointer. No call is nested deeper.
const MAX_POINTER_STEPS: usize = 100;

/// The kinds that a policy can name: the built-in ones, and the entries of its `[masks]`.
pub(crate) struct Masks {
    pub(crate) kinds: Vec<Mask>,
}

impl Masks {
    pub(crate) fn new(source: &Source, file: &File) -> Result<Self, PolicyError> {
        let mut masks = Self { kinds: Mask::BUILT_IN.into() };
        for (name, regex) in &file.masks {
            // The name is checked first and alone, so that each mistake is shown where it stands.
            Mask::check_name(&name.value).map_err(|why| source.error(&name.span, why))?;
            let mask = Mask::pattern(&name.value, &regex.value);
            masks.kinds.push(mask.map_err(|why| source.error(&regex.span, why))?);
        }
        for names in file.tools.values().filter_map(|table| table.mask.as_ref()) {
            for name in names.value.all() {
                masks.named(name).map_err(|why| source.error(&names.span, why))?;
            }
        }
        Ok(masks)
    }

    /// The masks that these tables name, each once.
    pub(crate) fn of_tables<'t>(&self, tables: impl IntoIterator<Item = &'t Table>) -> Vec<Mask> {
        let names =
            tables.into_iter().flat_map(|table| &table.mask).flat_map(|names| names.value.all());
        let mut masks = Vec::new();
        Mask::add_all(&mut masks, &Vec::from_iter(names.filter_map(|name| self.named(name).ok())));
        masks
    }

    fn named(&self, name: &str) -> Result<Mask, String> {
        if let Some(kind) = self.kinds.iter().find(|kind| kind.name() == name) {
            return Ok(kind.clone());
        }
        if !name.starts_with('/') {
            let hint = suggestion(name, self.kinds.iter().map(Mask::name));
            return Err(format!(
                "there is no mask `{name}`{} Name `secrets`, `cards`, `ibans`, `emails`, an entry of [masks], or a pointer such as \"/ssn\"",
                hint.unwrap_or_else(|| ".".into())
            ));
        }
        let has_bad_escape = name.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1']));
        if name.ends_with(['/', '?'])
            || has_bad_escape
            || name.matches('/').count() > MAX_POINTER_STEPS
        {
            return Err(format!(
                "`{name}` is no pointer to a value; write one such as \"/rows/*/ssn\", which may also be absent"
            ));
        }
        Ok(Mask::Pointer(name.into()))
    }
}
