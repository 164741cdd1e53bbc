//! The tags and values that a message is a run of.

use crate::codecs::strict::Fit;
use crate::codecs::{Misfit, varint};
use crate::json::MAX_DEPTH;

pub(super) const VARINT: u8 = 0;
pub(super) const FIXED64: u8 = 1;
pub(super) const DELIMITED: u8 = 2;
pub(super) const GROUP: u8 = 3;
pub(super) const GROUP_END: u8 = 4;
pub(super) const FIXED32: u8 = 5;

/// A value as it lies on the wire. It borrows nothing, so that a list of them can be kept.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Value {
    pub wire: u8,
    /// The number, or the length of the content.
    pub bits: u64,
    /// Where the content starts in the whole input.
    pub start: usize,
}

impl Value {
    #[inline]
    pub fn content(self, input: &[u8]) -> &[u8] {
        &input[self.start..][..self.bits as usize]
    }
}

/// Reads the content of a [`Value`].
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
    end: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(input: &'a [u8], value: Value) -> Self {
        let rest = value.content(input);
        let end = value.start + rest.len();
        Self { rest, end }
    }

    /// The next field's number and value.
    #[inline]
    pub fn field(&mut self, depth: usize) -> Fit<(u64, Value)> {
        let tag = self.varint()?;
        let (number, wire) = (tag >> 3, tag as u8 & 7);
        match wire {
            _ if number == 0 => Err(Misfit::new("has a field with the number 0")),
            GROUP => Ok((number, self.group(number, depth)?)),
            _ => Ok((number, self.value(wire)?)),
        }
    }

    #[inline]
    pub fn value(&mut self, wire: u8) -> Fit<Value> {
        let (length, mut bits) = match wire {
            VARINT => (0, self.varint()?),
            FIXED64 => (8, 0),
            FIXED32 => (4, 0),
            GROUP_END => (0, 0),
            DELIMITED => self.varint().map(|length| (length, length))?,
            _ => return Err(Misfit::new(format!("has the unknown wire type {wire}"))),
        };
        let start = self.position();
        let taken = (self.rest).split_off(..length.try_into().unwrap_or(usize::MAX));
        let taken = taken.ok_or_else(|| Misfit::new("is cut off"))?;
        if matches!(wire, FIXED32 | FIXED64) {
            bits = taken.iter().rfold(0, |all, &it| all << 8 | u64::from(it));
        }
        Ok(Value { wire, bits, start })
    }

    fn group(&mut self, number: u64, depth: usize) -> Fit<Value> {
        check_depth(depth)?;
        let (wire, start) = (GROUP, self.position());
        loop {
            let bits = (self.position() - start) as u64;
            match self.field(depth + 1)? {
                (_, value) if value.wire != GROUP_END => {}
                (ended, _) if ended == number => return Ok(Value { wire, bits, start }),
                _ => return Err(Misfit::new("ends a group that it did not start")),
            }
        }
    }

    #[inline]
    fn varint(&mut self) -> Fit<u64> {
        varint::read(&mut self.rest).ok_or_else(|| Misfit::new("is cut off"))
    }

    fn position(&self) -> usize {
        self.end - self.rest.len()
    }
}

pub(super) fn check_depth(depth: usize) -> Fit {
    match depth < MAX_DEPTH {
        true => Ok(()),
        false => Err(Misfit::too_deep()),
    }
}

#[inline]
pub(super) fn write_tag(number: u32, wire: u8, out: &mut Vec<u8>) {
    varint::write(u64::from(number) << 3 | u64::from(wire), out);
}
