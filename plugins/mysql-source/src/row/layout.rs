//! The columns of a table, whether from a table map or from the catalog.

use penstock_sdk::cdc::TableName;
use penstock_sdk::schema::{self as record, Field, Native, Type};
use penstock_sdk::{Error, code};

use super::column::{Column, Form, Kind};
use super::image::Image;
use super::period::Period;
use crate::filter::quoted;
use crate::schema::Schema;
use crate::server::ServerInfo;

/// What begins the names of the types whose sizes are 1, 2, 3 and 4 or more bytes.
const INTEGERS: [&str; 5] = ["tiny", "small", "medium", "", "big"];
const LARGE_OBJECTS: [&str; 4] = ["tiny", "", "medium", "long"];

pub struct Layout {
    pub columns: Vec<Column>,
    /// The columns of the primary key, in its order.
    pub key: Vec<usize>,
    pub period: Period,
}

impl Layout {
    /// `period_end` is from the setting `row_end`.
    pub fn new(
        columns: Vec<Column>,
        mut key: Vec<usize>,
        server: &ServerInfo,
        period_end: Option<&str>,
    ) -> Self {
        let period = match server.is_mariadb {
            true => Period::find(&columns, &key, period_end),
            false => Period::NONE,
        };
        key.retain(|&index| Some(index) != period.end());
        Self {
            columns,
            key,
            period,
        }
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        (self.columns.iter()).position(|column| column.name.to_lowercase() == name.to_lowercase())
    }

    /// What `ALTER TABLE` is judged by.
    pub fn schema(&self) -> Schema {
        Schema::of((self.columns.iter()).map(|column| (&*column.name, column.declared.clone())))
    }

    /// What a sink is told of its events.
    pub fn record_schema(&self) -> record::Schema {
        let field = |column: &Column| {
            let (kind, name) = types_of(column);
            let system = "mysql".to_owned();
            Field {
                required: column.declared.is_not_null,
                native: Some(Native { system, name }),
                ..Field::new(&column.name, kind)
            }
        };
        let name = |index: &usize| self.columns[*index].name.clone();
        let shown = self.columns.iter().filter(|column| !column.is_internal);
        record::Schema {
            fields: shown.map(field).collect(),
            key: self.key.iter().map(name).collect(),
            changes: true,
        }
    }

    /// What keeps a row's images, before and after, from being a change as they are.
    pub fn flaw(
        &self,
        name: &TableName,
        images: [Option<&Image>; 2],
        changed_at: i64,
    ) -> Option<Error> {
        if let Some(flaw) = images.into_iter().flatten().find_map(Image::flaw) {
            let message = format!("cannot decode a row of {}: {flaw}", quoted(name));
            return Some(Error::bad_record(code::MALFORMED_RECORD, message));
        }
        let (is_inserted, second) = (images[0].is_none(), changed_at / 1000);
        let doubt = |image| self.period.doubt(image, is_inserted, second);
        let column = &self.columns[images.into_iter().flatten().find_map(doubt)?].name;
        let table = format!("{}.{}", name.database, name.table);
        let name = quoted(name);
        let message = format!(
            "the log does not tell whether {name} is system-versioned, and so whether its rows of \
             the past are changes. If it is, set `row_end = {{ {table:?} = {column:?} }}`, and if \
             not, `row_end = {{ {table:?} = \"\" }}`"
        );
        // Not a bad record: to skip it would leave the rows of the past, and drop the current ones.
        Some(Error::fatal(code::UNSUPPORTED, message))
    }
}

/// The type of its values, and its name in SQL.
fn types_of(column: &Column) -> (Type, String) {
    let holding = |magnitude_bits| match magnitude_bits {
        ..16 => Type::Int16,
        16..32 => Type::Int32,
        32..64 => Type::Int64,
        _ => Type::Uint64,
    };
    match column.kind {
        Kind::Integer { size, is_unsigned } => {
            let sign = if is_unsigned { " unsigned" } else { "" };
            let name = format!("{}int{sign}", INTEGERS[size.min(INTEGERS.len()) - 1]);
            (holding(8 * size - usize::from(!is_unsigned)), name)
        }
        Kind::Float => (Type::Float32, "float".into()),
        Kind::Double => (Type::Float64, "double".into()),
        Kind::Decimal { precision, scale } => {
            let (precision, scale) = (precision as u32, scale as u32);
            let name = format!("decimal({precision},{scale})");
            (Type::Decimal { precision, scale }, name)
        }
        Kind::Bits(bits) => (holding(bits), format!("bit({bits})")),
        Kind::Enum(..) => (Type::Text, "enum".into()),
        Kind::Set(..) => (Type::Text, "set".into()),
        Kind::Year => (Type::Int16, "year".into()),
        Kind::Date => (Type::Date, "date".into()),
        Kind::Time(digits) => (Type::Time, format!("time({digits})")),
        Kind::DateTime(digits) => (Type::DateTime, format!("datetime({digits})")),
        Kind::Timestamp(digits) => (Type::Timestamp, format!("timestamp({digits})")),
        Kind::String { length, form, .. } => {
            let (kind, small, large) = match column.charset.is_binary() {
                true => (Type::Bytes, "binary", "blob"),
                false => (Type::Text, "char", "text"),
            };
            let count = length as u64 / column.charset.width.max(1);
            let name = match form {
                Form::Padded => format!("{small}({count})"),
                Form::Varying => format!("var{small}({count})"),
                Form::Large => LARGE_OBJECTS[length.max(1).ilog(256) as usize].to_owned() + large,
            };
            (kind, name)
        }
        Kind::Json(_) => (Type::Text, "json".into()),
        Kind::Geometry(_) => {
            let members = [("wkb", Type::Bytes), ("srid", Type::Int64)];
            let members = members.map(|(name, kind)| Field::new(name, kind));
            (Type::Struct(members.into()), "geometry".into())
        }
        Kind::Vector(_) => (Type::List(Type::Float32.into()), "vector".into()),
    }
}
