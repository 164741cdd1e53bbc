//! The types of column, and how a value of each is found in a row and written.

use std::borrow::Cow;
use std::io;

use mysql_common::binlog::decimal::decimal_bin_size;
use penstock_sdk::cdc::{Object, Value, write_array};

use super::{decimal, json, time};
use crate::charset::Charset;
use crate::cursor::{Cursor, invalid};
use crate::event::inflate;
use crate::schema::{self, DataType};

/// A compressed value may be a thousand times its event, and `limits.memory` bounds it.
const MAX_INFLATED: usize = 1 << 30;

pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// What `ALTER TABLE` is judged by.
    pub declared: schema::Column,
    /// That of its text or its labels.
    pub charset: Charset,
    /// It is the server's own, and no query can give it. Such columns come last.
    pub is_internal: bool,
}

pub enum Kind {
    Integer {
        size: usize,
        is_unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    /// With the number of its bits.
    Bits(usize),
    /// With its size in bytes, as is the next.
    Enum(usize, Vec<Option<String>>),
    Set(usize, Vec<Option<String>>),
    Year,
    Date,
    /// With the digits of its fraction, as are the next two.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    String {
        /// The size of the length that comes first.
        prefix: usize,
        /// The most bytes that it holds.
        length: usize,
        form: Form,
        is_compressed: bool,
    },
    /// With the size of the length that comes first, as are the next two.
    Json(usize),
    Geometry(usize),
    Vector(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// `CHAR` and `BINARY`, which are logged without their padding.
    Padded,
    Varying,
    /// `TEXT` and `BLOB`.
    Large,
}

impl Kind {
    pub fn data_type(&self, charset: &Charset) -> DataType {
        let named = |name, size: &usize| DataType::named(name, *size as u64);
        let texts = |labels: &[Option<String>]| labels.iter().cloned().collect::<Option<_>>();
        match self {
            Self::Integer { size, .. } => DataType::Integer(*size as u64),
            Self::Float => named("FLOAT", &0),
            Self::Double => named("DOUBLE", &0),
            Self::Decimal { precision, scale } => {
                DataType::decimal(*precision as u64, *scale as u64)
            }
            Self::Bits(bits) => named("BIT", bits),
            Self::Enum(_, labels) => texts(labels).map(DataType::Enum).unwrap_or_default(),
            Self::Set(_, labels) => texts(labels).map(DataType::Set).unwrap_or_default(),
            Self::Year => named("YEAR", &0),
            Self::Date => named("DATE", &0),
            Self::Time(digits) => named("TIME", digits),
            Self::DateTime(digits) => named("DATETIME", digits),
            Self::Timestamp(digits) => named("TIMESTAMP", digits),
            Self::String { length, form, .. } => {
                let (bytes, is_padded) = (*length as u64, *form == Form::Padded);
                match form {
                    _ if charset.is_binary() => DataType::binary(bytes, is_padded),
                    Form::Large => DataType::text(bytes),
                    _ => DataType::characters(bytes / charset.width.max(1), is_padded),
                }
            }
            Self::Json(_) => named("JSON", &0),
            Self::Geometry(_) | Self::Vector(_) => DataType::Unknown,
        }
    }

    /// Takes a value's bytes off the row.
    pub fn take<'a>(&self, row: &mut Cursor<'a>) -> io::Result<&'a [u8]> {
        let size = match *self {
            Self::Integer { size, .. } => size,
            Self::Bits(bits) => bits.div_ceil(8),
            Self::Enum(size, _) | Self::Set(size, _) => size,
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => decimal_bin_size(precision, scale),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time(digits) => 3 + digits.div_ceil(2),
            Self::DateTime(digits) => 5 + digits.div_ceil(2),
            Self::Timestamp(digits) => 4 + digits.div_ceil(2),
            Self::String { prefix, .. }
            | Self::Json(prefix)
            | Self::Geometry(prefix)
            | Self::Vector(prefix) => return row.counted(prefix),
        };
        row.take(size)
    }
}

