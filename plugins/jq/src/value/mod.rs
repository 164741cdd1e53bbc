//! The values that a program works on. Those from a record stay spans of its text until they are
//! changed, so they cost little to read and are written back as they came.

mod document;
mod error;
mod index;
mod jaq;
mod map;
mod number;
mod operators;
mod val;
mod write;

pub use document::Document;
pub use error::{Error, Outcome, describe, expected, fail, take_culprits};
pub use index::{get, update};
pub use map::Key;
pub use number::Number;
pub use operators::{add, split};
pub use val::{Kind, Object, Val};
pub use write::{Unwritable, to_json, write_json};
