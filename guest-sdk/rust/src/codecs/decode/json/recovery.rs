//! Finds the end of an element whose brackets or quotes are broken, by what comes after it.
//!
//! A wrong guess would deliver a part of the element as a record. So a place counts only if the
//! values from there on read as the rest of the outer array, and not of one inside the element.

use super::skim::{Skim, Skimmed};
use crate::json::scan_start;

/// How far those values are followed.
pub const LOOKAHEAD: usize = 1 << 20;

enum Verdict {
    Yes,
    /// Nor is any place within this many bytes.
    No(usize),
    NeedMore,
}

/// An element, and what has come after it so far.
pub struct Broken<'a> {
    pub text: &'a [u8],
    /// How many arrays and objects are open around it.
    pub depth: usize,
    /// Nothing follows `text`.
    pub is_last: bool,
}

impl Broken<'_> {
    /// The element's length, if the text shows it. Its first `sound` bytes are surely its own.
    pub fn length(&self, sound: usize) -> Option<usize> {
        let mut at = sound.max(1);
        while at < self.text.len() {
            match self.ends_before(at) {
                Verdict::Yes => break,
                Verdict::No(count) => at += count,
                Verdict::NeedMore => return None,
            }
        }
        if at >= self.text.len() && !(self.is_last && self.depth == 0) {
            return None;
        }
        let element = self.text[..at.min(self.text.len())].trim_ascii_end();
        Some(element.strip_suffix(b",").unwrap_or(element).len().max(1))
    }

    fn ends_before(&self, at: usize) -> Verdict {
        let last = || self.text[..at].trim_ascii_end().last();
        match (self.text[at], self.depth) {
            (b'{' | b'[', 0) if self.text[at - 1] == b'\n' => Verdict::Yes,
            (b'{', 0) if !matches!(last(), Some(b':' | b'[')) => self.has_siblings(at),
            (b']', 1..) => self.closes(at),
            (byte, 1..) if self.is_alike(byte) && last() == Some(&b',') => self.has_siblings(at),
            _ => Verdict::No(1),
        }
    }

    /// Whether a value that starts with this byte could be the next element.
    fn is_alike(&self, byte: u8) -> bool {
        byte > b' ' && (byte == self.text[0] || !matches!(self.text[0], b'{' | b'['))
    }

    /// The text from `at` on, and whether no more of it will be looked at.
    fn ahead(&self, at: usize) -> (&[u8], bool) {
        match self.text[at..].get(..LOOKAHEAD) {
            Some(ahead) => (ahead, true),
            None => (&self.text[at..], self.is_last),
        }
    }

    fn has_siblings(&self, at: usize) -> Verdict {
        let (ahead, is_all) = self.ahead(at);
        let mut rest = ahead;
        while let Some((length, _)) = scan_start(rest) {
            let behind = rest[length..].trim_ascii_start();
            rest = behind.strip_prefix(b",").unwrap_or(behind);
            let is_apart = rest.len() < behind.len() || self.depth == 0;
            rest = rest.trim_ascii_start();
            let passed = ahead.len() - rest.len();
            match rest.first() {
                None => break,
                Some(b']') if self.depth > 0 => {
                    return match self.closes(at + passed) {
                        Verdict::No(_) => Verdict::No(passed),
                        verdict => verdict,
                    };
                }
                Some(&byte) if is_apart && self.is_alike(byte) => {}
                Some(_) => return Verdict::No(passed),
            }
        }
        // The next element may be broken too, and then shows by having the same first name.
        let is_twin = || {
            let first_name = memchr::memchr(b':', self.text).map(|end| &self.text[..end]);
            first_name.is_some_and(|it| ahead.starts_with(it))
        };
        match is_all {
            false => Verdict::NeedMore,
            true if rest.len() < ahead.len() || is_twin() => Verdict::Yes,
            true => Verdict::No(1),
        }
    }

    /// Whether the bracket at `at` closes the outer array, so that the document ends as it should.
    fn closes(&self, at: usize) -> Verdict {
        let (ahead, is_all) = self.ahead(at);
        let behind = match Skim::inside(self.depth).run(ahead) {
            Skimmed::Ended(length) => &ahead[length..],
            Skimmed::NeedMore if !is_all => return Verdict::NeedMore,
            _ => return Verdict::No(1),
        };
        let next = behind.trim_ascii_start();
        match next.first() {
            None if is_all => Verdict::Yes,
            None => Verdict::NeedMore,
            Some(b'{' | b'[') if behind[..behind.len() - next.len()].ends_with(b"\n") => {
                Verdict::Yes
            }
            Some(_) => Verdict::No(1),
        }
    }
}