impl Column {
    pub fn write(&self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let number = || Cursor(bytes).little_endian(bytes.len());
        match &self.kind {
            Kind::Integer {
                is_unsigned: true, ..
            } => Value::UInt(number()?).write(out),
            Kind::Integer { size, .. } => {
                let unused = 64 - 8 * size;
                Value::Int((number()? << unused) as i64 >> unused).write(out);
            }
            Kind::Float => Value::Float(f32::from_bits(number()? as u32)).write(out),
            Kind::Double => Value::Double(f64::from_bits(number()?)).write(out),
            Kind::Decimal { precision, scale } => {
                Value::Decimal(&decimal::text(bytes, *precision, *scale)?).write(out);
            }
            Kind::Bits(_) => Value::UInt(Cursor(bytes).big_endian(bytes.len())?).write(out),
            // Outside strict mode, a value that is not in the list is stored as 0.
            Kind::Enum(_, labels) => match number()?.checked_sub(1) {
                Some(index) => Value::Text(label(labels, index)?).write(out),
                None => Value::Text("").write(out),
            },
            Kind::Set(_, labels) => {
                let bits = number()?;
                let members = (0..64).filter(|index| bits >> index & 1 == 1);
                let members = members.map(|index| label(labels, index));
                Value::Text(&members.collect::<io::Result<Vec<_>>>()?.join(",")).write(out);
            }
            Kind::Year => match number()? {
                0 => Value::UInt(0).write(out),
                year => Value::UInt(1900 + year).write(out),
            },
            Kind::Date => time::date(number()?).write(out),
            Kind::Time(_) => time::time(bytes)?.write(out),
            Kind::DateTime(digits) => time::date_time(bytes, *digits)?.write(out),
            Kind::Timestamp(_) => time::timestamp(bytes)?.write(out),
            Kind::String {
                length,
                form,
                is_compressed,
                ..
            } => {
                let bytes = match (is_compressed, bytes) {
                    (false, _) | (true, []) => Cow::Borrowed(bytes),
                    (true, [0, plain @ ..]) => Cow::Borrowed(plain),
                    (true, _) => Cow::Owned(inflate(bytes, MAX_INFLATED)?),
                };
                let width = if *form == Form::Padded { *length } else { 0 };
                string(bytes, width, &self.charset, out)?;
            }
            Kind::Json(_) => Value::Text(&json::text(bytes)?).write(out),
            Kind::Geometry(_) => {
                let mut shape = Cursor(bytes);
                let srid = shape.little_endian(if bytes.is_empty() { 0 } else { 4 })?;
                let members = [("wkb", Value::Binary(shape.0)), ("srid", Value::UInt(srid))];
                Object::new(out).with_all(&members).end();
            }
            Kind::Vector(_) => {
                let entries = Cursor(bytes).list(|entries| entries.little_endian(4))?;
                write_array(entries, out, |_, bits, out| {
                    Value::Float(f32::from_bits(bits as u32)).write(out);
                    io::Result::Ok(())
                })?;
            }
        }
        Ok(())
    }
}

fn string(
    mut bytes: Cow<'_, [u8]>,
    width: usize,
    charset: &Charset,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    // Growing by doubling would take up to three times the memory of a large value.
    out.reserve(bytes.len() / 3 * 4 + 1024);
    if charset.is_binary() {
        if bytes.len() < width {
            bytes.to_mut().resize(width, 0);
        }
        Value::Binary(&bytes).write(out);
    } else {
        let text = charset.decode(&bytes);
        let text = text.ok_or_else(|| invalid("it is not text in the column's character set"))?;
        Value::Text(&text).write(out);
    }
    Ok(())
}

fn label(labels: &[Option<String>], index: u64) -> io::Result<&str> {
    let label = labels.get(index as usize).and_then(Option::as_deref);
    label.ok_or_else(|| invalid("it is none of the column's values, or that is not text"))
}
