//! Compression, framing and formats, for any source or sink.
//!
//! | Module | Cargo feature | For |
//! |---|---|---|
//! | [`lines`] | `codecs` | a sink that writes records as lines |
//! | `decode` | `decode` | a source that reads lines or CSV rows from bytes, plain or compressed |

#[cfg(feature = "decode")]
pub mod decode;
pub mod lines;
