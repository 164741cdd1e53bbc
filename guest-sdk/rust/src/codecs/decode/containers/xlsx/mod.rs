//! One sheet of a workbook, as CSV with a line for each of its rows, so that the header is found
//! and the rows are judged as in any other table.

mod grid;
mod workbook;

pub use workbook::Rows;
