//! Character sets with several bytes to a character. They are read by the WHATWG tables, but for
//! the few rows in which those differ from a server's. For these the server is asked.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use encoding_rs::{EUC_JP, Encoding, GB18030, SHIFT_JIS};

/// A character set, the bytes that begin its ambiguous rows, and those that can end a character.
type Ambiguity = (
    &'static str,
    &'static [&'static [u8]],
    &'static [RangeInclusive<u8>],
);

const EUC_JP_ROWS: &[&[u8]] = &[
    b"\xa1",
    b"\xa2",
    b"\x8f\xa2",
    b"\xf9",
    b"\xfa",
    b"\xfb",
    b"\xfc",
];

/// Found by comparing every code of up to three bytes with MySQL 9.6 and MariaDB 10.11.
#[rustfmt::skip]
const AMBIGUITIES: [Ambiguity; 6] = [
    ("big5", &[b"\xa1", b"\xa2", b"\xc6", b"\xc7"], &[0x40..=0x7e, 0xa1..=0xfe]),
    ("gb2312", &[b"\xa1"], &[0xa1..=0xfe]),
    ("gb18030", &[b"\xa3", b"\xa6", b"\xfe"], &[0x40..=0x7e, 0x80..=0xfe]),
    ("sjis", &[b"\x81"], &[0x40..=0x7e, 0x80..=0xfc]),
    ("ujis", EUC_JP_ROWS, &[0xa1..=0xfe]),
    ("eucjpms", EUC_JP_ROWS, &[0xa1..=0xfe]),
];

pub struct Multibyte {
    encoding: &'static Encoding,
    exceptions: HashMap<Vec<u8>, char>,
}

/// The characters to ask the server about.
pub fn ambiguous_codes(charset: &str) -> Vec<Vec<u8>> {
    let mut codes = Vec::new();
    for (_, rows, ends) in AMBIGUITIES.iter().filter(|(name, ..)| *name == charset) {
        for row in *rows {
            let ends = ends.iter().cloned().flatten();
            codes.extend(ends.map(|end| [row, &[end][..]].concat()));
        }
    }
    codes
}

impl Multibyte {
    /// `answer` is the text that the server makes of the [`ambiguous_codes`].
    pub fn new(charset: &str, encoding: &'static Encoding, answer: &str) -> Option<Self> {
        let codes = ambiguous_codes(charset);
        let is_whole = codes.len() == answer.chars().count();
        // The server gives these for a code that it has no character for.
        let is_known = |(_, sign): &(_, char)| !matches!(*sign, '?' | char::REPLACEMENT_CHARACTER);
        let answers = codes.into_iter().zip(answer.chars());
        is_whole.then(|| Self {
            encoding,
            exceptions: answers.filter(is_known).collect(),
        })
    }

    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        let encoding = self.encoding;
        let usual = |bytes| encoding.decode_without_bom_handling_and_without_replacement(bytes);
        if self.exceptions.is_empty() || bytes.is_ascii() {
            return usual(bytes);
        }
        let (mut text, mut done, mut next) = (String::new(), 0, 0);
        while next < bytes.len() {
            let code = bytes.get(next..next + self.length(&bytes[next..]))?;
            if let Some(sign) = self.exceptions.get(code) {
                text += &usual(&bytes[done..next])?;
                text.push(*sign);
                done = next + code.len();
            }
            next += code.len();
        }
        Some((text + &usual(&bytes[done..])?).into())
    }

    /// Of the first character.
    fn length(&self, bytes: &[u8]) -> usize {
        match bytes {
            [0..=0x80, ..] => 1,
            [0xa1..=0xdf, ..] if self.encoding == SHIFT_JIS => 1,
            [0x8f, ..] if self.encoding == EUC_JP => 3,
            [_, b'0'..=b'9', ..] if self.encoding == GB18030 => 4,
            _ => 2,
        }
    }
}
