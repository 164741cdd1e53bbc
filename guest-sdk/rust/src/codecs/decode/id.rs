//! Message ids. They are stored, so the layout of version 1 must stay readable for ever:
//!
//! | Field | Form |
//! |---|---|
//! | version | one byte |
//! | generation | ordered number |
//! | end × 4 + kind | ordered number |
//! | only in JSON, where the kind above is 3: kind × 64 + depth | one byte |
//! | length, line, breaks × 2 + open | LEB128 each |
//! | checksum | 8 bytes, little-endian |
//!
//! An ordered number is big-endian, and its top three bits count the bytes after the first.

use std::fmt;

const VERSION: u8 = 1;

/// In place of a kind, says that the id is of JSON.
const JSON: u64 = 3;

/// No field comes near this, and below it arithmetic on a decoded id cannot overflow.
const MAX_FIELD: u64 = 1 << 58;

/// Holds the longest id, with room to store a whole word at any field.
pub type IdBuffer = [u8; 72];

/// A place in one generation of an input. As bytes, ids order by generation and then by offset.
/// They depend on nothing but the generation and the content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Id {
    /// Rises each time the topic's name comes to stand for other content.
    pub generation: u64,
    /// The offset at which the row's text ends. The line end is left out, since it may be yet
    /// to come, or be half written.
    pub end: u64,
    /// What ends there.
    pub kind: Kind,
    /// The row's length in the input.
    pub length: u64,
    /// The line on which the row starts. For a boundary, the number of lines before it.
    pub line: u64,
    /// The line ends inside the row.
    pub breaks: u64,
    /// The input ended with the row's text, so the row may grow.
    pub is_open: bool,
    /// How many arrays and objects are open here, below 64. Absent unless the input is read as JSON.
    pub depth: Option<u8>,
    /// Of every byte before `end`.
    pub checksum: u64,
}

/// What an id is of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// The start of a line.
    #[default]
    Boundary = 0,
    /// A row that was delivered, or that failed.
    Record = 1,
    /// A row that is no record: a title, a header or a blank.
    Skipped = 2,
}

impl Id {
    /// The place before the first byte.
    pub fn start_of(generation: u64) -> Id {
        Id {
            generation,
            ..Id::default()
        }
    }

    /// Whether it lies in a JSON array, so that the input cannot end here.
    pub fn is_in_array(&self) -> bool {
        self.depth > Some(0)
    }

    /// The offset at which the row starts.
    #[inline]
    pub fn row_start(&self) -> u64 {
        self.end - self.length
    }

    #[inline]
    pub(super) fn next_line(&self) -> u64 {
        self.line + self.breaks + 1
    }

    #[inline(always)]
    pub(super) fn write<'a>(&self, buffer: &'a mut IdBuffer) -> &'a [u8] {
        buffer[0] = VERSION;
        let mut at = put_ordered(buffer, 1, self.generation);
        let kind = self.depth.map_or(self.kind as u64, |_| JSON);
        at = put_ordered(buffer, at, self.end << 2 | kind);
        if let Some(depth) = self.depth {
            put_word(buffer, at, [(self.kind as u8) << 6 | depth]);
            at += 1;
        }
        at = put_leb128(buffer, at, self.length);
        at = put_leb128(buffer, at, self.line);
        at = put_leb128(buffer, at, self.breaks << 1 | u64::from(self.is_open));
        put_word(buffer, at, self.checksum.to_le_bytes());
        &buffer[..at + 8]
    }

    /// As the host saves it.
    pub fn to_bytes(self) -> Vec<u8> {
        self.write(&mut [0; _]).to_vec()
    }

    /// Reads an id, or gives `None` for bytes that cannot be one.
    pub fn parse(bytes: &[u8]) -> Option<Id> {
        Id::parse_prefix(bytes).and_then(|(id, rest)| rest.is_empty().then_some(id))
    }

    /// Reads an id from the start of `bytes`, and gives what follows it too.
    pub fn parse_prefix(bytes: &[u8]) -> Option<(Id, &[u8])> {
        let mut rest = bytes.strip_prefix(&[VERSION])?;
        let generation = take_ordered(&mut rest)?;
        let place = take_ordered(&mut rest)?;
        let (kind, depth) = match place & 3 {
            JSON => (rest.split_off_first()).map(|byte| (u64::from(byte >> 6), Some(byte & 63)))?,
            kind => (kind, None),
        };
        let length = take_leb128(&mut rest)?;
        let line = take_leb128(&mut rest)?;
        let breaks = take_leb128(&mut rest)?;
        let id = Id {
            generation,
            end: place >> 2,
            kind: *[Kind::Boundary, Kind::Record, Kind::Skipped].get(kind as usize)?,
            length,
            line,
            breaks: breaks >> 1,
            is_open: breaks & 1 == 1,
            depth,
            checksum: u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?),
        };
        let plain = &bytes[..bytes.len() - rest.len()];
        (id.is_possible() && id.write(&mut [0; _]) == plain).then_some((id, rest))
    }

    fn is_possible(&self) -> bool {
        let shape = match self.kind {
            Kind::Boundary => self.length == 0 && self.line <= self.end && !self.is_open,
            _ => self.length <= self.end && (1..=self.row_start() + 1).contains(&self.line),
        };
        shape
            && self.breaks <= self.length
            && self.generation.max(self.end) < MAX_FIELD
            && (self.end > 0 || self.checksum == 0)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            // All of a JSON file may be on one line.
            line if self.depth.is_some() => {
                let line = line + u64::from(self.kind == Kind::Boundary);
                write!(formatter, "line {line}, byte {}", self.row_start())
            }
            0 => formatter.write_str("start of file"),
            line => write!(formatter, "line {line}"),
        }
    }
}

