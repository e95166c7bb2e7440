//! Finds what a mail or chat program would make a link of.
//!
//! Programs disagree at the edges. Where they do, this takes the reading that finds a link and makes
//! it longer, because a link that nobody vouches for only asks.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::toolkit::provenance::is_unspaced;

/// The parts of [`LINK`]. A host runs up to whitespace, so that nothing can hide another host behind
/// a trusted one, as `https://example.com"@evil.example` tries to.
const HOST: &str = r"[^\s<>/?\#]";
const PATH: &str = r#"(?:[/?\#][^\s<>"\u{3000}-\u{303F}\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF1F}]*)"#;
/// Chinese, Japanese, Korean and Thai text may run straight into a domain.
const UNSPACED: &str = r"[\u{0E00}-\u{0EFF}\u{3040}-\u{9FFF}\u{AC00}-\u{D7AF}]";
/// HTML's ways to write a colon or a slash, with which `https&#58;&#47;&#47;evil.example` is a link.
const ESCAPED: &str = r"(?i-u:&(?:\#0*(?:58|47|92)|\#x0*(?:3a|2f|5c)|colon|b?sol))(?-u:\b)";

static LINK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    link_pattern(&format!(r"(?:[[\pL\pM0-9_-]--{UNSPACED}]+|{UNSPACED}+)"), r"[\pL\pM]")
});
/// Finds the same in ASCII text. The letters of all scripts take most of the time to compile, which a hook pays on every call.
static ASCII_LINK: LazyLock<Option<Regex>> =
    LazyLock::new(|| link_pattern("[a-zA-Z0-9_-]+", "[a-zA-Z]"));

/// `label` matches one part of a domain, and `letter` one character of its last part.
fn link_pattern(label: &str, letter: &str) -> Option<Regex> {
    let domain = format!(r"(?:{label}\.)+(?:xn--[a-z0-9-]+|{letter}{{2,}})\.?");
    let pattern = format!(
        r"(?x)
          [a-zA-Z][a-zA-Z0-9+]*://{HOST}*{PATH}?
        | (?i-u:\b(?:https?|ftp|wss?|mailto|tel|sms|xmpp|javascript|data|magnet):){HOST}*{PATH}?
        | (?i-u:\bwww\.){HOST}+{PATH}?
        | (?-u:\B)[/\\]{{2}}{domain}{HOST}*{PATH}?
        | {ESCAPED}[^\s<>]+
        | (?:{domain}|[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}})(?::[0-9]+)?{PATH}"
    );
    Regex::new(&pattern).ok()
}

/// Endings of file names that are no top-level domain, so that `Node.js/Deno` is not taken for a link.
const NOT_DOMAINS: [&str; 16] = [
    "css", "csv", "docx", "git", "html", "jpg", "js", "json", "pdf", "png", "toml", "ts", "tsx",
    "txt", "xlsx", "yaml",
];

/// Each link in a text, without the punctuation of the sentence around it.
pub(super) fn in_text(text: &str) -> impl Iterator<Item = &str> {
    // Markdown's `[text](address)` may have a link on each side.
    let found = text.split("](").flat_map(candidates);
    let found = found.flat_map(|link| std::iter::once(link).chain(inside(link)));
    found.map(without_punctuation).filter(|link| is_whole(link))
}

/// The further links that a program finds if it ends this one early, at a bracket or a quotation mark.
/// A glob such as `docs.example.com/*` would otherwise cover `[a](docs.example.com/a)evil.example/b`.
fn inside(link: &str) -> impl Iterator<Item = &str> {
    let may_end =
        |c: char| is_unspaced(c) || !c.is_alphanumeric() && !r"/\?#&=%.-_~+:;@".contains(c);
    link.split(may_end).skip(1).flat_map(candidates)
}

fn candidates(text: &str) -> Box<dyn Iterator<Item = &str> + '_> {
    // Compiling the pattern takes milliseconds, and a hook is a new process for each call.
    if !text.contains([':', '/', '\\', '?', '#', '&'])
        && !text.to_ascii_lowercase().contains("www.")
    {
        return Box::new(std::iter::empty());
    }
    match if text.is_ascii() { &*ASCII_LINK } else { &*LINK } {
        Some(link) => Box::new(link.find_iter(text).filter_map(|found| text.get(found.range()))),
        // The pattern is fixed and tested. Were it not to compile, the call would ask.
        None => Box::new(std::iter::once(text)),
    }
}

/// Whether this text is one link and nothing else.
pub(super) fn is_link(text: &str) -> bool {
    in_text(text).next() == Some(text)
}

