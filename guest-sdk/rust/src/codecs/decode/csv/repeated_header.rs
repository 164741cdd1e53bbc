//! Recognises the header where it comes again, as it does in exports that were joined.

use super::cells::{Cell, Dialect};
use super::column_types;
use super::options::Choice;
use crate::codecs::decode::fault::Fault;

pub struct Header {
    /// As they are written, without quotes and padding.
    names: Vec<Vec<u8>>,
    /// Of the header as a record. Only rows of this length are looked at, so most cost nothing.
    pub length: usize,
    /// No row of data would equal it by chance.
    is_distinct: bool,
    /// Nor would one hold its names in another order or letter case.
    has_words: bool,
}

impl Header {
    pub fn new(row: &[u8], length: usize, dialect: Dialect, repeats: Option<Choice>) -> Header {
        let name = |cell: Cell| cell.inside().trim_ascii().to_vec();
        let cells = dialect.cells(row).flatten();
        let mut names: Vec<_> = cells.map(name).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let is_text = |name: &Vec<u8>| column_types::is_text(&String::from_utf8_lossy(name));
        let is_word = |name: &Vec<u8>| name.len() > 1 && is_text(name);
        Header {
            length,
            is_distinct: repeats == Some(Choice::Skip)
                || (names.len() > 1 && names.iter().any(is_text)),
            has_words: names.len() > 1 && names.iter().any(is_word),
            names,
        }
    }

    /// Whether a well-formed row is the header again. Fails if it is in doubt, or another header.
    pub fn is(&self, row: &[u8], dialect: Dialect) -> Result<bool, Fault> {
        let mut places = Vec::new();
        for (cell, own) in dialect.cells(row).flatten().zip(&self.names) {
            let text = cell.inside().trim_ascii();
            let is_same = |name: &Vec<u8>| match self.has_words {
                true => name.eq_ignore_ascii_case(text),
                false => name == text,
            };
            let place = match is_same(own) {
                true => Some(places.len()),
                false if self.has_words => self.names.iter().position(is_same),
                false => None,
            };
            match place.filter(|place| !places.contains(place)) {
                Some(place) => places.push(place),
                None => return Ok(false),
            }
        }
        match places.is_sorted() {
            true if self.is_distinct => Ok(true),
            true => Err(Fault::Repeated),
            false => Err(Fault::Reordered),
        }
    }
}
