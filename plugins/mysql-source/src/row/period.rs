//! MariaDB's system-versioned tables. They keep a row's past as further rows, whose period has
//! ended, and log those like any other. The log does not mark such a table or its period's columns.

use penstock_sdk::cdc::Value;

use super::column::{Column, Kind};
use super::image::Image;

/// The end of a current row's period, before MariaDB 11.5 and since.
const FOREVER: [&[u8]; 2] = [
    br#""2038-01-19T03:14:07.999999Z""#,
    br#""2106-02-07T06:28:15.999999Z""#,
];

/// Each holds the index of a column.
pub enum Period {
    /// The settings name its end.
    Declared(usize),
    /// Its columns have the names that the server gives them.
    Named(usize),
    /// Any of these could be the end of one.
    Unknown(Vec<usize>),
}

impl Period {
    pub const NONE: Self = Self::Unknown(Vec::new());

    /// `declared` is from the setting `row_end`.
    pub fn find(columns: &[Column], key: &[usize], declared: Option<&str>) -> Self {
        let is_time = |index: &usize| matches!(columns[*index].kind, Kind::Timestamp(6));
        let times: Vec<_> = (0..columns.len()).filter(is_time).collect();
        let named = |name: &str| {
            (times.iter().copied()).find(|&index| columns[index].name.eq_ignore_ascii_case(name))
        };
        // The server makes the period a part of the primary key.
        let fits = times.len() >= 2 && (key.is_empty() || key.iter().any(is_time));
        let usual_end = named("row_start").and(named("row_end"));
        match (declared.and_then(named), usual_end) {
            (Some(end), _) => Self::Declared(end),
            _ if !fits || declared == Some("") => Self::NONE,
            (None, Some(end)) => Self::Named(end),
            (None, None) => Self::Unknown(times),
        }
    }

    pub fn end(&self) -> Option<usize> {
        match self {
            Self::Declared(end) | Self::Named(end) => Some(*end),
            Self::Unknown(_) => None,
        }
    }

    /// Whether the row is one of the past.
    pub fn has_ended(&self, row: &Image) -> bool {
        let end = self.end().map(|end| row.value(end));
        end.is_some_and(|end| !end.is_empty() && !FOREVER.contains(&end))
    }

    /// The column that leaves it in doubt whether the table is versioned, given a row that a
    /// statement of this second has touched.
    pub fn doubt(&self, row: &Image, is_inserted: bool, second: i64) -> Option<usize> {
        match self {
            Self::Declared(_) => None,
            // The server ends a period at its statement's time. This may be a copy of such a table.
            Self::Named(end) => {
                let is_at = |second| {
                    let mut text = Vec::new();
                    Value::Instant(second, 0).write(&mut text);
                    text.truncate(text.len() - br#"Z""#.len());
                    row.value(*end).starts_with(&text)
                };
                let is_odd =
                    is_inserted && self.has_ended(row) && !(second - 1..=second + 1).any(is_at);
                is_odd.then_some(*end)
            }
            Self::Unknown(ends) => {
                (ends.iter().copied()).find(|&end| FOREVER.contains(&row.value(end)))
            }
        }
    }
}
