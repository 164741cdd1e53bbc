//! From a program's text to something that runs.
//!
//! jaq parses and runs it. In between, the tree is rewritten: `dialect` makes it mean what it does
//! in jq, `direct` takes over the parts that give at most one value, and `trace` makes a second
//! version that knows where it fails.

mod dialect;
mod direct;
mod natives;
mod parse;
mod program;
mod trace;
mod tree;

pub use program::{Failure, Program};
