//! A table as the catalog has it, in the terms in which a table map would describe it.

use std::io;

use penstock_sdk::cdc::TableName;
use penstock_sdk::schema::SchemaId;

use super::query::{KeyPart, Query, Selected};
use crate::client::{Description, identifier};
use crate::cursor::invalid;
use crate::filter::Filter;
use crate::row::{Column, Form, Kind, Layout};
use crate::schema::{self, charset_name};
use crate::server::ServerInfo;
use crate::sql::type_arguments;

/// The types of MariaDB's that its log has as `BINARY`, with their lengths.
const BINARY_TYPES: [(&str, usize); 3] = [("uuid", 16), ("inet6", 16), ("inet4", 4)];

const GEOMETRIES: [&str; 5] = ["geometry", "point", "linestring", "polygon", "collection"];

pub struct Definition {
    pub name: TableName,
    pub layout: Layout,
    pub schema: SchemaId,
    pub query: Query,
    pub is_transactional: bool,
}

/// A row of `information_schema.COLUMNS`.
#[derive(Clone, Copy, Default)]
struct Entry<'a> {
    name: &'a str,
    data_type: &'a str,
    column_type: &'a str,
    is_nullable: bool,
    charset: &'a str,
    collation: &'a str,
    is_in_key: bool,
    ends_period: bool,
}

impl Definition {
    pub fn new(
        name: &TableName,
        description: &Description,
        server: &ServerInfo,
        filter: &Filter,
    ) -> io::Result<Self> {
        let entries = description.columns.iter().map(|row| Entry::new(row));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        if description.is_versioned && !entries.iter().any(|it| it.ends_period) {
            entries.extend(["row_start", "row_end"].map(Entry::of_period));
        }
        let columns = entries.iter().map(|entry| entry.column(server));
        let columns = columns.collect::<io::Result<Vec<_>>>()?;
        let selected = entries.iter().zip(&columns).map(Entry::selected);
        let (index, mut parts) = primary_key(&entries, &description.indexes).unwrap_or_default();
        // The server adds the period's end to the key. It is the same in every current row.
        let end = entries.iter().position(|it| it.ends_period);
        parts.retain(|part| Some(part.column) != end);
        let key = parts.iter().map(|part| part.column);
        let key = key.chain(end.filter(|_| !parts.is_empty())).collect();
        let query = Query::new(name, &selected.collect::<Vec<_>>(), index, &parts);
        let layout = Layout::new(columns, key, server, filter.period_end(name));
        Ok(Self {
            name: name.clone(),
            schema: layout.record_schema().register(),
            layout,
            query,
            is_transactional: description.is_transactional,
        })
    }
}

/// Its index and its parts. A table with no `PRIMARY KEY` may have a unique one that serves as such.
fn primary_key<'a>(
    entries: &[Entry<'_>],
    indexes: &'a [Vec<String>],
) -> Option<(&'a str, Vec<KeyPart>)> {
    let part = |row: &Vec<String>| {
        let [_, is_not_unique, _, _, name, order] = row.first_chunk()?;
        let column = (entries.iter()).position(|it| it.name == name)?;
        let is_descending = order == "D";
        let fits =
            is_not_unique == "0" && (entries[column].is_in_key || entries[column].ends_period);
        fits.then_some(KeyPart {
            column,
            is_descending,
        })
    };
    // The server lists it first.
    let index = indexes
        .chunk_by(|one, next| one.get(2) == next.get(2))
        .next()?;
    Some((
        index[0].get(2)?,
        index.iter().map(part).collect::<Option<_>>()?,
    ))
}

impl<'a> Entry<'a> {
    fn new(row: &'a [String]) -> io::Result<Self> {
        let [
            name,
            data_type,
            column_type,
            nullable,
            charset,
            collation,
            key,
            expression,
        ] = row
        else {
            return Err(invalid("the catalog describes it in another form"));
        };
        Ok(Self {
            name,
            data_type,
            column_type,
            is_nullable: nullable == "YES",
            charset,
            collation,
            is_in_key: key == "PRI",
            ends_period: expression == "ROW END",
        })
    }

    /// The catalog leaves out these columns if the server has named them.
    fn of_period(name: &'a str) -> Self {
        Self {
            name,
            data_type: "timestamp",
            column_type: "timestamp(6)",
            ends_period: name == "row_end",
            ..Self::default()
        }
    }

