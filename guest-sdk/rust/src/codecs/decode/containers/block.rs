//! A block of an Avro file or a page of a Parquet file, which has to be in memory as a whole.

use std::io::{self, ErrorKind, Read};

use crate::Size;

/// Appends all that `text` gives, and says whether that was within `limit`.
pub fn expand(text: impl Read, limit: usize, block: &mut Vec<u8>) -> io::Result<bool> {
    match text.take(limit as u64 + 1).read_to_end(block) {
        Ok(length) => Ok(length <= limit),
        // All of the block is there, so the file is not merely cut short.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(io::Error::other(error)),
        Err(error) => Err(error),
    }
}

/// `what` is the format's word for a block.
pub fn too_large(what: &str, limit: usize) -> io::Error {
    let limit = Size(limit as u64);
    let message = format!("has a {what} of over {limit}; write it again with smaller {what}s");
    io::Error::new(ErrorKind::Unsupported, message)
}
