//! Finds the separator and the header from the first rows of a file.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Dialect, Table};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Enough rows to get past a block of titles and to outvote a few broken rows.
const SAMPLE_ROWS: usize = 64;

/// What the user has settled.
#[derive(Clone, Default)]
pub struct Options {
    pub separator: Option<u8>,
    pub header_line: Option<u64>,
    pub columns: Option<Vec<String>>,
    pub trim: Option<bool>,
}

/// The first lines of a file.
pub struct Head<'a> {
    pub text: &'a str,
    /// No line will follow these.
    pub complete: bool,
    /// The separator that the file's extension stands for.
    pub usual_separator: Option<u8>,
}

pub struct Found {
    pub table: Table,
    /// Lines that were taken for titles lie above the header.
    pub titled: bool,
}

/// A row that is not blank. A broken one has no cells.
struct Row<'a> {
    line: u64,
    text: &'a str,
    cells: Vec<String>,
}

/// The file as it reads with one separator.
struct Reading<'a> {
    separator: u8,
    rows: Vec<Row<'a>>,
    /// The index of the header in `rows`.
    header: usize,
}

/// Gives `None` if more lines are needed. The error says what is ambiguous, and what settles it.
pub fn find(head: &Head, options: &Options) -> Result<Option<Found>, String> {
    let declared = declared_separator(head.text);
    let first_line = match options.header_line {
        None | Some(0) => 1 + u64::from(declared.is_some()),
        Some(line) => line,
    };
    let given = options.separator.or(declared);
    let candidates = given.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let mut readings: Vec<Reading> = candidates
        .iter()
        .map(|&separator| Reading::new(head.text, first_line, separator, options))
        .collect();
    readings.retain(|reading| !reading.rows.is_empty());
    readings.sort_by_key(|reading| {
        (
            Reverse(reading.rank()),
            Some(reading.separator) != head.usual_separator,
        )
    });
    let Some(best) = readings.first() else {
        return Ok(None);
    };
    if !head.complete
        && options.header_line.is_none()
        && !best.is_table()
        && readings.iter().any(Reading::may_have_titles)
    {
        return Ok(None);
    }
    let header = &best.rows[best.header];
    if !head.complete && header.cells.is_empty() && best.rows.len() == 1 {
        return Ok(None);
    }
    if let Some(rival) = readings.get(1)
        && best.is_table()
        && rival.rank() == best.rank()
        && Some(best.separator) != head.usual_separator
    {
        let [one, other] =
            [best, rival].map(|reading| format!("{:?}", char::from(reading.separator).to_string()));
        return Err(format!(
            "line {} could be separated by {one} or by {other}; set separator = {one} or separator = {other}",
            header.line
        ));
    }

    let has_header = options.header_line != Some(0);
    let dialect = Dialect {
        separator: best.separator,
        trim: options
            .trim
            .unwrap_or_else(|| has_header && header.is_padded(best.separator)),
    };
    let names = match &options.columns {
        Some(columns) => columns.clone(),
        None => names(header, dialect, options.trim != Some(false))?,
    };
    let table = match has_header {
        true => Table::new(dialect, header.line, header.line, &names),
        false => Table::new(dialect, 0, first_line, &names),
    };
    Ok(Some(Found {
        table,
        titled: best.header > 0,
    }))
}

/// The separator named by a first line such as `sep=;`, which spreadsheets obey.
fn declared_separator(text: &str) -> Option<u8> {
    let line = text.split(['\r', '\n']).next()?;
    let line = line.strip_prefix('"').unwrap_or(line).as_bytes();
    let (word, [separator, rest @ ..]) = line.split_at_checked(4)? else {
        return None;
    };
    let is_padding = |byte: &u8| b"\" ,".contains(byte) || byte == separator;
    (word.eq_ignore_ascii_case(b"sep=") && can_separate(*separator) && rest.iter().all(is_padding))
        .then_some(*separator)
}

pub fn can_separate(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n\0".contains(&byte)
}

fn names(header: &Row, dialect: Dialect, trim: bool) -> Result<Vec<String>, String> {
    let line = header.line;
    let Some(mut names) = cells(header.text, dialect) else {
        return Err(format!(
            "the header on line {line} has a stray or unclosed quote; mend it, or name the columns with `columns`"
        ));
    };
    if trim {
        names
            .iter_mut()
            .for_each(|name| *name = name.trim().to_owned());
    }
    while names.len() > 1 && names.last().is_some_and(String::is_empty) {
        names.pop();
    }
    if header.text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!(
            "the header on line {line} is not valid text; if the file is in a legacy encoding, name it, as in encoding = \"windows-1252\""
        ));
    }
    let mut seen = HashMap::new();
    for (column, name) in (1..).zip(&names) {
        if let Some(earlier) = seen.insert(name, column) {
            let fault = match name.as_str() {
                "" => "have no name".to_owned(),
                name => format!("have the same name, {name:?}"),
            };
            return Err(format!(
                "columns {earlier} and {column} of the header on line {line} {fault}; name the columns with `columns`, or set `header_line` if the header is on another line"
            ));
        }
    }
    Ok(names)
}

fn cells(row: &str, dialect: Dialect) -> Option<Vec<String>> {
    dialect
        .cells(row.as_bytes())
        .map(|cell| String::from_utf8(cell.ok()?.bytes().collect()).ok())
        .collect()
}

