//! CSV and its dialects: finds the separator and the header, and turns rows into JSON objects.
//!
//! Neither the `csv` crate nor `csv-core` is used: they accept any quoting without a word, so an
//! unclosed quote would silently swallow the rows behind it.

mod cells;
mod column_types;
mod header;
mod mend;
mod options;
mod repeated_header;
mod sample;
mod table;
mod totals;
mod typed;

pub use cells::{Dialect, Padding};
pub use header::{Head, can_separate, detect};
pub use mend::parse_mended;
pub use options::{Choice, Options};
pub use table::Table;
#[cfg(feature = "containers")]
pub use typed::UNCALCULATED;
