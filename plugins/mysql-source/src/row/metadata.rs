//! The part of a table map that describes columns.

use std::collections::HashMap;
use std::io;

use mysql_common::binlog::consts::OptionalMetadataFieldType as Field;
use mysql_common::constants::ColumnType;

use super::column::{Column, Form, Kind};
use crate::charset::Charset;
use crate::cursor::{Cursor, bit, ensure, invalid};
use crate::schema::{self, DataType, charset_name};
use crate::server::ServerInfo;

// MariaDB's own types of column.
const COMPRESSED_BLOB: u8 = 140;
const COMPRESSED_VARCHAR: u8 = 141;

/// MariaDB adds such a column for each `UNIQUE` key that is too long for an index.
const HASH_PREFIX: &str = "DB_ROW_HASH_";

/// MySQL 8.0.20 logs no sign for a `YEAR`, and this version does. In between it is not known
/// which sign belongs to which of the columns behind one.
const SIGNS_YEARS: (u8, u8, u8) = (8, 0, 29);

/// The columns, and the indexes of those in the primary key. `version` wrote the map.
pub fn columns_and_key(
    mut body: Cursor<'_>,
    server: &ServerInfo,
    version: (u8, u8, u8),
) -> io::Result<(Vec<Column>, Vec<usize>)> {
    let (types, sizes) = (body.string()?, body.string()?);
    let nullable = body.take(types.len().div_ceil(8))?;
    let fields = body.list(|body| Ok((body.byte()?, body.string()?)))?;
    let fields = Fields(fields.into_iter().collect());

    let names = fields.get(Field::COLUMN_NAME);
    let names = names.list(|names| text(names.string()?))?;
    let why = "the log does not name its columns, as `binlog_row_metadata` was not FULL when it \
               was written; seek past that part of the log";
    ensure(names.len() == types.len(), why)?;
    let mut describer = Describer {
        server,
        declared: schema::Column::default(),
        charset: Charset::default(),
        sizes: Cursor(sizes),
        signs: fields.get(Field::SIGNEDNESS).0,
        numbers: 0,
        is_early: version < SIGNS_YEARS,
        has_lost_count: false,
        collations: fields.collations(Field::DEFAULT_CHARSET, Field::COLUMN_CHARSET)?,
        label_collations: fields.collations(
            Field::ENUM_AND_SET_DEFAULT_CHARSET,
            Field::ENUM_AND_SET_COLUMN_CHARSET,
        )?,
        enums: fields.get(Field::ENUM_STR_VALUE),
        sets: fields.get(Field::SET_STR_VALUE),
    };
    let mut columns = Vec::new();
    for (index, (name, &code)) in names.into_iter().zip(types).enumerate() {
        let unreadable = |why| invalid(format!("the column `{name}` cannot be read: {why}"));
        let kind = describer.kind(code).map_err(unreadable)?;
        let charset = std::mem::take(&mut describer.charset);
        let declared = schema::Column {
            data_type: kind.data_type(&charset),
            is_not_null: !bit(nullable, index),
            ..std::mem::take(&mut describer.declared)
        };
        columns.push(Column {
            name,
            kind,
            declared,
            charset,
            is_internal: false,
        });
    }
    let is_hash = |it: &&mut Column| {
        let is_number = it.declared.is_unsigned && it.declared.data_type == DataType::Integer(8);
        server.is_mariadb && is_number && it.name.starts_with(HASH_PREFIX)
    };
    (columns.iter_mut().rev().take_while(is_hash)).for_each(|it| it.is_internal = true);

    let mut key = fields.get(Field::SIMPLE_PRIMARY_KEY).list(Cursor::packed)?;
    let prefixes = fields.get(Field::PRIMARY_KEY_WITH_PREFIX);
    key.extend(prefixes.list(Cursor::packed)?.into_iter().step_by(2));
    let fits = key.iter().all(|&index| index < columns.len());
    let why = "its table map describes columns that it does not have";
    ensure(fits && describer.collations.by_index.is_empty(), why)?;
    Ok((columns, key))
}

/// What `binlog_row_metadata = FULL` adds to a table map.
struct Fields<'a>(HashMap<u8, &'a [u8]>);

