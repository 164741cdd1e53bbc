//! A row on its way to the server, and the errors that reject one.

use std::borrow::Cow;

use penstock_sdk::{Error, code};

/// The index of a column, and its value. `None` is NULL.
pub type Cell<'a> = (usize, Option<Cow<'a, str>>);

pub struct Row<'a> {
    /// Rises from row to row, and leads back to its record.
    pub index: usize,
    pub shape: Shape,
    /// One for each column of the shape. `None` is NULL.
    pub values: Vec<Option<Cow<'a, str>>>,
    /// It looks set to break a NOT NULL or a length, though only the server can say.
    pub is_suspect: bool,
    /// Its change event says that the source had no such row before, or that a snapshot found it.
    pub is_new: bool,
}

/// Rows of one shape share a statement.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    /// Its number among the tables of the transaction.
    pub table: usize,
    pub action: Action,
    /// Indexes into the table's columns.
    pub columns: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// With no key, it takes one row that has all the values, and fails if there is none.
    Delete,
    /// With a key, an upsert.
    Insert,
    /// An upsert that gives the columns which it lacks their defaults.
    Replace,
    /// Sets the first `sets` columns. The rest find the row, as in a delete.
    Update { sets: usize, must_find: bool },
}

impl<'a> Row<'a> {
    pub fn new(table: usize, index: usize, action: Action, cells: Vec<Cell<'a>>) -> Self {
        let (columns, values) = cells.into_iter().unzip();
        Self {
            index,
            shape: Shape {
                table,
                action,
                columns,
            },
            values,
            is_suspect: false,
            is_new: false,
        }
    }
}

/// A rejection of the sink's own, with the SQLSTATE that the server uses for such a fault.
pub fn invalid(sqlstate: &str, message: String) -> Error {
    Error::bad_record(code::INVALID_RECORD, message).with_detail("sqlstate", sqlstate)
}

pub fn malformed(message: String) -> Error {
    Error::bad_record(code::MALFORMED_RECORD, message).with_detail("sqlstate", "22032")
}
