//! Parses one MCP message, also where a real server's JSON is not quite valid.

use serde_json::{Map, Value};

/// The JSON-RPC error code by which the command's transport for HTTP says that a request was sent, and no reply came.
pub const LOST_REPLY: i32 = -31001;

/// Parses one line as a JSON object. This is public for the `harness` command, and is not part of the API.
pub fn parse_message(line: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(line).or_else(|_| serde_json::from_str(&without_half_characters(line)))
}

/// Replaces each lone surrogate, such as `\ud83d`, by U+FFFD. JavaScript writes one when it cuts a string
/// in the middle of an emoji, and serde_json refuses it.
fn without_half_characters(text: &str) -> String {
    let half = |text: &str, range: std::ops::Range<u16>| {
        let digits = text.strip_prefix("\\u").and_then(|rest| rest.get(..4));
        digits
            .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            .is_some_and(|unit| range.contains(&unit))
    };
    let (mut whole, mut rest) = (String::new(), text);
    while let Some((plain, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let is_pair = half(escape, 0xd800..0xdc00)
            && half(escape.get(6..).unwrap_or_default(), 0xdc00..0xe000);
        let is_half = !is_pair && half(escape, 0xd800..0xe000);
        let length = if is_pair {
            12
        } else if is_half {
            6
        } else {
            escape.ceil_char_boundary(2)
        };
        let (escape, after) = escape.split_at(length);
        whole.extend([plain, if is_half { "\u{fffd}" } else { escape }]);
        rest = after;
    }
    whole + rest
}
