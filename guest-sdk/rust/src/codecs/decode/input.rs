//! Bytes that can be read at any offset.

use std::rc::Rc;

use super::checksum::{self, Span, align};
use crate::Error;
use crate::schema::Schema;

/// Bytes that can be read at any offset, such as a file or an object in a store.
pub trait Input {
    /// Read at a time: few calls to the host, and still within the processor's cache.
    const CHUNK: u64 = 256 << 10;

    /// How much before a position stays in memory, and makes up its [`guard`](Input::guard). It
    /// spans many log lines, and takes one read.
    const LOOKBACK: u64 = 4 << 10;

    /// What a user is told to do about an input that is not text.
    const HOW_TO_SKIP: &str = "leave it out";

    /// What messages call it.
    fn name(&self) -> &str;

    /// How many bytes can be read now.
    fn size(&self) -> u64;

    /// Whether more can follow those.
    fn extent(&self) -> Extent;

    /// What the bytes were made of.
    fn origin(&self) -> Origin {
        Origin::Text
    }

    /// Says whether a read at `offset` would be quick. If not, it does a little of the work that
    /// lies before that, so that a long way can be spread over turns.
    fn approach(&self, offset: u64) -> ReadResult<bool> {
        let _ = offset;
        Ok(true)
    }

    /// Fills `buffer` from `offset`. No byte beyond [`size`](Input::size) is asked for.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> ReadResult<()>;

    /// Called after each chunk that starts at `offset`, and before any row of it is delivered, with
    /// the guard of `offset` as it was read. An input that can be rewritten checks here that it
    /// was not. With no guard to go by, any change counts.
    fn check_unchanged(&mut self, offset: u64, guard: Option<u64>) -> ReadResult<()> {
        let _ = (offset, guard);
        Ok(())
    }

    /// The bytes from `start` to `end`.
    fn read(&self, start: u64, end: u64) -> ReadResult<Vec<u8>> {
        let mut bytes = vec![0; (end - start) as usize];
        self.read_at(start, &mut bytes)?;
        Ok(bytes)
    }

    /// What the bytes from `start` to `end`, which are read at once, add to
    /// [`Id::checksum`](super::Id::checksum) by wrapping addition.
    fn checksum(&self, start: u64, end: u64) -> ReadResult<u64> {
        let offset = align(start);
        let bytes = &self.read(offset, end)?;
        Ok(checksum::between(Span { offset, bytes }, start, end))
    }

    /// A digest of the bytes just before `end`. It tells an input that grew from one that was
    /// truncated and has grown past `end` again, without reading all of it.
    fn guard(&self, end: u64) -> ReadResult<u64> {
        self.checksum(align(end.saturating_sub(Self::LOOKBACK)), end)
    }
}

/// What an input's bytes were made of.
#[derive(Clone, Debug)]
pub enum Origin {
    /// They are as they were written, but for compression.
    Text,
    /// A sheet of a workbook.
    Sheet,
    /// The rows of a Parquet or Avro file, with their types if they are objects.
    Rows(Option<Rc<Schema>>),
}

/// Whether more can follow the bytes at hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// Nothing follows, so a last row needs no line end.
    Whole,
    /// More is there, and has yet to be fetched.
    #[default]
    Part,
    /// This is all so far, but more may be written.
    Growing,
}

/// The result of reading an input.
pub type ReadResult<T> = Result<T, ReadError>;

/// What can go wrong with an input as a whole.
#[derive(Clone, Debug)]
pub enum ReadError {
    /// It no longer has the bytes that were read from it.
    Changed,
    /// A packed input or JSON ends too soon, which is a failure once nobody is writing it any more.
    Unfinished(Error),
    /// It cannot be read, or is refused.
    Failed(Error),
}

impl From<Error> for ReadError {
    fn from(error: Error) -> ReadError {
        ReadError::Failed(error)
    }
}
