//! Reads the protocol's integers and strings, with an error where the bytes run out.

use std::io::{self, ErrorKind};

use mysql_common::io::ParseBuf;

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> io::Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn little_endian(&mut self, size: usize) -> io::Result<u64> {
        Ok(number(self.take(size)?.iter().rev()))
    }

    pub fn big_endian(&mut self, size: usize) -> io::Result<u64> {
        Ok(number(self.take(size)?.iter()))
    }

    /// What the protocol calls a length-encoded integer.
    pub fn packed(&mut self) -> io::Result<usize> {
        let mut buffer = ParseBuf(self.0);
        let value = buffer.checked_eat_lenenc_int().ok_or_else(too_short)?;
        self.0 = buffer.0;
        usize::try_from(value).map_err(|_| too_short())
    }

    /// Bytes behind their length, which takes `size` bytes.
    pub fn counted(&mut self, size: usize) -> io::Result<&'a [u8]> {
        let count = self.little_endian(size)?;
        self.take(usize::try_from(count).map_err(|_| too_short())?)
    }

    /// Bytes behind their length, which is packed.
    pub fn string(&mut self) -> io::Result<&'a [u8]> {
        let count = self.packed()?;
        self.take(count)
    }

    /// Reads items until the bytes end.
    pub fn list<T>(mut self, item: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| item(&mut self))).collect()
    }
}

fn number<'a>(bytes: impl Iterator<Item = &'a u8>) -> u64 {
    bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn too_short() -> io::Error {
    invalid("it ends too soon")
}

pub fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}

pub fn ensure(holds: bool, otherwise: &str) -> io::Result<()> {
    holds.then_some(()).ok_or_else(|| invalid(otherwise))
}

pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}
