//! The [`Schema`] of the JSON that a message is decoded to.

use super::known::{Known, Temporal};
use super::layout::{self, Kind, Layout, Presence};
use crate::codecs::typing::{Budget, decimal, schema_of};
use crate::schema::{Field, Schema, Type};

pub(super) fn schema(layout: &Layout, id: usize) -> Option<Schema> {
    schema_of(message(layout, id, &mut Budget::default()))
}

fn message(layout: &Layout, id: usize, budget: &mut Budget) -> Type {
    let message = &layout.messages[id];
    match message.known {
        Some(Known::Wrapper) => {
            budget.within(id, 0, |budget| kind(layout, &message.fields[0], budget))
        }
        Some(Known::Value) => Type::Json,
        Some(Known::Decimal) => Type::Numeric,
        Some(Known::Temporal(Temporal::Timestamp)) => Type::Timestamp,
        Some(Known::Temporal(Temporal::Duration)) => Type::Text,
        Some(Known::Temporal(Temporal::Date)) => Type::Date,
        Some(Known::Temporal(Temporal::TimeOfDay)) => Type::Time,
        None if message.fields.is_empty() => Type::Json,
        None => budget.within(id, message.fields.len(), |budget| {
            let field = |field: &layout::Field| {
                let kind = kind(layout, field, budget);
                Field {
                    required: field.presence != Presence::Optional && kind != Type::Json,
                    ..Field::new(&field.name, kind)
                }
            };
            Type::Struct(message.fields.iter().map(field).collect())
        }),
    }
}

fn kind(layout: &Layout, field: &layout::Field, budget: &mut Budget) -> Type {
    if let Presence::Map(entry) = field.presence {
        return match kind(layout, &layout.messages[entry].fields[1], budget) {
            Type::Json => Type::Json,
            value => Type::Map(value.into()),
        };
    }
    let item = match field.kind {
        Kind::Boolean => Type::Boolean,
        Kind::Int32 | Kind::Sint32 => Type::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Uint32 => Type::Int64,
        Kind::Uint64 => Type::Uint64,
        Kind::Float => Type::Float32,
        Kind::Double => Type::Float64,
        Kind::String | Kind::Enum(_) => Type::Text,
        Kind::Bytes => Type::Bytes,
        Kind::Null => Type::Json,
        Kind::Message(id) => match (message(layout, id, budget), field.decimal.unzip()) {
            (Type::Numeric, (precision, scale)) => decimal(precision, scale),
            (other, _) => other,
        },
    };
    match field.presence {
        Presence::List | Presence::Packed => Type::List(item.into()),
        _ => item,
    }
}