/// One spelling for the ways to write a link. The host is in lower case, and `http://` or `https://` is
/// left out if the rest is a link without it. So `notes.md` never stands for `https://notes.md`.
pub(super) fn comparable(link: &str) -> String {
    let (scheme, rest) = link.split_once("://").unwrap_or(("", link));
    let (host, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let bare = host.to_ascii_lowercase() + if path == "/" { "" } else { path };
    match scheme.to_ascii_lowercase().as_str() {
        "" => bare,
        "http" | "https" if is_link(&bare) => bare,
        scheme => format!("{scheme}://{bare}"),
    }
}

/// What people call the front page at this [`comparable`] link: `example.com` for `https://example.com`.
/// Other endings, such as `.md` and `.sh`, are too likely to be those of a file.
pub(super) fn site_name(link: &str) -> Option<&str> {
    let host = link.strip_prefix("https://").or(link.strip_prefix("http://"))?;
    let (_, ending) = host.rsplit_once('.')?;
    Some(host).filter(|_| {
        !host.contains('@') && ["com", "edu", "gov", "io", "net", "org"].contains(&ending)
    })
}

/// Drops what ends a sentence or closes a quotation. A bracket stays if the link itself opened it.
fn without_punctuation(mut link: &str) -> &str {
    let count = |c| link.matches(c).count();
    let mut unopened =
        [count(')').saturating_sub(count('(')), count(']').saturating_sub(count('['))];
    while let Some(last) = link.chars().next_back() {
        match (last, &mut unopened) {
            (')', [left, _]) | (']', [_, left]) if *left > 0 => *left -= 1,
            _ if ".,;:!?'\"`*_~|‘’“”«»…।،؛؟。，、；！？）」』】".contains(last) =>
                {}
            _ => break,
        }
        link = link.strip_suffix(last).unwrap_or_default();
    }
    link
}

/// Whether a match is still a link once its punctuation is gone. "the data:" and "notes.md?" are not.
fn is_whole(link: &str) -> bool {
    let host = link.split(['/', '?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    if link.starts_with(['/', '\\', '&']) || host.starts_with("www.") || host.contains(':') {
        return true;
    }
    let is_file = host.rsplit('.').next().is_some_and(|ending| NOT_DOMAINS.contains(&ending));
    host.len() < link.len() && !is_file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_a_mail_program_would_link() {
        for (text, links) in [
            ("See https://a.example/x?y=1, then stop.", &["https://a.example/x?y=1"][..]),
            ("(at WWW.a.example) or a.example/b!", &["WWW.a.example", "a.example/b"]),
            ("[a.example/1](https://b.example/2)", &["a.example/1", "https://b.example/2"]),
            (r#"<a href="https://a.example/x">x</a>"#, &["https://a.example/x"]),
            (r#"<img src="https://a.example">"#, &["https://a.example"]),
            ("![](//a.example)", &["//a.example"]),
            (r"![](https\:\/\/a.example)", &[r"\/a.example"]),
            ("<img src=https&#x3A;&sol;&sol;a.example>", &["&#x3A;&sol;&sol;a.example"]),
            ("R&D &solve it &#5800; times", &[]),
            ("https://a.example/wiki/Rust_(film)).", &["https://a.example/wiki/Rust_(film)"]),
            (r#"https://a.example"@b.example"#, &[r#"https://a.example"@b.example"#]),
            ("https:a.example and mailto:e@b.example", &["https:a.example", "mailto:e@b.example"]),
            ("10.0.0.1:8080/x a.example?k=v", &["10.0.0.1:8080/x", "a.example?k=v"]),
            ("请看a.example/x。谢谢", &["a.example/x"]),
            (
                "„a.example/1“ a.example/2… a.example/3،",
                &["a.example/1", "a.example/2", "a.example/3"],
            ),
            ("`a.example/1`b.example/2", &["a.example/1`b.example/2", "b.example/2"]),
            ("пример.рф/x", &["пример.рф/x"]),
            ("and/or 3.5/5, e.g./i.e. in src/main.rs, Node.js/Deno", &[]),
            ("Have you read notes.md? The data: at 10:30, ask bob@a.example.", &[]),
        ] {
            assert_eq!(Vec::from_iter(in_text(text)), links, "{text}");
        }
    }

    #[test]
    fn both_patterns_find_the_same_in_ascii_text() {
        let pieces =
            ["a", "Bc", "7", ".", ".", "-", "_", "/", ":", "?", " ", "xn--", "www.", "http", "\\"];
        let (mut random, mut links) = (fastrand::Rng::with_seed(24), 0);
        for _ in 0..3000 {
            let text = String::from_iter((0..12).map(|_| *random.choice(&pieces).unwrap()));
            let [whole, ascii] = [&LINK, &ASCII_LINK]
                .map(|pattern| Vec::from_iter(pattern.as_ref().unwrap().find_iter(&text)));
            assert_eq!(whole, ascii, "{text}");
            links += whole.len();
        }
        assert!(links > 500, "{links}");
    }

    #[test]
    fn spellings_of_one_link_compare_equal_and_others_do_not() {
        let same = |one, other| comparable(one) == comparable(other);
        assert!(same("www.a.example", "HTTP://WWW.A.example/"));
        assert!(same("a.example/x", "https://a.example/x"));
        assert!(!same("a.example/x", "a.example/X"));
        assert!(!same("a.example/x", "a.example/x?key=1"));
        assert!(!same("a.example/x", "ftp://a.example/x"));
        assert!(!same("notes.md", "https://notes.md"));
    }
}
