//! The first rows of an input as they read with one separator, and which of them is the header.

use std::cmp::Reverse;

use super::cells::{BYTE_ORDER_MARK, Dialect, Padding};
use super::column_types::{self, Columns};
use super::options::Options;

/// Enough rows to get past a block of titles and to outvote a few broken rows.
const SAMPLE_ROWS: usize = 64;

/// A row that is not blank. A broken one has no cells.
pub struct Row<'a> {
    pub line: u64,
    pub text: &'a str,
    pub cells: Vec<String>,
}

/// The input as it reads with one separator.
pub struct Reading<'a> {
    pub separator: u8,
    pub rows: Vec<Row<'a>>,
    /// The index of the header in `rows`.
    pub header: usize,
}

pub fn cells(row: &str, dialect: Dialect) -> Option<Vec<String>> {
    dialect
        .cells(row.as_bytes())
        .map(|cell| String::from_utf8(cell.ok()?.bytes().collect()).ok())
        .collect()
}

impl<'a> Reading<'a> {
    pub fn new(text: &'a str, first_line: u64, separator: u8, options: &Options) -> Reading<'a> {
        let dialect = options.dialect(separator, Padding::Everywhere);
        let mut rows = Vec::new();
        let (mut rest, mut line) = (text, 1);
        while !rest.is_empty() && rows.len() < SAMPLE_ROWS {
            let (end, breaks) = match line < first_line {
                true => (line_end(rest, 0), 0),
                false => row_end(rest, dialect),
            };
            let text = rest[..end].trim_start_matches(BYTE_ORDER_MARK);
            if line >= first_line && !dialect.is_blank(text.as_bytes()) {
                let cells = cells(text, dialect).unwrap_or_default();
                rows.push(Row { line, text, cells });
            }
            rest = &rest[next_line(rest, end)..];
            line += breaks + 1;
        }
        let guess = || below_titles(&rows).or_else(|| below_wide_titles(&rows));
        let header = match options.header_line {
            None => guess().unwrap_or(0),
            Some(_) => 0,
        };
        Reading {
            separator,
            rows,
            header,
        }
    }

    /// Whether there are several columns, and at least half of the rows have them.
    pub fn is_table(&self) -> bool {
        is_table(&self.rows[self.header..])
    }

    /// Whether more rows could show that the first lines are titles.
    pub fn may_have_titles(&self) -> bool {
        let lone = self.rows.iter().take_while(|row| row.is_lone()).count();
        // A broken row may be the first line of one that is still being written.
        let broken = self.rows.iter().position(|row| row.cells.is_empty());
        let whole = broken.unwrap_or(self.rows.len());
        let are_lone = (1..whole).contains(&lone) && could_be_headed(&self.rows[lone..whole]);
        let are_wide = matches!(&self.rows[..], [above @ .., last] if last.could_be_below(above));
        self.rows.len() < SAMPLE_ROWS && (are_lone || are_wide)
    }

    pub fn data(&self) -> impl Iterator<Item = &Row<'a>> {
        data(&self.rows, self.header)
    }

    /// The greatest is the most likely.
    pub fn rank(&self) -> impl Ord + use<> {
        let rows = &self.rows[self.header..];
        let split = rows[0].cells.len() != 1 && rows[0].text.contains(char::from(self.separator));
        let (line, width) = (Reverse(rows[0].line), rows[0].cells.len());
        let fitting = fitting(rows) * usize::from(split);
        (self.is_table(), split, line, fitting, width)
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

/// The same for titles of several cells, such as `Report,March,,`. They look much like a header,
/// so the row below them has to be plainly one.
fn below_wide_titles(rows: &[Row]) -> Option<usize> {
    (1..rows.len()).find(|&index| {
        let header = &rows[index];
        let data = data(rows, index).map(|row| &row.cells[..]);
        header.could_be_below(&rows[..index])
            && is_table(&rows[index..])
            && Columns::new(data, header.filled_width()).named_by(&header.cells) > 0
    })
}

/// The rows below the header, other than repeats of it or of its titles.
fn data<'a, 'b>(rows: &'b [Row<'a>], header: usize) -> impl Iterator<Item = &'b Row<'a>> {
    let (head, below) = rows.split_at(header + 1);
    (below.iter()).filter(move |row| head.iter().all(|above| above.cells != row.cells))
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
    pub fn filled_width(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !cell.is_empty());
        last.map_or(0, |index| index + 1)
    }

    /// Whether this could be a header, and `above` its titles. A spreadsheet pads them to the
    /// table's width. Several that are not padded may be a narrower table of their own.
    fn could_be_below(&self, above: &[Row]) -> bool {
        let width = self.filled_width();
        let is_title = |row: &Row| {
            let is_padded = row.cells.len() >= width;
            (1..width).contains(&row.filled_width())
                && (is_padded || (above.len() == 1 && !row.is_lone()))
        };
        let names = self.cells.iter().filter(|cell| column_types::is_text(cell));
        !above.is_empty() && above.iter().all(is_title) && 2 * names.count() > width
    }

    /// Whether the first cell alone is filled.
    fn is_lone(&self) -> bool {
        self.filled_width() == 1
    }

    /// Whether every separator has a space behind it, as in `id, name, city`.
    pub fn is_padded(&self, separator: u8) -> bool {
        let separator = char::from(separator);
        let text = self.text.trim_end_matches([separator, ' ']);
        let mut rest = text.split(separator).skip(1);
        self.filled() > 1 && separator != ' ' && rest.all(|cell| cell.starts_with(' '))
    }
}

/// Where the first row of `text` ends, and how many line ends are inside it.
fn row_end(text: &str, dialect: Dialect) -> (usize, u64) {
    /// A cell of a sampled row may have this many lines. Each is a new pass over the row.
    const MAX_BREAKS: u64 = 32;

    let first = line_end(text, 0);
    let mut end = first;
    for breaks in 0..=MAX_BREAKS {
        let row = &text.as_bytes()[..end];
        if dialect.cells(row).all(|cell| cell.is_ok()) {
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
