//! What the checks share.

use serde::de::IgnoredAny;

/// With this in place of lengths, the fuzzer can grow a part and spoil no other.
const SEPARATOR: &[u8] = b"\n--\n";

/// The parts of an input, which lie between lines of `--`.
pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let text = rest?;
        let end = text.windows(SEPARATOR.len()).position(|it| it == SEPARATOR);
        rest = end.map(|end| &text[end + SEPARATOR.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// Skipping a value, serde_json has no limit on depth or numbers, but does not check the encoding.
pub fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}
