//! Writes a table's rows as Parquet, a row group at a time.

use std::rc::Rc;
use std::sync::Arc;

use parquet::basic::{
    self, GzipLevel, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel,
};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{Type, TypePtr};

use super::compression::{Compression, GZIP_LEVEL};
use super::table::{Cell, Clock, Form, Kind, MAX_INT64_PRECISION, ROOT, Rows, Table, Value};

/// A column whose dictionary outgrows this goes on without one, so unique values are soon no
/// longer hashed.
const DICTIONARY_BYTES: usize = 64 << 10;

/// About what the writer keeps for each column of each row group, until the footer.
const CHUNK_METADATA_BYTES: usize = 768;

/// About what it keeps in any case, most of it a buffer.
const WRITER_BYTES: usize = 10 << 10;

pub struct Writer(SerializedFileWriter<Vec<u8>>);

impl Writer {
    pub fn new(table: &Table, compression: Compression) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(match compression {
                Compression::None => basic::Compression::UNCOMPRESSED,
                Compression::Gzip => basic::Compression::GZIP(GzipLevel::try_new(GZIP_LEVEL)?),
                Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
                Compression::Snappy => basic::Compression::SNAPPY,
            })
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            // Row groups are small enough to be skipped whole, with no index of their pages.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let schema = Type::group_type_builder("schema").with_fields(fields(table, ROOT)?);
        let (schema, properties) = (schema.build()?.into(), properties.build().into());
        SerializedFileWriter::new(Vec::new(), schema, properties).map(Self)
    }

    /// The table must be as it was for `new`. Gives the bytes to add to the file.
    pub fn write(&mut self, table: &Table, rows: Rows) -> Result<Vec<u8>> {
        let levels = Levels {
            definition: vec![0; rows.count],
            ..Levels::default()
        };
        let mut group = Group {
            table,
            cells: table.by_column(rows.cells),
            bytes: rows.bytes.into(),
            writer: self.0.next_row_group()?,
        };
        group.write(ROOT, &levels)?;
        { group }.writer.close()?;
        self.0.flush()?;
        Ok(std::mem::take(self.0.inner_mut()))
    }

    /// Gives the footer.
    pub fn finish(self) -> Result<Vec<u8>> {
        self.0.into_inner()
    }

    pub fn held(&self) -> usize {
        let chunks = self.0.schema_descr().num_columns() * (self.0.flushed_row_groups().len() + 1);
        WRITER_BYTES + chunks * CHUNK_METADATA_BYTES
    }
}

fn fields(table: &Table, parent: usize) -> Result<Vec<TypePtr>> {
    let children = table.columns[parent].children.iter();
    children.map(|&id| field(table, id).map(Arc::new)).collect()
}

/// All fields may be null, so that a file with a gap can be read with one without.
fn field(table: &Table, id: usize) -> Result<Type> {
    let column = &table.columns[id];
    let group = |name, repetition| Type::group_type_builder(name).with_repetition(repetition);
    let repeated = |logical, name| {
        let entries = group(name, Repetition::REPEATED).with_fields(fields(table, id)?);
        let outer = group(&column.name, Repetition::OPTIONAL).with_logical_type(Some(logical));
        outer.with_fields(vec![entries.build()?.into()]).build()
    };
    let (physical, logical) = match column.shape.kind {
        Kind::List => return repeated(LogicalType::List, "list"),
        Kind::Map => return repeated(LogicalType::Map, "key_value"),
        Kind::Struct if !column.children.is_empty() => {
            let group = group(&column.name, Repetition::OPTIONAL);
            return group.with_fields(fields(table, id)?).build();
        }
        // Parquet has no group without fields.
        Kind::Struct | Kind::Json => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        Kind::Unknown => (Physical::INT32, Some(LogicalType::Unknown)),
        Kind::Boolean => (Physical::BOOLEAN, None),
        Kind::Int16 => (Physical::INT32, Some(LogicalType::integer(16, true))),
        Kind::Int32 => (Physical::INT32, None),
        Kind::Int64 => (Physical::INT64, None),
        Kind::Uint64 => (Physical::INT64, Some(LogicalType::integer(64, false))),
        Kind::Float32 => (Physical::FLOAT, None),
        Kind::Float64 => (Physical::DOUBLE, None),
        Kind::Text | Kind::Key | Kind::Numeric | Kind::Cell { .. } => {
            (Physical::BYTE_ARRAY, Some(LogicalType::String))
        }
        Kind::Bytes => (Physical::BYTE_ARRAY, None),
        Kind::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        Kind::Date => (Physical::INT32, Some(LogicalType::Date)),
        Kind::Time { clock, nanos } => {
            let unit = if nanos {
                TimeUnit::NANOS
            } else {
                TimeUnit::MICROS
            };
            let logical = match clock {
                Clock::OfDay => LogicalType::time(false, unit),
                _ => LogicalType::timestamp(clock == Clock::Utc, unit),
            };
            (Physical::INT64, Some(logical))
        }
        Kind::Decimal { precision, scale } => {
            let physical = match precision {
                ..=MAX_INT64_PRECISION => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            let logical = LogicalType::decimal(scale.into(), precision.into());
            (physical, Some(logical))
        }
    };
    let mut leaf = Type::primitive_type_builder(&column.name, physical).with_logical_type(logical);
    if physical == Physical::FIXED_LEN_BYTE_ARRAY {
        leaf = leaf.with_length(16);
    }
    match column.shape.kind {
        Kind::Key => leaf.with_repetition(Repetition::REQUIRED),
        Kind::Decimal { precision, scale } => {
            (leaf.with_precision(precision.into())).with_scale(scale.into())
        }
        _ => leaf,
    }
    .build()
}

/// Where a column's values are among the rows. Each entry at `max_definition` has a value.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    /// Empty outside lists and maps.
    repetition: Rc<Vec<i16>>,
    max_definition: i16,
    max_repetition: i16,
}

