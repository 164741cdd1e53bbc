//! Makes a schema for values of known types.

use serde_json::{Value, json};

use crate::codecs::Outline;
use crate::codecs::model::Logical;
use crate::codecs::scalar::Unit::Micros;
use crate::schema::{Field, Type};

/// The schema, as JSON, for keys or values of this outline.
pub fn describe(outline: &Outline) -> String {
    let mut schema = described(&outline.kind, false);
    if let Type::Struct(_) = outline.kind {
        schema["name"] = json!(format!("penstock.{}", outline.name));
    }
    schema.to_string()
}

fn described(kind: &Type, is_optional: bool) -> Value {
    let plain = |base| json!({"type": base});
    let named = |base, logical: Logical| json!({"type": base, "name": logical.connect_name(), "version": 1});
    let decimal = |precision: u32, scale: u32| {
        let mut schema = named("bytes", Logical::decimal(0));
        schema["parameters"] =
            json!({"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()});
        schema
    };
    let field = |name: &str, kind, is_optional| {
        let mut schema = described(kind, is_optional);
        schema["field"] = json!(name);
        schema
    };
    let mut schema = match kind {
        Type::Boolean => plain("boolean"),
        Type::Int16 => plain("int16"),
        Type::Int32 => plain("int32"),
        Type::Int64 => plain("int64"),
        Type::Uint64 => decimal(20, 0),
        Type::Float32 => plain("float"),
        Type::Float64 => plain("double"),
        &Type::Decimal { precision, scale } => decimal(precision, scale),
        Type::Numeric => {
            let mut schema = named("struct", Logical::VariableDecimal);
            schema["fields"] = json!([
                field("scale", &Type::Int32, false),
                field("value", &Type::Bytes, false)
            ]);
            schema
        }
        Type::Text => plain("string"),
        Type::Bytes => plain("bytes"),
        Type::Uuid => named("string", Logical::Uuid),
        Type::Date => named("int32", Logical::Date),
        // Connect's own types for times end at milliseconds.
        Type::Time => named("int64", Logical::Time(Micros)),
        Type::DateTime => named("int64", Logical::DateTime(Micros)),
        Type::Timestamp => named("string", Logical::ZonedTimestamp),
        Type::Json => named("string", Logical::Json),
        Type::List(item) => json!({"type": "array", "items": described(item, true)}),
        Type::Map(value) => {
            json!({"type": "map", "keys": described(&Type::Text, false), "values": described(value, true)})
        }
        Type::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|it: &Field| field(&it.name, &it.kind, !it.required));
            json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
        }
    };
    schema["optional"] = json!(is_optional);
    schema
}