impl<'a> Reading<'a> {
    fn new(text: &'a str, first_line: u64, separator: u8, options: &Options) -> Reading<'a> {
        let dialect = Dialect {
            separator,
            trim: true,
        };
        let mut rows = Vec::new();
        let (mut rest, mut line) = (text, 1);
        while !rest.is_empty() && rows.len() < SAMPLE_ROWS {
            let (end, breaks) = match line < first_line {
                true => (line_end(rest, 0), 0),
                false => row_end(rest, dialect),
            };
            let text = &rest[..end];
            if line >= first_line && !dialect.is_blank(text.as_bytes()) {
                let cells = cells(text, dialect).unwrap_or_default();
                rows.push(Row { line, text, cells });
            }
            rest = &rest[next_line(rest, end)..];
            line += breaks + 1;
        }
        let header = match options.header_line {
            None => below_titles(&rows).unwrap_or(0),
            Some(_) => 0,
        };
        Reading {
            separator,
            rows,
            header,
        }
    }

    /// Whether there are several columns, and at least half of the rows have them.
    fn is_table(&self) -> bool {
        is_table(&self.rows[self.header..])
    }

    /// Whether more rows could show that the first lines are titles.
    fn may_have_titles(&self) -> bool {
        let lone = self.rows.iter().take_while(|row| row.is_lone()).count();
        // A broken row may be the first line of one that is still being written.
        let whole = self
            .rows
            .iter()
            .take_while(|row| !row.cells.is_empty())
            .count();
        (1..whole).contains(&lone)
            && self.rows.len() < SAMPLE_ROWS
            && could_be_headed(&self.rows[lone..whole])
    }

    /// The greatest is the most likely.
    fn rank(&self) -> impl Ord + use<> {
        let rows = &self.rows[self.header..];
        let split = rows[0].cells.len() != 1 && rows[0].text.contains(char::from(self.separator));
        (
            self.is_table(),
            split,
            Reverse(rows[0].line),
            fitting(rows) * usize::from(split),
            rows[0].cells.len(),
        )
    }
}

/// The index of the first row that heads a table and has only titles above it. It errs towards
/// finding none: rows then fail loudly, where a header taken for a title would go unnoticed.
fn below_titles(rows: &[Row]) -> Option<usize> {
    for index in 1..rows.len() {
        let (above, table) = (&rows[index - 1], &rows[index..]);
        let apart = table[0].line > above.line + 1;
        let is_note = above.text.starts_with('#') || (apart && above.filled() < table[0].filled());
        if !(above.is_lone() || (is_note && above.filled() > 1 && !is_table(&rows[index - 1..]))) {
            return None;
        }
        // Otherwise these could be the broken rows of a single column.
        let stands_out = is_note || above.cells.len() > 1 || table.len() > index;
        if stands_out && could_be_headed(table) {
            return Some(index);
        }
    }
    None
}

fn could_be_headed(rows: &[Row]) -> bool {
    let (header, data) = (&rows[0], &rows[1..]);
    header.filled() > 1
        && (header.cells[0].is_empty() || header.cells[0].contains(char::is_alphabetic))
        && (data.is_empty() || data.iter().any(|row| row.filled() > 1))
        && is_table(rows)
}

fn is_table(rows: &[Row]) -> bool {
    rows[0].cells.len() > 1 && 2 * fitting(rows) >= rows.len() - 1
}

/// How many rows have the columns of the first.
fn fitting(rows: &[Row]) -> usize {
    let width = rows[0].filled_width();
    let fits = |row: &&Row| (row.filled_width()..=row.cells.len()).contains(&width);
    rows[1..].iter().filter(fits).count()
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The width without trailing separators.
    fn filled_width(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |index| index + 1)
    }

    /// Whether the first cell alone is filled.
    fn is_lone(&self) -> bool {
        self.filled_width() == 1
    }

    /// Whether every separator has a space behind it, as in `id, name, city`.
    fn is_padded(&self, separator: u8) -> bool {
        let mut rest = self
            .text
            .trim_end_matches([char::from(separator), ' '])
            .split(char::from(separator))
            .skip(1);
        self.filled() > 1 && separator != b' ' && rest.all(|cell| cell.starts_with(' '))
    }
}

/// Where the first row of `text` ends, and how many line ends are inside it.
fn row_end(text: &str, dialect: Dialect) -> (usize, u64) {
    /// A cell of a sampled row may have this many lines. Each is a new pass over the row.
    const MAX_BREAKS: u64 = 32;

    let first = line_end(text, 0);
    let mut end = first;
    for breaks in 0..=MAX_BREAKS {
        if dialect
            .cells(&text.as_bytes()[..end])
            .all(|cell| cell.is_ok())
        {
            return (end, breaks);
        }
        end = line_end(text, next_line(text, end));
    }
    (first, 0)
}

fn line_end(text: &str, from: usize) -> usize {
    memchr::memchr2(b'\r', b'\n', &text.as_bytes()[from..]).map_or(text.len(), |index| from + index)
}

fn next_line(text: &str, end: usize) -> usize {
    text.len()
        .min(end + 1 + usize::from(text[end..].starts_with("\r\n")))
}
