//! Writes a sheet's cells as lines of CSV, with text in quotes and backslash escapes.

use calamine::{DataRef, ExcelDateTime};

use crate::codecs::decode::codec::Flaw;
use crate::codecs::decode::csv::UNCALCULATED;
use crate::codecs::scalar::{self, Unit};

/// The size of a sheet in Excel.
const MOST_ROWS: u32 = 1 << 20;
const MOST_COLUMNS: u32 = 1 << 14;

/// The first rows show the margin and the width of the table, and which columns have times of day.
const SAMPLE_ROWS: usize = 64;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// The day after 9999-12-31, as Excel counts. It cannot show a later or a negative date.
const END_OF_DATES: f64 = 2_958_466.0;

/// Up to here a float holds every whole number.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

#[derive(Default)]
pub struct Grid<'a> {
    /// The rows that are not written yet, each with its index and its cells by column.
    rows: Vec<(u32, Vec<Cell<'a>>)>,
    /// How many lines are written.
    lines: u32,
    /// The empty columns to the left of the table. Absent until the first rows have been seen.
    margin: Option<usize>,
    /// For each column so far, whether a date in it has a time of day.
    has_times: Vec<bool>,
}

#[derive(Clone, PartialEq)]
enum Cell<'a> {
    Empty,
    Uncalculated,
    Value(DataRef<'a>),
}

impl<'a> Grid<'a> {
    /// Takes the next cell, and appends the rows that are complete.
    pub fn add(
        &mut self,
        (row, column): (u32, u32),
        value: DataRef<'a>,
        is_formula: bool,
        text: &mut Vec<u8>,
    ) -> Result<(), Flaw> {
        let cell = match value {
            DataRef::Empty if is_formula => Cell::Uncalculated,
            DataRef::Empty | DataRef::SharedString("") => return Ok(()),
            DataRef::String(string) if string.is_empty() => return Ok(()),
            value => Cell::Value(value),
        };
        let last = self.rows.last().map(|(index, _)| *index);
        if row >= MOST_ROWS || column >= MOST_COLUMNS || Some(row) < last {
            return Err(Flaw::damaged("a cell is out of order, or beyond the sheet"));
        }
        if Some(row) > last {
            if self.margin.is_some() || self.rows.len() == SAMPLE_ROWS {
                self.finish(text);
            }
            self.rows.push((row, Vec::new()));
        }
        let (column, last) = (column as usize, self.rows.len() - 1);
        (self.has_times).resize(self.has_times.len().max(column + 1), false);
        if let Cell::Value(DataRef::DateTime(moment)) = &cell {
            self.has_times[column] |= moment.as_f64() >= 1.0 && time_of_day(moment) != 0;
        }
        let cells = &mut self.rows[last].1;
        cells.resize(cells.len().max(column + 1), Cell::Empty);
        cells[column] = cell;
        Ok(())
    }

    /// Appends all the rows so far.
    pub fn finish(&mut self, text: &mut Vec<u8>) {
        let indent = |cells: &[Cell]| cells.iter().take_while(|it| **it == Cell::Empty).count();
        let least = || self.rows.iter().map(|(_, cells)| indent(cells)).min();
        let margin = self.margin.or_else(least).unwrap_or(0);
        self.margin = Some(margin);
        for (index, cells) in self.rows.drain(..) {
            text.resize(text.len() + (index - self.lines) as usize, b'\n');
            // A later cell in the margin comes last, where it fails its row for having no column.
            let strays = (0..margin.min(cells.len())).filter(|&it| cells[it] != Cell::Empty);
            for column in (margin..self.has_times.len()).chain(strays) {
                match cells.get(column) {
                    None | Some(Cell::Empty) => {}
                    Some(Cell::Uncalculated) => text.extend(UNCALCULATED),
                    Some(Cell::Value(value)) => write(value, self.has_times[column], text),
                }
                text.push(b',');
            }
            text.pop();
            text.push(b'\n');
            self.lines = index + 1;
        }
    }
}

fn write(value: &DataRef, has_time: bool, text: &mut Vec<u8>) {
    match value {
        DataRef::Empty => {}
        DataRef::Bool(flag) => text.extend(if *flag { &b"true"[..] } else { b"false" }),
        DataRef::Int(number) => scalar::write_integer(*number, text),
        DataRef::Float(number) => write_number(*number, text),
        DataRef::DateTime(moment) => write_moment(moment, has_time, text),
        DataRef::SharedString(string) => write_text(string, text),
        DataRef::String(string) | DataRef::DateTimeIso(string) | DataRef::DurationIso(string) => {
            write_text(string, text);
        }
        DataRef::Error(error) => write_text(&error.to_string(), text),
    }
}

fn write_number(number: f64, text: &mut Vec<u8>) {
    match number.fract() == 0.0 && number.abs() <= EXACT_INTEGERS {
        true => scalar::write_integer(number as i64, text),
        false => scalar::write_float(number, text),
    }
}

fn write_text(string: &str, text: &mut Vec<u8>) {
    text.push(b'"');
    for byte in string.bytes() {
        match byte {
            b'"' | b'\\' => text.extend([b'\\', byte]),
            b'\n' => text.extend(b"\\n"),
            b'\r' => text.extend(b"\\r"),
            0 => text.extend(b"\\0"),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}

fn millis(moment: &ExcelDateTime) -> i64 {
    (moment.as_f64() * MILLIS_PER_DAY as f64).round() as i64
}

fn time_of_day(moment: &ExcelDateTime) -> i64 {
    millis(moment) % MILLIS_PER_DAY
}

fn write_moment(moment: &ExcelDateTime, has_time: bool, text: &mut Vec<u8>) {
    if moment.is_duration() {
        return scalar::write_duration(0, 0, millis(moment).into(), Unit::Millis, text);
    }
    if !(0.0..END_OF_DATES).contains(&moment.as_f64()) {
        return write_number(moment.as_f64(), text);
    }
    if moment.as_f64() < 1.0 {
        return scalar::write_time(millis(moment), Unit::Millis, text);
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let mut iso = format!("{year:04}-{month:02}-{day:02}");
    if has_time {
        iso += &format!("T{hour:02}:{minute:02}:{second:02}");
    }
    if has_time && milli > 0 {
        iso += &format!(".{milli:03}");
    }
    write_text(&iso, text);
}
