//! Reads git's files of settings, as far as finding its hooks, programs and remotes needs.

use std::fs;
use std::path::Path;

/// A larger file is not read.
const MAX_BYTES: u64 = 1 << 20;

/// The text of one of git's files. A missing file is empty. `None` if it cannot be read, or is a
/// pipe or a device, which could keep the reader waiting.
pub(super) fn text_of(file: &Path) -> Option<String> {
    let Ok(found) = file.metadata() else { return Some(String::new()) };
    if file == Path::new("/dev/null") {
        return Some(String::new());
    }
    let bytes = (found.is_file() && found.len() <= MAX_BYTES).then(|| fs::read(file).ok())??;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// Each setting's name and value. The name is in lower case and has no subsection, so
/// `[remote "origin"] URL = x` gives `remote.url`.
pub(super) fn settings_in(text: &str) -> Vec<(String, String)> {
    let (mut section, mut settings) = (String::new(), Vec::new());
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    while let Some(line) = lines.next() {
        let mut line = uncommented(line);
        while line.ends_with('\\') {
            line.pop();
            line += lines.next().unwrap_or_default();
            line = uncommented(&line);
        }
        let mut rest = line.trim();
        if let Some(header) = rest.strip_prefix('[') {
            section = header.split([' ', '\t', '.', ']']).next().unwrap_or_default().into();
            let end = header.split_once("\"]").or_else(|| header.split_once(']'));
            rest = end.map_or("", |(_, rest)| rest.trim());
        }
        if !rest.is_empty() {
            let (key, value) = rest.split_once('=').unwrap_or((rest, "true"));
            let name = format!("{section}.{}", key.trim()).to_lowercase();
            settings.push((name, value.trim().replace('"', "")));
        }
    }
    settings
}

/// The line up to a `#` or `;` that is not in quotes.
fn uncommented(line: &str) -> String {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let kept = line.chars().take_while(|&c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_quoted || !"#;".contains(c)
    });
    kept.collect()
}

#[test]
fn a_comment_only_starts_outside_quotes() {
    for (line, kept) in [
        (r#"a = "b # c" # d"#, r#"a = "b # c" "#),
        (r#"a = "b \" ; c" ; d"#, r#"a = "b \" ; c" "#),
        (r#"a = "b\\" ; c"#, r#"a = "b\\" "#),
        (r#"a = b\" # c"#, r#"a = b\" "#),
    ] {
        assert_eq!(uncommented(line), kept);
    }
}
