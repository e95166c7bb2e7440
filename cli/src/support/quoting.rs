//! Quotes the options of a command that a person is told to run.

use agent_boundary::harness::visible;

/// The option and its value, as a shell must get them.
pub(crate) fn shell_option(option: &str, value: &str) -> String {
    let value = visible(value);
    // Only a NUL cannot be quoted, and `visible` has escaped it.
    let quoted = shlex::try_quote(&value).unwrap_or_default();
    // As a word of its own, such a value would be read as another option.
    format!("{option}{}{quoted}", if value.starts_with('-') { '=' } else { ' ' })
}
