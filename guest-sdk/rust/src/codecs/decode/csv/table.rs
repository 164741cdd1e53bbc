//! Turns CSV rows into JSON objects.

use super::cells::{BYTE_ORDER_MARK, BadQuote, Dialect, Padding, push_escaped};
use super::options::{Choice, Options};
use super::repeated_header::Header;
use super::totals::Totals;
use super::typed::{Typed, UNCALCULATED};
use crate::codecs::decode::encoding::grow;
use crate::codecs::decode::fault::Fault;

/// Keys are copied in pieces of this size, which in WebAssembly is far quicker than `memcpy`.
const PIECE: usize = 16;

/// The dialect and the columns of one input.
pub struct Table {
    pub dialect: Dialect,
    /// The line on which the header starts, or 0 if there is none.
    pub header_line: u64,
    /// The line on which the header, or else the data, starts.
    pub first_line: u64,
    pub(super) names: Vec<String>,
    keys: Vec<Key>,
    /// The length of an object whose values are all empty.
    overhead: usize,
    nulls: Vec<String>,
    /// For a workbook.
    typed: Option<Typed>,
    /// The file may have been written with no quoting, and the user has not said.
    pub doubts_quoting: bool,
    /// The header and the titles above it, if they are passed over where they come again.
    header: Option<Header>,
    titles: Vec<String>,
    pub totals: Totals,
    /// Lines that were taken for titles lie above the header.
    pub is_titled: bool,
}

/// The JSON between the previous value and a column's own: `","name":"`.
struct Key {
    pieces: Vec<[u8; PIECE]>,
    length: usize,
}

impl Table {
    /// A table with no header.
    pub fn new(dialect: Dialect, first_line: u64, names: &[String], options: &Options) -> Table {
        let key = |(index, name): (usize, &String)| {
            let mut json = Vec::from(if index == 0 { "{\"" } else { "\",\"" });
            name.bytes().for_each(|byte| push_escaped(&mut json, byte));
            json.extend(b"\":\"");
            let length = json.len();
            json.resize(length.next_multiple_of(PIECE), 0);
            let pieces = json.as_chunks().0.to_vec();
            Key { pieces, length }
        };
        let keys: Vec<Key> = names.iter().enumerate().map(key).collect();
        Table {
            dialect,
            header_line: 0,
            first_line,
            overhead: keys.iter().map(|key| key.length).sum::<usize>() + 2,
            names: names.to_vec(),
            keys,
            nulls: options.nulls.clone(),
            typed: options.is_typed.then(|| Typed::new(names)),
            doubts_quoting: options.quoting.is_none() && dialect.often_lacks_quoting(),
            header: None,
            titles: Vec::new(),
            totals: Totals::default(),
            is_titled: false,
        }
    }

    /// Takes the first row for the header.
    pub fn set_header(&mut self, row: &[u8], titles: Vec<String>, repeats: Option<Choice>) {
        self.header_line = self.first_line;
        if repeats != Some(Choice::Keep) {
            let length = self.convert(row, usize::MAX, &mut Vec::new());
            let header = |length| Header::new(row, length, self.dialect, repeats);
            (self.header, self.titles) = (length.ok().map(header), titles);
        }
    }

    pub fn width(&self) -> usize {
        self.keys.len()
    }

    pub fn is_typed(&self) -> bool {
        self.typed.is_some()
    }

    /// Whether `line` would be a good row on its own. With one column, any text would.
    pub fn fits(&self, line: &[u8]) -> bool {
        self.width() > 1 && self.check(line, self.dialect).is_ok()
    }

    /// Gives a row as a JSON object of at most `limit` bytes, built in `scratch`, or `None` if it
    /// is blank, a title, the header, or totals that are to be skipped.
    pub fn record<'a>(
        &self,
        row: &[u8],
        limit: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, Fault> {
        let row = row.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(row);
        if self.is_blank_or_title(row) {
            return Ok(None);
        }
        let length = self.convert(row, limit, scratch)?;
        if !self.is_data(row, length)? {
            return Ok(None);
        }
        if self.is_typed()
            && let Some(index) =
                (self.dialect.cells(row).flatten()).position(|cell| cell.written == UNCALCULATED)
        {
            return Err(Fault::Uncalculated(index + 1));
        }
        match length > limit {
            true => Err(Fault::TooLarge),
            false => Ok(Some(&scratch[..length])),
        }
    }

