//! What every compression and container has in common: it makes text of packed bytes.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::rc::Rc;

use super::input::Origin;
use crate::Size;

/// Unpacks one input, from its start to its end.
pub trait Codec {
    /// Replaces `text` with the next piece, which may be empty, and says whether more may follow.
    /// A piece takes little time, and is not much longer than `wanted`.
    fn next(&mut self, text: &mut Vec<u8>, wanted: usize) -> Result<bool, Flaw>;

    fn origin(&self) -> Origin {
        Origin::Text
    }

    /// At the end, a guess that the user should know of.
    fn warning(&self) -> Option<&str> {
        None
    }
}

/// Why a packed input is not read.
#[cfg_attr(not(feature = "containers"), allow(dead_code))]
pub enum Flaw {
    Cut,
    Damaged(String),
    /// It is sound, but past a limit or of a kind that cannot be read. The text follows its name.
    Refused(String),
    /// The same, where a setting has to settle it.
    Ambiguous(String),
}

impl Flaw {
    pub fn damaged(why: impl Display) -> Flaw {
        Flaw::Damaged(why.to_string())
    }
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Flaw {
        match error.kind() {
            ErrorKind::UnexpectedEof => Flaw::Cut,
            ErrorKind::Unsupported => Flaw::Refused(error.to_string()),
            _ => Flaw::damaged(error),
        }
    }
}

/// How far an input may expand, which stops a decompression bomb.
#[derive(Clone, Copy)]
pub struct Expansion {
    /// The setting `max_expansion`.
    pub ratio: u64,
    /// This much text is allowed from any input.
    pub allowance: u64,
}

impl Expansion {
    /// The allowance is 256 MiB with the usual chunk, which is unpacked in about a second.
    pub fn new(ratio: u64, chunk: u64) -> Expansion {
        let allowance = 1024 * chunk;
        Expansion { ratio, allowance }
    }

    /// The error follows the input's name.
    pub fn check(self, packed: u64, text: u64) -> Result<(), String> {
        if text <= self.allowance.max(packed.saturating_mul(self.ratio)) {
            return Ok(());
        }
        Err(format!(
            "expands to over {}, and over {} times its size; if it is no decompression bomb, raise `max_expansion`",
            Size(self.allowance),
            self.ratio
        ))
    }
}

type ReadAt = dyn Fn(u64, &mut [u8]) -> io::Result<()>;

/// The packed bytes, as libraries want them. Each clone has its own offset.
#[derive(Clone)]
pub struct Packed {
    read_at: Rc<ReadAt>,
    pub size: u64,
    pub offset: u64,
}

impl Packed {
    pub fn new(size: u64, read_at: impl Fn(u64, &mut [u8]) -> io::Result<()> + 'static) -> Packed {
        Packed {
            read_at: Rc::new(read_at),
            size,
            offset: 0,
        }
    }
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.size.saturating_sub(self.offset)).min(buffer.len() as u64);
        if count > 0 {
            (self.read_at)(self.offset, &mut buffer[..count as usize])?;
        }
        self.offset += count;
        Ok(count as usize)
    }
}

impl Seek for Packed {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.size.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        self.offset = offset.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}
