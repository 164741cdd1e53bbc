//! Compression, framing and formats, for any source or sink.

pub mod lines;
