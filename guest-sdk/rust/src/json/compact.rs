//! Checks a value with no interest in its parts, and puts it on one line.

use std::ops::Range;

use super::scan::{Visitor, scan, scan_first};
use crate::Result;

/// Notes whether there is white space between tokens.
struct Spaces(bool);

impl Visitor for Spaces {
    type Scope = ();

    #[inline(always)]
    fn member(&mut self, (): (), _: Range<usize>, _: bool) {}

    #[inline(always)]
    fn element(&mut self, (): (), _: usize) {}

    #[inline(always)]
    fn value(&mut self, (): (), _: Range<usize>, _: bool) {}

    #[inline(always)]
    fn space(&mut self) {
        self.0 = true;
    }
}

/// Checks one value as [`scan`] does, and says whether it has white space between its tokens.
pub fn check(text: &[u8]) -> Result<bool> {
    let mut spaces = Spaces(false);
    scan(text, &mut spaces, ()).map(|()| spaces.0)
}

/// The same for a valid value that `text` starts with, and its length.
#[inline]
pub fn scan_start(text: &[u8]) -> Option<(usize, bool)> {
    let mut spaces = Spaces(false);
    scan_first(text, &mut spaces, ()).map(|length| (length, spaces.0))
}

/// Appends valid JSON without the white space between its tokens.
pub fn compact(mut text: &[u8], out: &mut Vec<u8>) {
    while let [first, rest @ ..] = text {
        if *first != b'"' {
            out.extend(Some(first).filter(|&&byte| byte > b' '));
            text = rest;
            continue;
        }
        let mut end = super::runs::unescaped(text, 1);
        while end + 2 <= text.len() && text[end] == b'\\' {
            end = super::runs::unescaped(text, end + 2);
        }
        let string;
        (string, text) = text.split_at(text.len().min(end + 1));
        out.extend_from_slice(string);
    }
}
