//! Stores a record's JSON in about a quarter of its bytes, and gives back exactly the same text.
//!
//! A record is mostly field names and hashes in hex, and is too short for a general compressor to gain
//! on those. So each usual phrase becomes one byte, hex digits become the bytes that they stand for,
//! and a text that comes again refers to its first use. All other text is stored whole and as it is, so
//! that a search of the file shows whether it was masked or erased. This is a stored format.

use std::sync::LazyLock;

use crate::gateway::api::{Error, digest};

// Each piece starts with one byte. Those below `REPEAT` are the numbers of phrases.
/// The following bytes, up to `HEX`, number the earlier pieces of hex digits or plain text.
const REPEAT: u8 = 128;
/// The following bytes, up to `PLAIN`, announce 1 to 32 bytes that stand for hex digits.
const HEX: u8 = 160;
/// The following bytes, up to `LONG`, announce 1 to 62 bytes of plain text.
const PLAIN: u8 = 192;
/// Plain text follows, after its length in two bytes.
const LONG: u8 = 254;
/// All that follows is plain text.
const REST: u8 = 255;

/// A longer text is mostly arguments, and is stored as it is.
const LONGEST_PACKED: usize = 16 << 10;
const FEWEST_HEX_DIGITS: usize = 12;

/// A phrase's position is its number, so phrases may only be added at the end.
#[rustfmt::skip]
const PHRASES: &[&str] = &[
    // Actions, and the payloads that are stored with them.
    r#"{"id":""#, r#"","tenant":""#, r#"","key":""#, r#"","key_kind":"turn"#, r#"","key_kind":"business"#,
    r#"","key_kind":"minted"#, r#"","subject":""#, r#"","scope":""#, r#"","run":""#, r#"","family":""#,
    r#"","requester":""#, r#"","parent":""#, r#"","tool":""#, r#"","digest":"v1:"#, r#"","content":""#,
    r#"","exact":""#, r#"","reads":true,"project":""#, r#"","project":""#, r#"],"project":""#,
    r#"","why":{"rule":"","reason":""},"submitted":"#, r#"","why":{"rule":""#, r#"","reason":""#,
    r#""},"submitted":"#, r#","serial":"#, r#","expire_after":86400000"#, r#","expire_after":"#,
    r#","expires":"#, r#","claim":{"attempt":""#, r#"","owner":""#, r#"","deadline":null}"#,
    r#","dispatched":""#, r#","undelivered":true"#, r#","announced":true"#, r#"","asks":[{"rule":""#,
    r#""}],"needs":[{"rule":""#, r#"","about":"#, r#"","masks":["#, r#"","guard_data":{""#,
    "\"}\0={\"tool\":\"", "}\0={\"tool\":\"", "\",\"cwd\":null,\"links\":[]}\n", r#"","cwd":""#,
    "\",\"links\":[]}\n", "\0\0=",
    // The headers of receipts.
    r#""event":"requested","run":""#, r#""event":"committing","run":""#, r#""event":"succeeded","run":""#,
    r#""event":"claimed","run":""#, r#""event":"released","run":""#, r#""event":""#, r#"","action":""#,
    r#"","action":null,"tool":null,"actor":""#, r#"","actor":""#, r#"","actor":null,"rule":null,"policy":""#,
    r#"","rule":null,"policy":""#, r#"","actor":null,"rule":""#, r#"","policy":""#, "\"\n",
    // Their bodies.
    "\n\",\"reason\":\"\",\"digest\":\"v1:", "\n\",\"reason\":\"", r#"","args":""#, r#"","args":null"#,
    r#"","digest":null,"args":null"#, r#"","note":{"sent":{"setting":""#, r#"","has_no_turns":true"#,
    r#"","args":null,"note":{"result":{"hash":""#, r#"","succeeded":true}}}"#, r#"","succeeded":false}}}"#,
    r#""}}}"#, r#"","facts":""#, r#"","rewritten":[[""#,
    // The notes of runs that were opened.
    r#","note":{"run":{"name":""#, r#"","nonce":""#, r#"","principal":{"name":""#, r#"","roles":[]}"#,
    r#","parent":null,"family":""#, r#"","under":null,"barrier":"run-wide","read_only":false"#,
    r#","limits":{"steps":null,"calls":null,"tokens":null,"cost":null}"#,
    r#","used":{"steps":0,"calls":0,"tokens":0,"cost":0.0},"halted":null,"opened":"#,
    r#","deadline":null,"cancelled":false,"joined":[]}}}"#,
    // A finished action whose hashes follow from its call.
    r#"","digest":"","content":"","exact":""#,
];

