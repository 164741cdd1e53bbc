//! The type of a whole key or value, from which an encoder makes its format's schema.

use std::collections::HashMap;

use crate::codecs::strict;
use crate::json::{Kind, Part};
use crate::schema::{Field, Schema, Type};

/// What a key or a value holds. The types are those of its [`Schema`] as far as that goes, and
/// beyond it, as in a change event's envelope, they are taken from the JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub(in crate::codecs) name: &'static str,
    pub(in crate::codecs) kind: Type,
}

impl Outline {
    pub(in crate::codecs) const ENVELOPE: &str = "Envelope";

    /// That of a record's value.
    pub fn of_value(schema: Option<&Schema>, value: Part<'_>) -> Self {
        let (name, kind) = match schema {
            Some(schema) if schema.changes => (Self::ENVELOPE, envelope(schema, value)),
            Some(schema) => ("Value", Type::Struct(schema.fields.clone())),
            None => ("Value", infer(&[value])),
        };
        Self { name, kind }
    }

    /// That of its key. A member that is named as a field of the schema has that field's type.
    pub fn of_key(schema: Option<&Schema>, key: Part<'_>) -> Self {
        let mut kind = infer(&[key]);
        if let (Type::Struct(members), Some(schema)) = (&mut kind, schema) {
            for member in members {
                if let Some(field) = schema.fields.iter().find(|it| it.name == member.name) {
                    member.clone_from(field);
                }
            }
        }
        Self { name: "Key", kind }
    }
}

/// Every column may be null, since `before` may hold only the key. That also makes a schema with an
/// added column compatible with the one before.
fn envelope(schema: &Schema, event: Part<'_>) -> Type {
    let columns = schema
        .fields
        .iter()
        .map(|it| Field::new(&it.name, it.kind.clone()));
    let row = Type::Struct(columns.collect());
    let source = event
        .get("source")
        .map_or(Type::Struct(Vec::new()), |it| infer(&[it]));
    let mut fields = vec![
        Field::new("before", row.clone()),
        Field::new("after", row),
        Field::new("source", source),
        Field::new("op", Type::Text),
    ];
    for member in event.children() {
        let name = member.name().unwrap_or_default();
        if fields.iter().all(|it| it.name != name) {
            // What is null in this event may be an object in the next.
            let kind = match member.kind() {
                Kind::Null | Kind::Array | Kind::Object => Type::Json,
                _ => infer(&[member]),
            };
            fields.push(Field::new(name, kind));
        }
    }
    Type::Struct(fields)
}

/// The type that all of these have.
fn infer(values: &[Part<'_>]) -> Type {
    let mut present = values.iter().copied().filter(|it| it.kind() != Kind::Null);
    let children = || values.iter().flat_map(|it| it.children());
    let first = present.clone().next().map_or(Kind::String, Part::kind);
    match first {
        _ if present.clone().any(|it| it.kind() != first) => Type::Json,
        Kind::Null | Kind::String => Type::Text,
        Kind::Boolean => Type::Boolean,
        Kind::Number if present.clone().all(|it| it.text().parse::<i64>().is_ok()) => Type::Int64,
        Kind::Number if present.all(|it| strict::double(it).is_ok()) => Type::Float64,
        Kind::Number => Type::Numeric,
        Kind::Array => Type::List(infer(&children().collect::<Vec<_>>()).into()),
        Kind::Object => {
            let (mut places, mut groups) = (HashMap::new(), Vec::new());
            for member in children() {
                let place = *places.entry(member.name()).or_insert(groups.len());
                groups.resize_with(groups.len().max(place + 1), Vec::new);
                groups[place].push(member);
            }
            let field = |group: &Vec<Part<'_>>| {
                Field::new(group[0].name().unwrap_or_default(), infer(group))
            };
            Type::Struct(groups.iter().map(field).collect())
        }
    }
}
