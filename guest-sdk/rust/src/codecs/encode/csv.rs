//! Writes a table's rows as CSV.

use super::cell;
use super::table::{ROOT, Rows, Table};
use crate::Result;

pub fn header(table: &Table, escape_formulas: bool, out: &mut Vec<u8>) {
    for &column in &table.columns[ROOT].children {
        cell::write(table.columns[column].name.as_bytes(), escape_formulas, out);
        out.push(b',');
    }
    out.pop();
    out.push(b'\n');
}

/// Adds the rows to `out`, which goes to `emit` whenever it has `piece` bytes, and at the end.
pub fn rows(
    table: &Table,
    rows: &Rows,
    mut out: Vec<u8>,
    piece: usize,
    mut emit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut row = vec![&[][..]; table.columns.len()];
    for &(column, value) in &rows.cells {
        if column as usize != ROOT {
            row[column as usize] = &rows.bytes[value.span()];
            continue;
        }
        if out.len() >= piece {
            emit(&out)?;
            out.clear();
        }
        // Readers pass over an empty line, which would lose the row.
        if let [_, only @ []] = &mut row[..] {
            *only = b"\"\"";
        }
        for &column in &table.columns[ROOT].children {
            out.extend_from_slice(std::mem::take(&mut row[column]));
            out.push(b',');
        }
        out.pop();
        out.push(b'\n');
    }
    emit(&out)
}
