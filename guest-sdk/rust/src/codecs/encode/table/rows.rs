//! Values that have been parsed, and wait to be encoded.

use std::ops::Range;

/// A value and its column. Once cells are sorted by column, the number is instead which of the
/// parent column's values holds it.
pub type Cell = (u32, Value);

/// In one buffer for all columns, so that a destination with few rows takes little memory.
#[derive(Default)]
pub struct Rows {
    /// An object or an array follows what it holds. A null is left out, except in a list or a map.
    pub cells: Vec<Cell>,
    pub bytes: Vec<u8>,
    pub count: usize,
}

impl Rows {
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.cells.len() * size_of::<Cell>()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.cells.capacity() * size_of::<Cell>()
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> Value {
        self.put_with(|out| out.extend_from_slice(bytes))
    }

    #[inline]
    pub fn put_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Value {
        let start = self.bytes.len() as u64;
        write(&mut self.bytes);
        Value::new(Form::Bytes, start << 32 | self.bytes.len() as u64)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Null,
    /// Also a boolean, a decimal's digits, days or microseconds.
    Integer,
    Float,
    Nanoseconds,
    /// A span of [`Rows::bytes`].
    Bytes,
}

/// Packed, so that a cell has 16 bytes and not 24.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct Value {
    pub form: Form,
    bits: u64,
}

impl Value {
    pub const NULL: Self = Self::new(Form::Null, 0);
    /// An object or an array.
    pub const CONTAINER: Self = Self::new(Form::Integer, 0);

    #[inline]
    pub const fn new(form: Form, bits: u64) -> Self {
        Self { form, bits }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.form == Form::Null
    }

    #[inline]
    pub fn integer(self) -> i64 {
        self.bits.cast_signed()
    }

    #[inline]
    pub fn float(self) -> f64 {
        match self.form {
            Form::Float => f64::from_bits(self.bits),
            _ => self.integer() as f64,
        }
    }

    #[inline]
    pub fn span(self) -> Range<usize> {
        (self.bits >> 32) as usize..self.bits as u32 as usize
    }
}

impl From<i64> for Value {
    #[inline]
    fn from(integer: i64) -> Self {
        Self::new(Form::Integer, integer.cast_unsigned())
    }
}

impl From<f64> for Value {
    #[inline]
    fn from(float: f64) -> Self {
        Self::new(Form::Float, float.to_bits())
    }
}
