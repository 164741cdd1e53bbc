//! Makes the bytes of one file, in any format.

use super::names::Name;
use super::settings::{Encoding, Format};
use super::store::Store;
use super::table::{Rows, Table};
use super::{csv, parquet};
use crate::{Error, Result};

/// Text is compressed and passed on in pieces of about this size, which is far more than the
/// compressors look back.
pub const PIECE_BYTES: usize = 1 << 20;

pub struct Encoder<S: Store> {
    name: Name,
    file: S::File,
    pub written: u64,
    /// The version of the table that the file is bound to, by its header or first row group.
    version: Option<u64>,
    parquet: Option<Box<parquet::Writer>>,
}

impl<S: Store> Encoder<S> {
    pub fn create(name: Name, store: &mut S) -> Result<Self> {
        Ok(Self {
            file: store.create(&name)?,
            name,
            written: 0,
            version: None,
            parquet: None,
        })
    }

    /// Whether the file can hold the table's rows.
    pub fn suits(&self, table: &Table) -> bool {
        self.version.is_none_or(|version| version == table.version)
    }

    /// Lines have no table.
    pub fn write(
        &mut self,
        rows: Rows,
        table: Option<&Table>,
        encoding: &Encoding,
        store: &mut S,
    ) -> Result<()> {
        let mut append = |bytes: &[u8]| {
            self.written += bytes.len() as u64;
            store.append(&mut self.file, bytes)
        };
        let Some(table) = table else {
            return append(&encoding.compression.compress(&rows.bytes));
        };
        let is_first = self.version.replace(table.version).is_none();
        if encoding.format == Format::Csv {
            let mut text = Vec::new();
            if is_first {
                csv::header(table, encoding.escape_formulas, &mut text);
            }
            let emit = |text: &[u8]| append(&encoding.compression.compress(text));
            return csv::rows(table, &rows, text, PIECE_BYTES, emit);
        }
        let writer = match &mut self.parquet {
            Some(writer) => writer,
            none => {
                let writer = parquet::Writer::new(table, encoding.compression);
                none.insert(writer.map_err(failed)?.into())
            }
        };
        append(&writer.write(table, rows).map_err(failed)?)
    }

    pub fn finish(mut self, store: &mut S) -> Result<(Name, S::Staged)> {
        if let Some(writer) = self.parquet {
            store.append(&mut self.file, &writer.finish().map_err(failed)?)?;
        }
        Ok((self.name, store.finish(self.file)?))
    }

    /// The memory that finishing would free.
    pub fn held(&self) -> usize {
        S::held(&self.file) + self.parquet.as_ref().map_or(0, |writer| writer.held())
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::fatal("encoding-failed", format!("cannot write Parquet: {error}"))
}
