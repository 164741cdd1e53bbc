//! What the user is told of a row that fails.

use super::csv::{Padding, Table};
use super::encoding::Encoding;
use super::fault::Fault;
use super::id::Id;
use super::layout::Layout;
use crate::{Error, Size, code};

/// A row that is too large is cut to this, which is plenty to recognise it by.
const EXCERPT: usize = 64 << 10;

impl Fault {
    /// The error, and the value that goes with it. `raw` is the row, or else its beginning.
    #[cold]
    pub fn report(self, id: &Id, raw: &[u8], layout: &Layout) -> (Error, Vec<u8>) {
        let (encoding, limit, mut scratch) = (layout.framing.encoding, layout.limit, Vec::new());
        let (value, is_cut) = match encoding.decode(raw, limit, &mut scratch) {
            _ if (raw.len() as u64) < id.length => (excerpt(raw, encoding, limit), true),
            Ok(text) => (text.to_vec(), false),
            Err(Fault::NotText) if raw.len() <= limit => (raw.to_vec(), false),
            Err(_) => (excerpt(raw, encoding, limit), true),
        };
        let code = match self {
            Fault::TooLarge => code::RECORD_TOO_LARGE,
            _ => code::MALFORMED_RECORD,
        };
        let advice = match (&self, &layout.table) {
            (Fault::Unclosed | Fault::Quote(_) | Fault::Width(_), Some(table)) => {
                advice(&value, table)
            }
            (Fault::TooLarge, None)
                if id.line == 1 && value.starts_with(b"{") && !id.is_in_array() =>
            {
                "; if the records are an array inside it, point at that, as in records = \"/data\""
                    .into()
            }
            _ => String::new(),
        };
        let mut error = Error::bad_record(code, self.message(id, layout) + &advice);
        if let Some(table) = &layout.table {
            error = table.describe_form(error);
        }
        match is_cut {
            true => (error.with_detail("truncated", true), value),
            false => (error, value),
        }
    }

    /// An error of the whole input, if the rows behind this one would be misread.
    pub fn stop(&self, id: &Id, name: &str, layout: &Layout) -> Option<Error> {
        matches!(self, Fault::Reordered).then(|| {
            let message = self.message(id, layout);
            Error::fatal(code::UNSUPPORTED, format!("{name:?}: {message}"))
        })
    }

    fn message(&self, id: &Id, layout: &Layout) -> String {
        let (which_is, or_binary) = match layout.table {
            Some(_) => ("and as JSON is", ""),
            None if id.depth.is_some() => ("which is", ""),
            None => (
                "which is",
                ", or pass bytes on as they are with encoding = \"binary\"",
            ),
        };
        match *self {
            Fault::TooLarge => format!(
                "{id} has {} bytes, {which_is} over the limit of {}; raise `max_record_bytes` to read it",
                id.length,
                Size(layout.limit as u64),
            ),
            Fault::NotText => format!(
                "{id} is not valid {}; if the file is in another encoding, name it, as in encoding = \"windows-1252\"{or_binary}",
                layout.framing.encoding.name(),
            ),
            Fault::Unclosed => {
                format!("{id} opens a quote that is never closed; close it, or remove it")
            }
            Fault::Quote(field) => format!(
                "{id} has a stray or unclosed quote in field {field}; a quoted field ends with its closing quote, and a quote inside it is doubled"
            ),
            Fault::Repeated => format!(
                "{id} equals the header, and could be either that or data; set repeated_header = \"skip\" or repeated_header = \"keep\""
            ),
            Fault::Reordered => format!(
                "{id} is a second header with the columns in another order; move the lines from there on to a file of their own, or set repeated_header = \"keep\" if it is data"
            ),
            Fault::Totals => format!(
                "{id} looks like a row of totals; set totals = \"skip\" to pass over such rows, or totals = \"keep\" to read them as records"
            ),
            Fault::Uncalculated(column) => format!(
                "{id} has a formula with no saved result in column {column} of the table; open the workbook in a spreadsheet program, and save it"
            ),
            Fault::Width(_) if layout.table.as_ref().is_some_and(Table::is_typed) => format!(
                "{id} does not fit the table's columns; give each column that has a value a name in the header, or check `header_line` and `columns`"
            ),
            Fault::Width(fields) => {
                let (columns, separator, header) = match &layout.table {
                    Some(table) => (table.width(), table.dialect.separator, table.header_line),
                    None => (1, b',', 0),
                };
                let header = match header {
                    0 => String::new(),
                    line => format!(" under the header on line {line}"),
                };
                format!(
                    "{id} has {} separated by {:?}, for {}{header}; if every row fails, check `separator`, `header_line` and `columns`",
                    count(fields, "field"),
                    char::from(separator),
                    count(columns, "column"),
                )
            }
        }
    }
}

/// The settings under which a broken row might be a good one.
fn advice(row: &[u8], table: &Table) -> String {
    let dialect = table.dialect;
    let has = |pair: [u8; 2]| memchr::memmem::find(row, &pair).is_some();
    let has_escape = has(*b"\\\"") || has([b'\\', dialect.separator]) || row.ends_with(b"\\");
    let pads_quotes = dialect.quoting && dialect.padding == Padding::BeforeQuotes;
    let mut advice = String::new();
    if has_escape && !dialect.escapes {
        advice += r"; if a backslash escapes what follows it, set escape = '\'";
    }
    if table.doubts_quoting && row.contains(&b'"') {
        advice += "; if quotes are ordinary text in this file, set quoting = false, or confirm that they enclose fields with quoting = true";
    }
    if pads_quotes && has([dialect.separator, b' ']) && has(*b" \"") {
        advice += "; if a quote behind a space is ordinary text, set trim = false";
    }
    advice
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text is cut between characters, so that it stays text.
fn excerpt(raw: &[u8], encoding: Encoding, limit: usize) -> Vec<u8> {
    let length = limit.min(EXCERPT);
    let raw = &raw[..raw.len().min(beginning_length(limit))];
    if encoding == Encoding::Binary {
        return raw[..raw.len().min(length)].to_vec();
    }
    let text = encoding.decode_lossily(raw);
    text[..text.floor_char_boundary(length)].into()
}

/// How much of a row always holds its excerpt.
#[inline]
pub fn beginning_length(limit: usize) -> usize {
    2 * limit.min(EXCERPT) + 8
}
