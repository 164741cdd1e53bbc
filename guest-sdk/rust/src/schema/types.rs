//! What a schema can say.

use serde::{Deserialize, Serialize};

/// The fields of a JSON object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Schema {
    /// In the order of the source's columns.
    pub fields: Vec<Field>,
    /// The fields of the primary key, in its order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The value is a change event, and the fields are those of its `before` and `after`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes: bool,
}

impl Schema {
    /// The schema of a plain record with no key.
    pub fn new(fields: Vec<Field>) -> Self {
        Self {
            fields,
            ..Self::default()
        }
    }
}

/// A member of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// What it holds.
    #[serde(rename = "type")]
    pub kind: Type,
    /// The source never gives it null.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// Its type at the source, for a destination that knows that system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

impl Field {
    /// A field that may be null.
    pub fn new(name: impl Into<String>, kind: Type) -> Self {
        Self {
            name: name.into(),
            kind,
            required: false,
            native: None,
        }
    }
}

/// A type as its own system writes it. It is foreign text, so a sink must check it before any use
/// in a statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Native {
    /// Such as `postgresql` or `mysql`.
    pub system: String,
    /// Such as `character varying(20)[]`.
    pub name: String,
}

/// A type, and how its values are written in JSON. Any of them may also be null.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Type {
    /// `true` or `false`.
    Boolean,
    /// A whole number of 16 bits.
    Int16,
    /// A whole number of 32 bits.
    Int32,
    /// A whole number of 64 bits.
    Int64,
    /// A whole number of 64 bits with no sign.
    Uint64,
    /// A number of single precision, or `"NaN"`, `"Infinity"` or `"-Infinity"`.
    Float32,
    /// The same, of double precision.
    Float64,
    /// Exact digits, as a number or in a string: `12.30` or `"12.30"`.
    Decimal {
        /// How many digits in all.
        precision: u32,
        /// How many of them follow the point.
        scale: u32,
    },
    /// The same, with any number of digits on each side of the point.
    Numeric,
    /// A string.
    Text,
    /// A string in base64.
    Bytes,
    /// `"0b0e6f4e-5f5c-4d3a-9c57-2f0e4a1b7c11"`.
    Uuid,
    /// `"2024-02-29"`.
    Date,
    /// A time of day, `"23:59:07.120"`.
    Time,
    /// A date and time in no zone, `"2024-02-29T23:59:07"`.
    DateTime,
    /// A moment, `"2024-02-29T23:59:07.120Z"`.
    Timestamp,
    /// Any JSON, in place.
    Json,
    /// An array.
    List(Box<Type>),
    /// An object with any names, whose values are of one type.
    Map(Box<Type>),
    /// An object with these fields.
    Struct(Vec<Field>),
}