impl Levels {
    /// Each entry's definition level, and those of the child's cells that belong to its value.
    fn owners<'a>(&'a self, mut cells: &'a [Cell]) -> impl Iterator<Item = (i16, &'a [Cell])> {
        let mut owner = 0;
        self.definition.iter().map(move |&level| {
            if level < self.max_definition {
                return (level, &[][..]);
            }
            let own;
            (own, cells) = cells.split_at(cells.iter().take_while(|it| it.0 == owner).count());
            owner += 1;
            (level, own)
        })
    }

    fn of_member(&self, cells: &[Cell]) -> Self {
        let definition = match cells.len() == self.definition.len() {
            true => vec![self.max_definition + 1; cells.len()],
            false => (self
                .owners(cells)
                .map(|(level, own)| level + own.len() as i16))
            .collect(),
        };
        Self {
            definition,
            repetition: self.repetition.clone(),
            max_definition: self.max_definition + 1,
            max_repetition: self.max_repetition,
        }
    }

    fn of_elements(&self, cells: &[Cell], is_nullable: bool) -> Self {
        let max_definition = self.max_definition + 1 + i16::from(is_nullable);
        let max_repetition = self.max_repetition + 1;
        let (mut definition, mut repetition) = (Vec::new(), Vec::new());
        for (entry, (level, own)) in self.owners(cells).enumerate() {
            repetition.push(self.repetition.get(entry).copied().unwrap_or(0));
            definition.extend(own.is_empty().then_some(level));
            definition.extend((own.iter()).map(|it| max_definition - i16::from(it.1.is_null())));
            repetition.resize(definition.len(), max_repetition);
        }
        Self {
            definition,
            repetition: repetition.into(),
            max_definition,
            max_repetition,
        }
    }

    fn write<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<'_, T>,
        cells: &[Cell],
        convert: impl Fn(Value) -> T::T,
    ) -> Result<usize> {
        let mut values = Vec::with_capacity(cells.len());
        values.extend((cells.iter().filter(|it| !it.1.is_null())).map(|it| convert(it.1)));
        let repetition = (self.max_repetition > 0).then_some(&self.repetition[..]);
        writer.write_batch(&values, Some(&self.definition), repetition)
    }
}

struct Group<'a> {
    table: &'a Table,
    cells: Vec<Vec<Cell>>,
    bytes: ByteArray,
    writer: SerializedRowGroupWriter<'a, Vec<u8>>,
}

impl Group<'_> {
    /// Levels are made on the way down, so only those of one path are in memory.
    fn write(&mut self, id: usize, levels: &Levels) -> Result<()> {
        let (columns, cells) = (&self.table.columns, std::mem::take(&mut self.cells[id]));
        let kind = columns[id].shape.kind;
        if columns[id].children.is_empty() {
            return self.write_leaf(kind, &cells, levels);
        }
        for &child in &columns[id].children {
            let levels = match kind {
                Kind::Struct => levels.of_member(&self.cells[child]),
                _ => levels.of_elements(&self.cells[child], columns[child].shape.kind != Kind::Key),
            };
            self.write(child, &levels)?;
        }
        Ok(())
    }

    fn write_leaf(&mut self, kind: Kind, cells: &[Cell], levels: &Levels) -> Result<()> {
        let mut column = (self.writer.next_column()?).expect("the schema has each leaf");
        let (bytes, in_nanos) = (&self.bytes, matches!(kind, Kind::Time { nanos: true, .. }));
        // A value from before its column was widened is still in the narrower form.
        match column.untyped() {
            ColumnWriter::BoolColumnWriter(it) => levels.write(it, cells, |it| it.integer() != 0),
            ColumnWriter::Int32ColumnWriter(it) => {
                levels.write(it, cells, |it| it.integer() as i32)
            }
            ColumnWriter::Int64ColumnWriter(it) => levels.write(it, cells, |it| match it.form {
                Form::Integer if in_nanos => it.integer() * 1000,
                _ => it.integer(),
            }),
            ColumnWriter::FloatColumnWriter(it) => levels.write(it, cells, |it| it.float() as f32),
            ColumnWriter::DoubleColumnWriter(it) => levels.write(it, cells, Value::float),
            ColumnWriter::ByteArrayColumnWriter(it) => levels.write(it, cells, |it| match kind {
                Kind::Struct => "{}".into(),
                _ => bytes.slice(it.span().start, it.span().len()),
            }),
            // These are copies, since a slice in the statistics would keep all the bytes alive.
            ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                levels.write(it, cells, |it| match it.form {
                    Form::Bytes => bytes.data()[it.span()].to_vec().into(),
                    _ => i128::from(it.integer()).to_be_bytes().to_vec().into(),
                })
            }
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no column has this type"),
        }?;
        column.close()
    }
}
