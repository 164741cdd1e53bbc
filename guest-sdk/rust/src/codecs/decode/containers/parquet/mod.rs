//! A Parquet file, a few rows at a time, with one page of each column in memory.

mod column;
mod form;
mod node;
mod pages;
mod rows;

pub use rows::Rows;