impl<'a> Fields<'a> {
    fn get(&self, field: Field) -> Cursor<'a> {
        Cursor(self.0.get(&(field as u8)).copied().unwrap_or_default())
    }

    /// A server gives either a default with its exceptions, or a list.
    fn collations(&self, with_default: Field, listed: Field) -> io::Result<Collations> {
        let numbers = self.get(with_default).list(Cursor::packed)?;
        let listed = self.get(listed).list(Cursor::packed)?;
        let exceptions = numbers.get(1..).unwrap_or_default().as_chunks().0;
        let exceptions = exceptions.iter().map(|&[index, id]| (index, id));
        Ok(Collations {
            default: numbers.first().copied(),
            by_index: exceptions.chain(listed.into_iter().enumerate()).collect(),
            taken: 0,
        })
    }
}

struct Collations {
    default: Option<usize>,
    /// Those that are yet to be taken.
    by_index: HashMap<usize, usize>,
    taken: usize,
}

impl Collations {
    fn next(&mut self, server: &ServerInfo) -> io::Result<Charset> {
        let collation = self.by_index.remove(&self.taken).or(self.default);
        self.taken += 1;
        let collation = collation.ok_or_else(|| invalid("its character set is missing"))?;
        Ok(server.charsets.of(collation))
    }
}

/// Each of these lists has entries only for the columns that it concerns, in their order.
struct Describer<'a> {
    server: &'a ServerInfo,
    /// The sign and character set of the column in hand.
    declared: schema::Column,
    charset: Charset,
    sizes: Cursor<'a>,
    signs: &'a [u8],
    numbers: usize,
    is_early: bool,
    has_lost_count: bool,
    collations: Collations,
    label_collations: Collations,
    enums: Cursor<'a>,
    sets: Cursor<'a>,
}

