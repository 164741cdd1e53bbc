//! JSON objects as the rows of a table, whose columns are given or inferred.
//!
//! One pass over a record checks it against the columns, adds or widens those that it needs, and
//! leaves its values in [`Rows`]. Columns only ever widen, so rows fit any later version.

mod columns;
mod number;
mod rows;
mod scalar;
mod shape;
mod shred;

pub use self::columns::{ROOT, Table};
pub use self::rows::{Cell, Form, Rows, Value};
pub use self::shape::{Clock, Kind, MAX_INT64_PRECISION};
