//! One column's values and levels for a batch of rows.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::Result;

use super::form::{Form, Value};
use super::pages::damaged;
use crate::codecs::Misfit;

pub struct Column {
    values: Box<dyn Values>,
    form: Form,
    levels: Levels,
    /// How many entries the batch has. A null or an empty list is one, with no value.
    entries: usize,
    /// The next entry, and the next value.
    entry: usize,
    value: usize,
}

/// Each is empty if the column has no such levels.
#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

trait Values {
    /// Gives the numbers of rows, values and entries.
    fn load(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize, usize)>;

    fn write(&self, index: usize, form: Form, out: &mut Vec<u8>) -> Option<Result<(), Misfit>>;
}

impl<T: DataType<T: Value>> Values for (ColumnReaderImpl<T>, Vec<T::T>) {
    fn load(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize, usize)> {
        let (reader, values) = self;
        let (definitions, repetitions) = (&mut levels.definitions, &mut levels.repetitions);
        values.clear();
        definitions.clear();
        repetitions.clear();
        reader.read_records(rows, Some(definitions), Some(repetitions), values)
    }

    fn write(&self, index: usize, form: Form, out: &mut Vec<u8>) -> Option<Result<(), Misfit>> {
        Some(Value::write(self.1.get(index)?, form, out))
    }
}

fn boxed<T: DataType<T: Value>>(reader: ColumnReaderImpl<T>) -> Box<dyn Values> {
    Box::new((reader, Vec::<T::T>::new()))
}

impl Column {
    pub fn new(reader: ColumnReader, form: Form) -> Column {
        let values = match reader {
            ColumnReader::BoolColumnReader(reader) => boxed(reader),
            ColumnReader::Int32ColumnReader(reader) => boxed(reader),
            ColumnReader::Int64ColumnReader(reader) => boxed(reader),
            ColumnReader::Int96ColumnReader(reader) => boxed(reader),
            ColumnReader::FloatColumnReader(reader) => boxed(reader),
            ColumnReader::DoubleColumnReader(reader) => boxed(reader),
            ColumnReader::ByteArrayColumnReader(reader) => boxed(reader),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => boxed(reader),
        };
        Column {
            values,
            form,
            levels: Levels::default(),
            entries: 0,
            entry: 0,
            value: 0,
        }
    }

    /// Reads the next batch.
    pub fn load(&mut self, rows: usize) -> Result<()> {
        let (found, _, entries) = self.values.load(rows, &mut self.levels)?;
        (self.entries, self.entry, self.value) = (entries, 0, 0);
        (found == rows).then_some(()).ok_or_else(uneven)
    }

    /// Fails unless the rows of the batch have taken all of it.
    pub fn check_used(&self) -> Result<()> {
        (self.entry == self.entries)
            .then_some(())
            .ok_or_else(uneven)
    }

    /// How many of the optional and repeated fields above the next entry are present.
    #[inline]
    pub fn definition(&self) -> i16 {
        *self.levels.definitions.get(self.entry).unwrap_or(&0)
    }

    /// Which of the lists above the next entry it adds to. With 0, it starts a row.
    #[inline]
    pub fn repetition(&self) -> i16 {
        *self.levels.repetitions.get(self.entry).unwrap_or(&0)
    }

    /// Passes over an entry that has no value.
    #[inline]
    pub fn skip(&mut self) {
        self.entry += 1;
    }

    /// The outer error is damage, and the inner one fails the row.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>) -> Result<Result<(), Misfit>> {
        let written = self.values.write(self.value, self.form, out);
        (self.entry, self.value) = (self.entry + 1, self.value + 1);
        written.ok_or_else(uneven)
    }
}

fn uneven() -> parquet::errors::ParquetError {
    damaged("its columns do not have the same rows")
}