impl Describer<'_> {
    fn kind(&mut self, code: u8) -> io::Result<Kind> {
        use ColumnType::*;
        let is_compressed = matches!(code, COMPRESSED_BLOB | COMPRESSED_VARCHAR);
        let unknown = || invalid(format!("this version does not know type {code}"));
        let column_type = match code {
            COMPRESSED_BLOB => MYSQL_TYPE_BLOB,
            COMPRESSED_VARCHAR => MYSQL_TYPE_VARCHAR,
            _ => ColumnType::try_from(code).map_err(|_| unknown())?,
        };
        self.has_lost_count |= self.is_early && column_type == MYSQL_TYPE_YEAR;
        let is_unsigned = match self.has_lost_count {
            true => None,
            false => Some(column_type.is_numeric_type() && self.sign()?),
        };
        self.declared.is_unsigned = is_unsigned == Some(true);
        let integer = |size| match is_unsigned {
            Some(is_unsigned) => Ok(Kind::Integer { size, is_unsigned }),
            None => Err(invalid(
                "behind a YEAR column, its sign is not certain in a log from MySQL before 8.0.29; \
                 upgrade the server, or make the YEAR column the table's last",
            )),
        };
        Ok(match column_type {
            MYSQL_TYPE_TINY => integer(1)?,
            MYSQL_TYPE_SHORT => integer(2)?,
            MYSQL_TYPE_INT24 => integer(3)?,
            MYSQL_TYPE_LONG => integer(4)?,
            MYSQL_TYPE_LONGLONG => integer(8)?,
            MYSQL_TYPE_FLOAT => self.size(4..=4).map(|_| Kind::Float)?,
            MYSQL_TYPE_DOUBLE => self.size(8..=8).map(|_| Kind::Double)?,
            MYSQL_TYPE_NEWDECIMAL => {
                let precision = self.size(1..=81)?;
                let scale = self.size(0..=precision)?;
                Kind::Decimal { precision, scale }
            }
            MYSQL_TYPE_BIT => Kind::Bits(self.size(0..=7)? + 8 * self.size(0..=8)?),
            MYSQL_TYPE_YEAR => Kind::Year,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Kind::Date,
            MYSQL_TYPE_TIME2 => Kind::Time(self.size(0..=6)?),
            MYSQL_TYPE_DATETIME2 => Kind::DateTime(self.size(0..=6)?),
            MYSQL_TYPE_TIMESTAMP2 => Kind::Timestamp(self.size(0..=6)?),
            MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
                return Err(invalid(
                    "it has the format of MariaDB 5.3, whose length is not logged; rebuild the table \
                     with ALTER TABLE … FORCE, with mysql56_temporal_format on",
                ));
            }
            MYSQL_TYPE_VARCHAR => {
                let most = self.sizes.little_endian(2)? as usize;
                self.string(most, Form::Varying, is_compressed)?
            }
            MYSQL_TYPE_BLOB => {
                let most = u32::MAX >> (32 - 8 * self.size(1..=4)?);
                self.string(most as usize, Form::Large, is_compressed)?
            }
            MYSQL_TYPE_STRING => self.fixed()?,
            MYSQL_TYPE_JSON => Kind::Json(self.size(1..=4)?),
            MYSQL_TYPE_VECTOR => {
                self.collations.next(self.server)?;
                Kind::Vector(self.size(1..=4)?)
            }
            MYSQL_TYPE_GEOMETRY => {
                if self.server.is_mariadb {
                    self.collations.next(self.server)?;
                }
                Kind::Geometry(self.size(1..=4)?)
            }
            _ => return Err(unknown()),
        })
    }

    /// `CHAR`, `BINARY`, `ENUM` and `SET` share a type. The real one comes with the length, whose
    /// two high bits are folded into it.
    fn fixed(&mut self) -> io::Result<Kind> {
        const FOLDED: u8 = 0x30;
        let first = self.sizes.byte()?;
        match ColumnType::try_from(first | FOLDED) {
            Ok(ColumnType::MYSQL_TYPE_ENUM) => {
                Ok(Kind::Enum(self.size(1..=2)?, self.labels(false)?))
            }
            Ok(ColumnType::MYSQL_TYPE_SET) => Ok(Kind::Set(self.size(1..=8)?, self.labels(true)?)),
            _ => {
                let length = usize::from(!first & FOLDED) << 4 | self.size(0..=255)?;
                self.string(length, Form::Padded, false)
            }
        }
    }

    fn string(&mut self, length: usize, form: Form, is_compressed: bool) -> io::Result<Kind> {
        let charset = self.collations.next(self.server)?;
        self.declare(&charset);
        Ok(Kind::String {
            // As many bytes as the greatest length takes.
            prefix: length.max(1).ilog(256) as usize + 1,
            // A compressed `VARCHAR` has a byte more, for its header.
            length: length.saturating_sub(usize::from(is_compressed && form == Form::Varying)),
            form,
            is_compressed,
        })
    }

    /// `None` for a label that is not text.
    fn labels(&mut self, is_set: bool) -> io::Result<Vec<Option<String>>> {
        let charset = self.label_collations.next(self.server)?;
        self.declare(&charset);
        let list = match is_set {
            true => &mut self.sets,
            false => &mut self.enums,
        };
        let labels =
            (0..list.packed()?).map(|_| Ok(charset.decode(list.string()?).map(Into::into)));
        labels.collect()
    }

    fn declare(&mut self, charset: &Charset) {
        self.declared.charset = (!charset.is_binary()).then(|| charset_name(&charset.name));
        self.charset = charset.clone();
    }

    fn size(&mut self, allowed: std::ops::RangeInclusive<usize>) -> io::Result<usize> {
        let size = Some(self.sizes.byte()?.into()).filter(|size| allowed.contains(size));
        size.ok_or_else(|| invalid("its size is impossible"))
    }

    fn sign(&mut self) -> io::Result<bool> {
        let index = self.numbers;
        self.numbers += 1;
        let byte = self.signs.get(index / 8);
        let byte = byte.ok_or_else(|| invalid("its sign is missing"))?;
        Ok(byte << (index % 8) & 0x80 != 0)
    }
}

pub fn text(bytes: &[u8]) -> io::Result<String> {
    String::from_utf8(bytes.to_vec()).map_err(|_| invalid("a name in it is not UTF-8"))
}
