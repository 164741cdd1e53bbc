//! The rows of a workbook, whose cells have types. Text is in quotes, and all else is JSON already.

use super::cells::{Cell, push_escaped};
use crate::json::write_string;

/// Stands for a formula whose result was not saved. To the search for totals it is a figure.
pub const UNCALCULATED: &[u8] = b"=0";

/// The columns of a sheet.
pub struct Typed(Vec<Column>);

struct Column {
    /// `"name":`
    label: Vec<u8>,
    /// A column with no name is usually a margin, so it shows only where it has a value.
    is_named: bool,
}

impl Typed {
    pub fn new(names: &[String]) -> Typed {
        let column = |(name, number): (&String, usize)| {
            let (mut label, is_named) = (Vec::new(), !name.is_empty());
            match is_named {
                true => write_string(name, &mut label),
                false => write_string(&format!("column_{number}"), &mut label),
            }
            label.push(b':');
            Column { label, is_named }
        };
        Typed(names.iter().zip(1..).map(column).collect())
    }

    /// Appends a row as an object.
    pub fn write<'a>(
        &self,
        cells: impl Iterator<Item = Cell<'a>>,
        nulls: &[String],
        json: &mut Vec<u8>,
    ) {
        json.push(b'{');
        for (column, cell) in self.0.iter().zip(cells) {
            let is_marker = |marker: &String| marker.as_bytes() == cell.inside();
            let is_null = cell.written.is_empty() || nulls.iter().any(is_marker);
            if is_null && !column.is_named {
                continue;
            }
            json.extend(&column.label);
            if is_null {
                json.extend(b"null");
            } else if cell.quoted {
                json.push(b'"');
                cell.bytes().for_each(|byte| push_escaped(json, byte));
                json.push(b'"');
            } else {
                json.extend(cell.written);
            }
            json.push(b',');
        }
        json.pop_if(|last| *last == b',');
        json.push(b'}');
    }
}
