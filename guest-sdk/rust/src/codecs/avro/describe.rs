//! Makes a schema for values of known types.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::codecs::Outline;
use crate::codecs::model::Logical;
use crate::schema::{Field, Type};

/// A field's property that holds its real name, where that is none that Avro allows.
pub(super) const REAL_NAME: &str = "penstock.name";

const NAMESPACE: &str = "penstock";

/// Whether a type of this full name is one that [`describe`] made.
pub fn is_described(name: &str) -> bool {
    matches!(name.split_once('.'), Some((NAMESPACE, _)))
}

/// The schema, as JSON, for keys or values of this outline.
pub fn describe(outline: &Outline) -> String {
    let name = format!("{NAMESPACE}.{}", outline.name);
    Definitions::default()
        .kind(&outline.kind, &name)
        .to_string()
}

/// The names that are defined so far.
#[derive(Default)]
struct Definitions(HashSet<String>);

impl Definitions {
    /// A record is named by its path, so that it keeps its name from version to version.
    fn kind(&mut self, kind: &Type, name: &str) -> Value {
        let logical = |base, logical| json!({"type": base, "logicalType": logical});
        let decimal = |precision, scale| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale});
        match kind {
            Type::Boolean => json!("boolean"),
            Type::Int16 => json!({"type": "int", "connect.type": "int16"}),
            Type::Int32 => json!("int"),
            Type::Int64 => json!("long"),
            Type::Uint64 => decimal(20, 0),
            Type::Float32 => json!("float"),
            Type::Float64 => json!("double"),
            &Type::Decimal { precision, scale } => decimal(precision, scale),
            Type::Text => json!("string"),
            Type::Bytes => json!("bytes"),
            Type::Uuid => logical("string", "uuid"),
            Type::Date => logical("int", "date"),
            Type::Time => logical("long", "time-micros"),
            Type::DateTime => logical("long", "local-timestamp-micros"),
            Type::Timestamp => logical("long", "timestamp-micros"),
            Type::Json => json!({"type": "string", "connect.name": Logical::Json.connect_name()}),
            Type::List(item) => json!({"type": "array", "items": ["null", self.kind(item, name)]}),
            Type::Map(value) => json!({"type": "map", "values": ["null", self.kind(value, name)]}),
            Type::Numeric => {
                let name = Logical::VariableDecimal.connect_name();
                let fields =
                    json!([{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]);
                match self.0.insert(name.to_owned()) {
                    true => {
                        json!({"type": "record", "name": name, "connect.name": name, "fields": fields})
                    }
                    false => json!(name),
                }
            }
            Type::Struct(fields) => match self.0.insert(name.to_owned()) {
                true => {
                    json!({"type": "record", "name": name, "fields": self.fields(fields, name)})
                }
                false => json!(name),
            },
        }
    }

    fn fields(&mut self, fields: &[Field], record: &str) -> Vec<Value> {
        let mut taken: HashSet<_> = fields.iter().map(|it| it.name.clone()).collect();
        let is_envelope = record.split('.').eq([NAMESPACE, Outline::ENVELOPE]);
        let describe = |field: &Field| {
            let mut name = allowed(&field.name);
            while name != field.name && !taken.insert(name.clone()) {
                name.push('_');
            }
            let kind = match &*name {
                "before" | "after" if is_envelope => {
                    self.kind(&field.kind, &format!("{NAMESPACE}.Value"))
                }
                // Its members come and go, and are often null, which must not change the schema.
                "source" if is_envelope => {
                    json!({"type": "map", "values": ["null", "boolean", "long", "double", "string"]})
                }
                _ => self.kind(&field.kind, &format!("{record}.{name}_record")),
            };
            let mut described = match field.required {
                true => json!({"name": name, "type": kind}),
                false => json!({"name": name, "type": ["null", kind], "default": null}),
            };
            if name != field.name {
                described[REAL_NAME] = json!(field.name);
            }
            described
        };
        fields.iter().map(describe).collect()
    }
}

fn allowed(name: &str) -> String {
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    match name.bytes().next() {
        None | Some(b'0'..=b'9') => format!("_{name}"),
        _ => name,
    }
}