pub(super) fn pack(text: &str) -> Vec<u8> {
    let mut rest = text.as_bytes();
    if rest.len() > LONGEST_PACKED {
        return [&[REST], rest].concat();
    }
    let (mut packed, mut earlier) = (Vec::with_capacity(rest.len() / 2), Vec::new());
    while !rest.is_empty() {
        if let Some(phrase) = longest_phrase(rest) {
            packed.push(phrase.number);
            rest = rest.split_at(phrase.text.len()).1;
            continue;
        }
        let is_digit = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let digits = rest.iter().take(64).take_while(is_digit).count() / 2 * 2;
        // A card number is not a hash.
        let is_hex =
            digits >= FEWEST_HEX_DIGITS && rest.iter().take(digits).any(u8::is_ascii_lowercase);
        let (piece, after) = rest.split_at(if is_hex { digits } else { plain_length(rest) });
        rest = after;
        if let Some((number, _)) = (REPEAT..HEX).zip(&earlier).find(|(_, other)| **other == piece) {
            packed.push(number);
            continue;
        }
        earlier.push(piece);
        if is_hex {
            packed.push(HEX + (digits / 2 - 1) as u8);
            let start = packed.len();
            packed.resize(start + digits / 2, 0);
            let _ = hex::decode_to_slice(piece, packed.split_at_mut(start).1);
        } else {
            match piece.len() {
                length @ ..=62 => packed.push(PLAIN + (length - 1) as u8),
                length => packed.extend([LONG].into_iter().chain((length as u16).to_be_bytes())),
            }
            packed.extend_from_slice(piece);
        }
    }
    packed
}

/// A phrase in [`SORTED`].
struct Phrase {
    start: u64,
    text: &'static [u8],
    number: u8,
    /// The position of the longest other phrase that this one starts with.
    shorter: Option<usize>,
}

static SORTED: LazyLock<Vec<Phrase>> = LazyLock::new(|| {
    let mut all: Vec<_> = PHRASES.iter().map(|it| it.as_bytes()).zip(0..REPEAT).collect();
    all.sort_unstable();
    let shorter =
        |text: &[u8]| all.iter().rposition(|(it, _)| it.len() < text.len() && text.starts_with(it));
    all.iter()
        .map(|&(text, number)| Phrase {
            start: start_of(text),
            text,
            number,
            shorter: shorter(text),
        })
        .collect()
});

/// Any phrase that the text starts with also starts the last phrase that does not sort after the text.
fn longest_phrase(text: &[u8]) -> Option<&'static Phrase> {
    // No phrase starts with another byte, and this spares most positions the search.
    let [b'"' | b',' | b'{' | b'}' | b']' | b'\n' | 0, ..] = text else { return None };
    let start = start_of(text);
    let later = SORTED.partition_point(|it| (it.start, it.text) <= (start, text));
    let mut phrase = SORTED.get(later.checked_sub(1)?)?;
    while !text.starts_with(phrase.text) {
        phrase = SORTED.get(phrase.shorter?)?;
    }
    Some(phrase)
}

/// The first eight bytes as a number, which sorts as they do and is quicker to compare.
fn start_of(text: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
    u64::from_be_bytes(text.first_chunk().copied().unwrap_or_else(padded))
}

/// How much of the text comes before the next phrase.
fn plain_length(text: &[u8]) -> usize {
    let mut rest = text;
    while let [_, later @ ..] = rest {
        rest = later;
        if longest_phrase(rest).is_some() {
            break;
        }
    }
    text.len() - rest.len()
}

pub(super) fn unpack(packed: &[u8]) -> Result<String, Error> {
    let text = unpack_bytes(packed).and_then(|text| String::from_utf8(text).ok());
    text.ok_or_else(|| Error::damaged("a packed record cannot be read"))
}

fn unpack_bytes(mut packed: &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut earlier) = (Vec::with_capacity(packed.len().min(1024) * 4), Vec::new());
    while let Some(&first) = packed.split_off_first() {
        let start = text.len();
        match first {
            ..REPEAT => text.extend(PHRASES.get(usize::from(first))?.as_bytes()),
            REPEAT..HEX => {
                let &(start, end) = earlier.get(usize::from(first - REPEAT))?;
                text.extend_from_within(start..end);
            }
            HEX..PLAIN => {
                let bytes = packed.split_off(..usize::from(first - HEX) + 1)?;
                text.extend(digest::hex(bytes).as_bytes());
            }
            LONG => {
                let length = u16::from_be_bytes(packed.split_off(..2)?.try_into().ok()?);
                text.extend(packed.split_off(..usize::from(length))?);
            }
            PLAIN..LONG => text.extend(packed.split_off(..usize::from(first - PLAIN) + 1)?),
            REST => text.extend(std::mem::take(&mut packed)),
        }
        if first >= HEX {
            earlier.push((start, text.len()));
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_exactly_and_any_bytes_are_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(19);
        let long = "x".repeat(LONGEST_PACKED);
        let odd = [
            "é😀",
            "\"",
            "\0",
            "0123456789abcdef",
            "ABCDEF012345",
            "7",
            "ticket-7",
            "\u{ff}",
            long.split_at(61).0,
        ];
        for round in 0..500 {
            let mut text = String::from(if round % 100 == 0 { long.as_str() } else { "" });
            for _ in 0..random.usize(..120) {
                let words = if random.bool() { PHRASES } else { &odd };
                text += *random.choice(words).unwrap();
            }
            assert_eq!(unpack(&pack(&text)).unwrap(), text);
            let _ = unpack(&Vec::from_iter((0..round % 40).map(|_| random.u8(..))));
        }
    }

    #[test]
    fn the_stored_phrases_keep_their_numbers_and_each_is_used() {
        assert_eq!(digest::short(PHRASES[..81].join("\u{1}")), "e9583a23fe2eb0df");
        for (number, phrase) in PHRASES.iter().enumerate() {
            assert_eq!(pack(phrase), [number as u8]);
        }
    }
}
