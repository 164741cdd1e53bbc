//! Finds the separator and the header from the first rows of an input.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::cells::{Dialect, Padding};
use super::column_types::{self, Columns};
use super::options::Options;
use super::sample::{Reading, Row, cells};
use super::table::Table;
use super::totals::Totals;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Every row is compared with the titles, so only this many are kept.
const MOST_TITLES: usize = 16;

/// The first lines of an input.
pub struct Head<'a> {
    pub text: &'a str,
    /// No line will follow these.
    pub complete: bool,
    /// The separator that the file's extension stands for.
    pub usual_separator: Option<u8>,
    /// The last line that was read before, or 0.
    pub read: u64,
}

/// Gives `None` if more lines are needed. The error says what is ambiguous, and what settles it.
pub fn detect(head: &Head, options: &Options) -> Result<Option<Table>, String> {
    let declared = declared_separator(head.text);
    let first_line = match options.header_line {
        None | Some(0) => 1 + u64::from(declared.is_some()),
        Some(line) => line,
    };
    let given = options.separator.or(declared);
    let candidates = given.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let read = |&separator| Reading::new(head.text, first_line, separator, options);
    let mut readings: Vec<Reading> = candidates.iter().map(read).collect();
    readings.retain(|reading| !reading.rows.is_empty());
    let is_unusual = |reading: &Reading| Some(reading.separator) != head.usual_separator;
    readings.sort_by_key(|reading| (Reverse(reading.rank()), is_unusual(reading)));
    let Some(best) = readings.first() else {
        return Ok(None);
    };
    let (header, is_guessed) = (&best.rows[best.header], options.header_line.is_none());
    let may_be_title = || !best.is_table() && readings.iter().any(Reading::may_have_titles);
    // Only the next row can show whether this one is whole, and whether it is a header at all.
    let is_in_doubt = (header.cells.is_empty() || is_guessed) && best.rows.len() == 1;
    if !head.complete && (is_in_doubt || (is_guessed && may_be_title())) {
        return Ok(None);
    }
    if let Some(rival) = readings.get(1)
        && best.is_table()
        && rival.rank() == best.rank()
        && is_unusual(best)
    {
        let [one, other] =
            [best, rival].map(|reading| format!("{:?}", char::from(reading.separator).to_string()));
        return Err(format!(
            "line {} could be separated by {one} or by {other}; set separator = {one} or separator = {other}",
            header.line
        ));
    }

    let has_header = options.header_line != Some(0);
    let padding = match options.trim {
        Some(true) => Padding::Everywhere,
        Some(false) => Padding::Nowhere,
        None if has_header && header.is_padded(best.separator) => Padding::Everywhere,
        None => Padding::BeforeQuotes,
    };
    let dialect = options.dialect(best.separator, padding);
    // A file from which records have come goes on as it began.
    let is_new = head.read <= header.line;
    if is_new && is_guessed {
        check_header(best, head.read)?;
    }
    let names = match &options.columns {
        Some(columns) => columns.clone(),
        None => names(header, dialect, options)?,
    };
    let start = if has_header { header.line } else { first_line };
    let mut table = Table::new(dialect, start, &names, options);
    if is_new && table.doubts_quoting {
        check_quoting(best, &table)?;
    }
    let first_cell = best.data().next().and_then(|row| row.cells.first());
    table.totals = Totals {
        choice: options.totals,
        is_label_odd: first_cell.is_some_and(|cell| !column_types::is_text(cell)),
    };
    if has_header {
        let titles = titles(head.text, &table);
        table.set_header(header.text.as_bytes(), titles, options.repeats);
    }
    table.is_titled = best.header > 0;
    Ok(Some(table))
}

/// Fails if the row that is taken for the header is plainly data, or the next is plainly not.
fn check_header(reading: &Reading, read: u64) -> Result<(), String> {
    let header = &reading.rows[reading.header];
    let (line, width) = (header.line, header.filled_width());
    let rows = || reading.data().map(|row| &row.cells[..]);
    let below = |skipped| Columns::new(rows().skip(skipped), width);
    if width == 0 {
        return Ok(());
    }
    if below(0).include(&header.cells) {
        let seek = match read {
            0 => "",
            _ => ", and seek to earliest",
        };
        return Err(format!(
            "line {line} looks like data, not like column names; if there is no header, set header_line = 0 and name the columns with `columns`{seek}; if that line is the header, set header_line = {line}"
        ));
    }
    match reading.data().next() {
        Some(row) if below(1).exclude(&row.cells, &header.cells) => Err(format!(
            "line {next} looks like more names or units below those on line {line}; set `header_line` to {next}, with `columns` if it lacks the names, or to {line} to read it as a record",
            next = row.line
        )),
        _ => Ok(()),
    }
}

/// A row with a stray quote fails when its turn comes. But if quotes are text there, then a cell
/// such as `"Heroes"` would have lost its own by then.
fn check_quoting(reading: &Reading, table: &Table) -> Result<(), String> {
    let dialect = table.dialect;
    let is_stray = |row: &&Row| {
        let text = row.text.as_bytes();
        table.joins_rows(text).is_some()
            || (row.cells.is_empty() && table.check(text, dialect.without_quoting()).is_ok())
    };
    let has_needless_quotes = |row: &&Row| {
        let needs_them = |byte: &u8| b"\"\r\n".contains(byte) || *byte == dialect.separator;
        let mut cells = dialect.cells(row.text.as_bytes()).flatten();
        cells.any(|cell| cell.quoted && !cell.inside().iter().any(needs_them))
    };
    let rows = || reading.rows[reading.header..].iter();
    match (rows().find(is_stray), rows().find(has_needless_quotes)) {
        (Some(stray), Some(quoted)) => Err(format!(
            "line {} has a field in quotes, but the quote on line {} seems to be ordinary text; set quoting = false if all quotes are text, or else quoting = true",
            quoted.line, stray.line
        )),
        _ => Ok(()),
    }
}

/// The lines above the header that are no full rows.
fn titles(text: &str, table: &Table) -> Vec<String> {
    let is_title = |line: &&str| {
        let cells = table.dialect.cells(line.as_bytes()).flatten();
        let filled = cells.filter(|cell| !cell.is_blank()).count();
        (1..table.width()).contains(&filled) || declared_separator(line).is_some()
    };
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let above = lines.take(table.first_line as usize - 1).filter(is_title);
    above.take(MOST_TITLES).map(str::to_owned).collect()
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

fn names(header: &Row, dialect: Dialect, options: &Options) -> Result<Vec<String>, String> {
    let line = header.line;
    let Some(mut names) = cells(header.text, dialect) else {
        return Err(format!(
            "the header on line {line} has a stray or unclosed quote; mend it, name the columns with `columns`, or set quoting = false if quotes are ordinary text"
        ));
    };
    if options.trim != Some(false) {
        names = names.iter().map(|name| name.trim().to_owned()).collect();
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
        if let Some(earlier) = seen.insert(name, column)
            && !(options.is_typed && name.is_empty())
        {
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