    /// The same for a line that is a whole, good row with nothing to escape, and so needs no
    /// framing. Gives `None` for any other.
    #[inline(always)]
    pub fn plain_record<'a>(
        &self,
        line: &[u8],
        limit: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Option<&'a [u8]> {
        if line.starts_with(BYTE_ORDER_MARK.as_bytes()) || self.is_blank_or_title(line) {
            return None;
        }
        let length = self.convert_plain(line, scratch)?;
        (length <= limit && self.is_data(line, length).ok()?).then(|| &scratch[..length])
    }

    /// Whether values can be copied as they are, with no trimming and no null markers.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.dialect.padding != Padding::Everywhere && self.nulls.is_empty() && !self.is_typed()
    }

    #[inline(always)]
    fn is_blank_or_title(&self, row: &[u8]) -> bool {
        self.dialect.is_blank(row) || self.titles.iter().any(|title| title.as_bytes() == row)
    }

    /// Whether a well-formed row, whose object has this length, is neither the header nor totals.
    #[inline(always)]
    fn is_data(&self, row: &[u8], length: usize) -> Result<bool, Fault> {
        match &self.header {
            Some(header) if header.length == length && header.is(row, self.dialect)? => Ok(false),
            _ => Ok(!self.totals.skips(row, self.dialect, self.keys.len())?),
        }
    }

    /// Gives the length of the object.
    #[inline]
    fn convert(&self, row: &[u8], limit: usize, json: &mut Vec<u8>) -> Result<usize, Fault> {
        match self.convert_plain(row, json) {
            Some(length) => Ok(length),
            None => self.convert_any(row, limit, json),
        }
    }

    /// The usual row, which has nothing to escape or trim, is copied eight bytes at a time.
    fn convert_plain(&self, row: &[u8], json: &mut Vec<u8>) -> Option<usize> {
        let last_word = u64::from_le_bytes(*row.last_chunk()?);
        if !self.is_plain() {
            return None;
        }
        grow(json, self.overhead + row.len() + PIECE);
        let json = json.as_mut_slice();
        let (separator, quoting) = (self.dialect.separator, self.dialect.quoting);
        let (mut read, mut written) = (0, 0);
        for key in &self.keys {
            let room = &mut json[written..];
            for (to, piece) in room.as_chunks_mut().0.iter_mut().zip(&key.pieces) {
                *to = *piece;
            }
            written += key.length;
            let quoted = row.get(read) == Some(&b'"') && quoting;
            read += usize::from(quoted);
            let stop = if quoted { b'"' } else { separator };
            loop {
                let rest = row.get(read..)?;
                let word = match rest.first_chunk() {
                    Some(word) => u64::from_le_bytes(*word),
                    None => last_word.unbounded_shr(64 - 8 * rest.len() as u32),
                };
                json[written..written + 8].copy_from_slice(&word.to_le_bytes());
                let plain = plain_bytes(word, stop);
                read += plain;
                written += plain;
                if plain < 8 {
                    break;
                }
            }
            if quoted && row.get(read) != Some(&b'"') {
                return None;
            }
            read += usize::from(quoted);
            if row.get(read).is_some_and(|&byte| byte != separator) {
                return None;
            }
            read += 1;
        }
        json[written..written + 2].copy_from_slice(b"\"}");
        let rest = row.get(read..).unwrap_or_default();
        rest.iter()
            .all(|&byte| byte == separator)
            .then_some(written + 2)
    }

    fn convert_any(&self, row: &[u8], limit: usize, json: &mut Vec<u8>) -> Result<usize, Fault> {
        self.check(row, self.dialect)?;
        if let Some(field) = self.joins_rows(row) {
            return Err(Fault::Quote(field));
        }
        json.clear();
        if let Some(typed) = &self.typed {
            typed.write(self.dialect.cells(row).flatten(), &self.nulls, json);
            return Ok(json.len());
        }
        // Keys hold the quotes on both sides of a value, and a null has none.
        let mut is_null = false;
        for (key, cell) in self.keys.iter().zip(self.dialect.cells(row).flatten()) {
            json.extend(&key.pieces.as_flattened()[usize::from(is_null)..key.length]);
            is_null = (self.nulls.iter()).any(|marker| marker.as_bytes() == cell.written);
            if is_null {
                json.pop();
                json.extend(b"null");
                continue;
            }
            for byte in cell.bytes() {
                if json.len() > limit {
                    return Err(Fault::TooLarge);
                }
                push_escaped(json, byte);
            }
        }
        json.extend(&b"\"}"[usize::from(is_null)..]);
        Ok(json.len())
    }

    /// The field, if any, whose quotes may be mere text in two rows of their own.
    pub fn joins_rows(&self, row: &[u8]) -> Option<usize> {
        if !self.doubts_quoting || self.width() == 1 {
            return None;
        }
        let is_line_end = |byte: &u8| matches!(byte, b'\r' | b'\n');
        let mut lines = row.split(is_line_end);
        let ends = [lines.next()?, lines.next_back()?];
        let is_row = |line: &&[u8]| self.check(line, self.dialect.without_quoting()).is_ok();
        let mut cells = self.dialect.cells(row).flatten();
        let index = cells.position(|cell| cell.quoted && cell.written.iter().any(is_line_end));
        ends.iter().all(is_row).then_some(index? + 1)
    }

    /// Empty fields beyond the last column are only trailing separators.
    pub fn check(&self, row: &[u8], dialect: Dialect) -> Result<(), Fault> {
        let (mut fields, mut surplus) = (0, false);
        for cell in dialect.cells(row) {
            fields += 1;
            let cell = cell.map_err(|BadQuote| Fault::Quote(fields))?;
            surplus |= fields > self.width() && !cell.is_blank();
        }
        if surplus || fields < self.width() {
            return Err(Fault::Width(fields));
        }
        Ok(())
    }
}

/// How many bytes at the start of `word` are neither `stop` nor in need of an escape.
#[inline(always)]
fn plain_bytes(word: u64, stop: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, byte: u8| word.wrapping_sub(ONES * u64::from(byte)) & !word;
    let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let marks = below(word, b' ') | equal(b'"') | equal(b'\\') | equal(stop);
    (marks & (ONES << 7)).trailing_zeros() as usize / 8
}
