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
        let (limit, mut scratch) = (layout.limit, Vec::new());
        let decoded = layout.framing.encoding.decode(raw, limit, &mut scratch);
        let (value, is_cut) = match decoded {
            _ if (raw.len() as u64) < id.length => {
                (excerpt(raw, layout.framing.encoding, limit), true)
            }
            Ok(text) => (text.to_vec(), false),
            Err(Fault::NotText) if raw.len() <= limit => (raw.to_vec(), false),
            Err(_) => (excerpt(raw, layout.framing.encoding, limit), true),
        };
        let code = match self {
            Fault::TooLarge => code::RECORD_TOO_LARGE,
            _ => code::MALFORMED_RECORD,
        };
        let advice = match (&self, &layout.table) {
            (Fault::Unclosed | Fault::Quote(_) | Fault::Width(_), Some(table)) => {
                advice(&value, table)
            }
            _ => String::new(),
        };
        let error = Error::bad_record(code, self.message(id, layout) + &advice);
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
        match (*self, &layout.table) {
            (Fault::TooLarge, table) => format!(
                "{id} has {} bytes{} over the limit of {}; raise `max_record_bytes` to read it",
                id.length,
                if table.is_some() {
                    ", and as JSON is"
                } else {
                    ", which is"
                },
                Size(layout.limit as u64),
            ),
            (Fault::NotText, table) => format!(
                "{id} is not valid {}; if the file is in another encoding, name it, as in encoding = \"windows-1252\"{}",
                layout.framing.encoding.name(),
                if table.is_some() {
                    ""
                } else {
                    ", or pass bytes on as they are with encoding = \"binary\""
                },
            ),
            (Fault::Unclosed, _) => {
                format!("{id} opens a quote that is never closed; close it, or remove it")
            }
            (Fault::Quote(field), _) => format!(
                "{id} has a stray or unclosed quote in field {field}; a quoted field ends with its closing quote, and a quote inside it is doubled"
            ),
            (Fault::Repeated, _) => format!(
                "{id} equals the header, and could be either that or data; set repeated_header = \"skip\" or repeated_header = \"keep\""
            ),
            (Fault::Reordered, _) => format!(
                "{id} is a second header with the columns in another order; move the lines from there on to a file of their own, or set repeated_header = \"keep\" if it is data"
            ),
            (Fault::Totals, _) => format!(
                "{id} looks like a row of totals; set totals = \"skip\" to pass over such rows, or totals = \"keep\" to read them as records"
            ),
            (Fault::Width(fields), table) => {
                let (columns, separator, header) = table.as_ref().map_or((1, b',', 0), |table| {
                    (table.width(), table.dialect.separator, table.header_line)
                });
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
    let hints = [
        (
            has_escape && !dialect.escapes,
            r"; if a backslash escapes what follows it, set escape = '\'",
        ),
        (
            table.doubts_quoting && row.contains(&b'"'),
            "; if quotes are ordinary text in this file, set quoting = false, or confirm that they enclose fields with quoting = true",
        ),
        (
            dialect.quoting
                && dialect.padding == Padding::BeforeQuotes
                && has([dialect.separator, b' '])
                && has(*b" \""),
            "; if a quote behind a space is ordinary text, set trim = false",
        ),
    ];
    (hints.into_iter())
        .filter_map(|(applies, hint)| applies.then_some(hint))
        .collect()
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
