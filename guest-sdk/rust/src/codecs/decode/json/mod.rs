//! JSON that is not one value a line: arrays, and values that are pretty-printed or concatenated.

mod elements;
mod parser;
mod pointer;
mod recovery;
mod skim;

pub use elements::{Elements, Progress};
pub use pointer::Pointer;