    fn column(&self, server: &ServerInfo) -> io::Result<Column> {
        let Some(kind) = self.kind(server) else {
            let (name, data_type) = (self.name, self.data_type);
            return Err(invalid(format!(
                "this version does not know the type {data_type} of its column `{name}`"
            )));
        };
        let charset = server.charsets.named(self.charset);
        let has_charset = !matches!(self.charset, "" | "binary");
        let declared = schema::Column {
            data_type: kind.data_type(&charset),
            is_unsigned: self.is_unsigned(),
            is_not_null: !self.is_nullable,
            charset: has_charset.then(|| charset_name(self.charset)),
        };
        Ok(Column {
            name: self.name.to_owned(),
            kind,
            declared,
            charset,
            is_internal: false,
        })
    }

    fn is_unsigned(&self) -> bool {
        let attributes = self.column_type.rsplit(')').next().unwrap_or_default();
        attributes.contains("unsigned")
    }

    fn kind(&self, server: &ServerInfo) -> Option<Kind> {
        let arguments = type_arguments(self.column_type);
        let number = |index: usize| arguments.get(index).and_then(|it| it.parse().ok());
        let (size, is_unsigned) = (number(0).unwrap_or(0), self.is_unsigned());
        let integer = |size| Kind::Integer { size, is_unsigned };
        let labels = || arguments.iter().cloned().map(Some).collect();
        let charset = server.charsets.named(self.charset);
        let string = |length, form| Kind::String {
            prefix: 0,
            length,
            form,
            is_compressed: false,
        };
        Some(match self.data_type {
            "tinyint" => integer(1),
            "smallint" => integer(2),
            "mediumint" => integer(3),
            "int" => integer(4),
            "bigint" => integer(8),
            "float" => Kind::Float,
            "double" => Kind::Double,
            "decimal" => Kind::Decimal {
                precision: number(0)?,
                scale: number(1)?,
            },
            "bit" => Kind::Bits(size),
            "enum" => Kind::Enum(0, labels()),
            "set" => Kind::Set(0, labels()),
            "year" => Kind::Year,
            "date" => Kind::Date,
            "time" => Kind::Time(size),
            "datetime" => Kind::DateTime(size),
            "timestamp" => Kind::Timestamp(size),
            "char" | "binary" => string(size * charset.width as usize, Form::Padded),
            "varchar" | "varbinary" => string(size * charset.width as usize, Form::Varying),
            "tinytext" | "tinyblob" => string(0xff, Form::Large),
            "text" | "blob" => string(0xffff, Form::Large),
            "mediumtext" | "mediumblob" => string(0xff_ffff, Form::Large),
            "longtext" | "longblob" => string(0xffff_ffff, Form::Large),
            "json" => Kind::Json(0),
            "vector" if server.is_mariadb => string(size * size_of::<f32>(), Form::Varying),
            "vector" => Kind::Vector(0),
            other if GEOMETRIES.iter().any(|it| other.ends_with(it)) => Kind::Geometry(0),
            _ => string(self.binary_length()?, Form::Padded),
        })
    }

    fn binary_length(&self) -> Option<usize> {
        let found = BINARY_TYPES.iter().find(|it| it.0 == self.data_type);
        found.map(|(_, length)| *length)
    }

    /// How to ask for its value so that no digit is lost, and for what it is sorted by.
    fn selected((entry, column): (&Self, &Column)) -> Selected {
        let name = identifier(entry.name);
        let value = match column.kind {
            Kind::Float | Kind::Double => format!("{name} * 1e0"),
            Kind::Bits(_) => format!("CAST({name} AS UNSIGNED)"),
            Kind::Year if entry.column_type == "year(2)" => format!("YEAR({name})"),
            _ if entry.binary_length().is_some() => format!("UNHEX(HEX({name}))"),
            _ => name.clone(),
        };
        let mut selected = Selected::quoted(name, value);
        match &column.kind {
            _ if entry.binary_length().is_some() => selected.sorts_as_shown(),
            Kind::String { .. } => selected.sorts_as_text(entry.charset, entry.collation),
            Kind::Geometry(_) => selected.sorts_as_text("", ""),
            Kind::Enum(_, labels) => selected.sorts_by_label(entry.column_type, Some(labels.len())),
            Kind::Set(..) => selected.sorts_by_label(entry.column_type, None),
            Kind::Date | Kind::Time(_) | Kind::DateTime(_) | Kind::Timestamp(_) => {}
            _ => selected.sorts_as_number(),
        }
        selected
    }
}
