//! Chooses the types of columns: from a schema, or else from values.

use std::collections::HashMap;

use penstock_sdk::schema::{Field, Native, Schema, Type};
use penstock_sdk::{Cause, Result};

use crate::encoder::Encoder;
use crate::object::Object;
use crate::session::Session;
use crate::settings::Settings;

/// The server's limits.
const MAX_PRECISION: u32 = 1000;
const MAX_LENGTH: u32 = 10 << 20;

/// Far more than the types of a database.
const MAX_KNOWN: usize = 4096;

/// Debezium's names for types that take a length, and the server's own.
const ALIASES: [(&str, &str); 4] = [
    ("varchar(", "character varying("),
    ("bpchar(", "character("),
    ("varbit(", "bit varying("),
    ("decimal(", "numeric("),
];

/// Takes nothing but the name of one type.
const FIND: &str = "SELECT format_type(to_regtype($1), -1)";

/// A column that records need.
#[derive(Clone, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Wanted {
    pub name: String,
    /// As `format_type` writes it.
    #[serde(rename = "type")]
    pub of: String,
}

/// What the server calls each of the source's types, if it has it.
#[derive(Default)]
pub struct Types(HashMap<String, Option<String>>);

impl Types {
    pub fn declared(&mut self, session: &mut Session, schema: &Schema) -> Result<Vec<Wanted>> {
        let mut columns = Vec::new();
        for field in &schema.fields {
            if let Some(name) = session.mapping.settings.column_of(&field.name) {
                let name = name.to_owned();
                let native = self.native(session, field)?;
                let of = native.unwrap_or_else(|| portable(&field.kind));
                columns.push(Wanted { name, of });
            }
        }
        Ok(columns)
    }

    fn native(&mut self, session: &mut Session, field: &Field) -> Result<Option<String>> {
        let Some(Native { system, name }) = &field.native else {
            return Ok(None);
        };
        match (&**system, &field.kind) {
            // Debezium writes `bit(1)`, `point` and `hstore` so, and those types would not read it.
            ("postgresql", Type::Struct(_) | Type::Map(_)) => Ok(None),
            ("postgresql", Type::Boolean) if name.starts_with("bit") => Ok(None),
            ("postgresql", Type::Json) if name == "hstore" => Ok(None),
            ("postgresql", _) => self.find(session, name),
            ("mysql" | "mariadb", kind) => Ok(from_mysql(&name.to_lowercase(), kind)),
            _ => Ok(None),
        }
    }

    fn find(&mut self, session: &mut Session, name: &str) -> Result<Option<String>> {
        if let Some(known) = self.0.get(name) {
            return Ok(known.clone());
        }
        // It goes into a statement, and the server would pass over a comment.
        let is_allowed = |it: char| it.is_alphanumeric() || " _$.,()[]\"-".contains(it);
        if !name.chars().all(is_allowed) || name.contains("--") {
            return Ok(None);
        }
        let found = match session.attempt(|client, _| client.query(FIND, &[name])) {
            Ok(reply) => reply.row().text(0).to_owned(),
            Err(error) if error.cause == Cause::Fatal => String::new(),
            Err(error) => return Err(error),
        };
        let found = (!found.is_empty()).then(|| spelled(name, found));
        if self.0.len() >= MAX_KNOWN {
            self.0.clear();
        }
        self.0.insert(name.to_owned(), found.clone());
        Ok(found)
    }
}

/// The columns that an object needs and its table lacks, or has too narrow. A null shows no type.
pub fn inferred(settings: &Settings, table: Option<&Encoder>, object: &Object<'_>) -> Vec<Wanted> {
    let mut columns = Vec::<Wanted>::new();
    for (field, json) in object.iter() {
        let column = table.and_then(|it| Some(&it.table.columns[it.target(field)?]));
        let is_number = json.starts_with(|it: char| it == '-' || it.is_ascii_digit());
        let is_enough = column.is_some_and(|it| !is_number || !it.is_outgrown_by(json));
        let of = match json.as_bytes() {
            _ if is_enough => continue,
            b"null" => continue,
            b"true" | b"false" => "boolean",
            [b'"', ..] => "text",
            [b'{' | b'[', ..] => "jsonb",
            _ if json.parse::<i64>().is_ok() => "bigint",
            _ => "numeric",
        };
        let name = settings.column_of(field);
        if let Some(name) = name.filter(|name| columns.iter().all(|it| it.name != *name)) {
            let (name, of) = (name.to_owned(), of.to_owned());
            columns.push(Wanted { name, of });
        }
    }
    columns
}

/// `found` is the server's name for the type, which lacks any length and an interval's fields.
fn spelled(name: &str, found: String) -> String {
    match name.find('(') {
        // The server leaves out a schema that is in the search path.
        Some(at) if name.contains('.') => {
            return [found.trim_end_matches("[]"), &name[at..]].concat();
        }
        None if !name.starts_with("interval ") => return found,
        _ => {}
    }
    let alias = |(short, long): &(&str, &str)| Some(format!("{long}{}", name.strip_prefix(short)?));
    (ALIASES.iter().find_map(alias)).unwrap_or_else(|| name.to_owned())
}

/// Where MySQL's name says more than the portable type does.
fn from_mysql(name: &str, kind: &Type) -> Option<String> {
    let (base, rest) = name.split_once(['(', ' ']).unwrap_or((name, ""));
    let length = rest.split(')').next().and_then(|it| it.parse::<u32>().ok());
    match (base, length, kind) {
        // MySQL gives a `CHAR` without its padding.
        ("char" | "varchar", Some(length @ 1..=MAX_LENGTH), Type::Text) => {
            Some(format!("character varying({length})"))
        }
        ("json", ..) => Some("jsonb".to_owned()),
        // It reaches 838 hours, either way.
        ("time", ..) => Some("interval".to_owned()),
        _ => None,
    }
}

fn portable(kind: &Type) -> String {
    let name = match kind {
        Type::Boolean => "boolean",
        Type::Int16 => "smallint",
        Type::Int32 => "integer",
        Type::Int64 => "bigint",
        Type::Uint64 => "numeric(20,0)",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        Type::Decimal {
            precision: precision @ 1..=MAX_PRECISION,
            scale,
        } if scale <= precision => return format!("numeric({precision},{scale})"),
        Type::Decimal { .. } | Type::Numeric => "numeric",
        Type::Text => "text",
        Type::Bytes => "bytea",
        Type::Uuid => "uuid",
        Type::Date => "date",
        Type::Time => "time without time zone",
        Type::DateTime => "timestamp without time zone",
        Type::Timestamp => "timestamp with time zone",
        Type::List(element) => match portable(element) {
            // The rows of an array must be of one length, and those of a list need not.
            of if of == "jsonb" || of.ends_with("[]") => "jsonb",
            of => return of + "[]",
        },
        Type::Json | Type::Map(_) | Type::Struct(_) => "jsonb",
    };
    name.to_owned()
}
