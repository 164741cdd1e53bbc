//! Goes through the row groups.

use std::io;
use std::rc::Rc;

use parquet::basic::Compression;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::column::Column;
use super::form::Form;
use super::node::Node;
use super::pages::{self, Pages};
use crate::codecs::decode::codec::{Codec, Flaw, Packed};
use crate::codecs::decode::input::Origin;
use crate::codecs::decode::rejected;
use crate::schema::{Schema, Type};

/// A file ends with the length of its footer, and its signature again.
const TRAILER_BYTES: usize = 8;

/// A batch has about this many bytes, since it keeps its pages in memory.
const BATCH_BYTES: u64 = 1 << 20;
const MOST_BATCH_ROWS: u64 = 1024;

pub struct Rows {
    file: Packed,
    metadata: ParquetMetaData,
    root: Node,
    forms: Vec<Form>,
    schema: Option<Rc<Schema>>,
    /// The index of the next row group.
    group: usize,
    columns: Vec<Column>,
    batch_rows: u64,
    /// The rows of this group that are yet to be loaded, and those of the batch yet to be written.
    unloaded: u64,
    loaded: u64,
}

impl Rows {
    pub fn new(file: Packed) -> Result<Rows, Flaw> {
        let end = (file.size.checked_sub(TRAILER_BYTES as u64)).ok_or(Flaw::Cut)?;
        let [a, b, c, d, b'P', b'A', b'R', b'1'] = pages::read(&file, end, TRAILER_BYTES)?[..]
        else {
            return Err(Flaw::Cut);
        };
        let length = u32::from_le_bytes([a, b, c, d]);
        let footer = pages::read(&file, end.wrapping_sub(length.into()), length as usize)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
        let mut forms = Vec::new();
        let (root, kind) = Node::root(metadata.file_metadata().schema(), &mut forms)?;
        let rows = (metadata.row_groups().iter())
            .try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
        if rows != Some(metadata.file_metadata().num_rows()) {
            return Err(Flaw::damaged("its row groups do not have all its rows"));
        }
        Ok(Rows {
            file,
            metadata,
            root,
            forms,
            schema: match kind {
                Type::Struct(fields) => Some(Rc::new(Schema::new(fields))),
                _ => None,
            },
            group: 0,
            columns: Vec::new(),
            batch_rows: 0,
            unloaded: 0,
            loaded: 0,
        })
    }

    fn open_group(&mut self) -> Result<(), Flaw> {
        let group = self.metadata.row_group(self.group);
        self.group += 1;
        self.columns.clear();
        self.unloaded = u64::try_from(group.num_rows()).map_err(Flaw::damaged)?;
        let row_bytes = group.total_byte_size().unsigned_abs() / self.unloaded.max(1);
        self.batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MOST_BATCH_ROWS);
        if group.num_columns() != self.forms.len() {
            return Err(Flaw::damaged("a row group does not have all the columns"));
        }
        for (column, &form) in group.columns().iter().zip(&self.forms) {
            if column.file_path().is_some_and(|path| !path.is_empty()) {
                let why = "only sums up other Parquet files; narrow the path to leave it out";
                return Err(Flaw::Refused(why.into()));
            }
            if column.compression() == Compression::LZO {
                let why = "is compressed with LZO; write it again with Snappy or zstd";
                return Err(Flaw::Refused(why.into()));
            }
            let pages = Pages::new(&self.file, column, self.unloaded as usize)?;
            let reader = get_column_reader(column.column_descr_ptr(), Box::new(pages));
            self.columns.push(Column::new(reader, form));
        }
        Ok(())
    }

    fn write_row(&mut self, text: &mut Vec<u8>) -> Result<(), Flaw> {
        let start = text.len();
        if let Err(misfit) = self.root.write(&mut self.columns, text)? {
            let row = text.split_off(start);
            rejected::write(&row, &misfit.to_string(), text);
        }
        text.push(b'\n');
        self.loaded -= 1;
        if self.loaded == 0 {
            self.columns.iter().try_for_each(Column::check_used)?;
        }
        Ok(())
    }
}

impl Codec for Rows {
    fn next(&mut self, text: &mut Vec<u8>, wanted: usize) -> Result<bool, Flaw> {
        text.clear();
        while text.len() < wanted {
            if self.loaded > 0 {
                self.write_row(text)?;
            } else if self.unloaded > 0 {
                self.loaded = self.unloaded.min(self.batch_rows);
                self.unloaded -= self.loaded;
                let rows = self.loaded as usize;
                self.columns.iter_mut().try_for_each(|it| it.load(rows))?;
            } else if self.group < self.metadata.num_row_groups() {
                self.open_group()?;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn origin(&self) -> Origin {
        Origin::Rows(self.schema.clone())
    }
}

impl From<ParquetError> for Flaw {
    fn from(error: ParquetError) -> Flaw {
        match error {
            ParquetError::External(inner) => match inner.downcast::<io::Error>() {
                Ok(error) if error.kind() == io::ErrorKind::Unsupported => (*error).into(),
                Ok(error) => Flaw::damaged(error),
                Err(other) => Flaw::damaged(other),
            },
            ParquetError::General(why) => Flaw::Damaged(why),
            other => Flaw::damaged(other),
        }
    }
}