#[inline(always)]
fn put_ordered(buffer: &mut IdBuffer, at: usize, value: u64) -> usize {
    if value < 32 {
        put_word(buffer, at, [value as u8]);
        return at + 1;
    }
    let extra = (u64::BITS - value.leading_zeros() + 2) / 8;
    let word = u64::from(extra) << 61 | value << (56 - 8 * extra);
    put_word(buffer, at, word.to_be_bytes());
    at + 1 + extra as usize
}

/// Four bytes at a time, since the host checks its clock at the top of every loop.
#[inline(always)]
fn put_leb128(buffer: &mut IdBuffer, mut at: usize, mut value: u64) -> usize {
    if value < 0x80 {
        put_word(buffer, at, [value as u8]);
        return at + 1;
    }
    let spread = |value: u32| {
        let halves = value & 0x3fff | (value & 0xfff_c000) << 2;
        halves & 0x7f_007f | (halves & 0x3f80_3f80) << 1
    };
    while value >= 1 << 28 {
        put_word(
            buffer,
            at,
            (spread(value as u32) | 0x8080_8080).to_le_bytes(),
        );
        (at, value) = (at + 4, value >> 28);
    }
    let word = spread(value as u32);
    let extra = (word | 1).ilog2() / 8;
    let marks = 0x8080_8080 & ((1 << (8 * extra)) - 1);
    put_word(buffer, at, (word | marks).to_le_bytes());
    at + 1 + extra as usize
}

/// No field starts as late as 64, and saying so spares a check of the bounds.
#[inline(always)]
fn put_word<const N: usize>(buffer: &mut IdBuffer, at: usize, word: [u8; N]) {
    buffer[at % 64..][..N].copy_from_slice(&word);
}

fn take_ordered(rest: &mut &[u8]) -> Option<u64> {
    let first = *rest.split_off_first()?;
    let tail = rest.split_off(..usize::from(first >> 5))?;
    let append = |value, &byte| value << 8 | u64::from(byte);
    Some(tail.iter().fold(u64::from(first & 31), append))
}

fn take_leb128(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..63).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(generation: u64, end: u64) -> Id {
        Id {
            end,
            kind: Kind::Record,
            line: 1,
            ..Id::start_of(generation)
        }
    }

    #[test]
    fn ids_order_by_generation_and_then_by_offset() {
        let edges = || (1..58).flat_map(|bits| [(1 << bits) - 1, 1 << bits]);
        let ids: Vec<Id> = edges()
            .flat_map(|generation| edges().map(move |end| record(generation, end)))
            .collect();
        for pair in ids.windows(2) {
            assert!(pair[0].to_bytes() < pair[1].to_bytes(), "{pair:?}");
            assert_eq!(Id::parse(&pair[1].to_bytes()), Some(pair[1]));
        }
    }

    #[test]
    fn numbers_of_every_size_take_their_shortest_form() {
        for value in (0..58).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 0x155 << bits >> 8]) {
            let mut buffer = [0; _];
            let length = put_leb128(&mut buffer, 0, value);
            assert_eq!(length as u32, (value | 1).ilog2() / 7 + 1, "{value}");
            assert_eq!(take_leb128(&mut &buffer[..length]), Some(value));
        }
    }

    #[test]
    fn version_1_keeps_its_layout() {
        let id = Id {
            length: 200,
            line: 73,
            breaks: 2,
            is_open: true,
            checksum: 0x0807_0605_0403_0201,
            ..record(2, 51_000)
        };
        let bytes = [
            1, 2, 0x43, 0x1c, 0xe1, 0xc8, 1, 73, 5, 1, 2, 3, 4, 5, 6, 7, 8,
        ];
        assert_eq!(id.to_bytes(), bytes);
        assert_eq!(Id::parse(&bytes), Some(id));
        assert_eq!(id.to_string(), "line 73");
    }

    #[test]
    fn an_id_in_json_keeps_its_layout() {
        let id = Id {
            length: 7,
            depth: Some(2),
            ..record(0, 16)
        };
        let bytes = [1, 0, 0x20, 0x43, 0x42, 7, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(id.to_bytes(), bytes);
        assert_eq!(Id::parse(&bytes), Some(id));
        assert_eq!(id.to_string(), "line 1, byte 9");
    }

    #[test]
    fn other_bytes_are_no_id() {
        let good = record(0, 9).to_bytes();
        for length in 0..good.len() {
            assert_eq!(Id::parse(&good[..length]), None);
        }
        let longer_than_the_file = Id {
            length: 10,
            ..record(0, 9)
        };
        for bad in [
            [&good[..], &[0]].concat(),
            [&[2], &good[1..]].concat(),
            longer_than_the_file.to_bytes(),
            vec![1; 1024],
            b"garbage".to_vec(),
        ] {
            assert_eq!(Id::parse(&bad), None, "{bad:?}");
        }
    }
}
