//! What each of the server's types is in JSON and in a schema.

use std::collections::HashMap;

use penstock_sdk::Result;
use penstock_sdk::schema::Type;
use postgres_client::Client;

use crate::sql::select;
use crate::value::Codec;

const TYPE: &str = "
SELECT format_type(oid, $2) AS name, format_type(oid, -1) AS bare_name,
    nullif(typbasetype, 0)::int8 AS base, typtypmod AS base_modifier,
    CASE WHEN typoutput = 'array_out'::regproc THEN typelem::int8 END AS element,
    typdelim AS delimiter, scale(0::money::numeric) AS money_places
FROM pg_type WHERE oid = $1";

/// A type's modifier counts a value's header.
const MODIFIER_BASE: i32 = 4;

/// The digits of a 64-bit integer, which `money` is.
const MONEY_PRECISION: u32 = 19;

#[derive(serde::Deserialize)]
struct Found {
    name: String,
    bare_name: String,
    base: Option<u32>,
    base_modifier: i32,
    element: Option<u32>,
    delimiter: char,
    money_places: u32,
}

/// A type with its domains looked through.
#[derive(Clone)]
pub struct Known {
    pub codec: Codec,
    pub kind: Type,
    /// As in `numeric(12,2)`.
    pub name: String,
    /// With no modifier, so that a cast to it changes no value.
    pub bare_name: String,
}

#[derive(Default)]
pub struct Types(HashMap<(u32, i32), Known>);

impl Types {
    pub fn get(&mut self, client: &mut Client, oid: u32, modifier: i32) -> Result<Known> {
        if let Some(known) = self.0.get(&(oid, modifier)) {
            return Ok(known.clone());
        }
        let found =
            select::<Found>(client, TYPE, &[&oid.to_string(), &modifier.to_string()])?.pop();
        let known = match found {
            // The log may tell of a type that has been dropped since.
            None => Known {
                codec: Codec::Text,
                kind: Type::Text,
                name: "text".into(),
                bare_name: "text".into(),
            },
            Some(found) => match (found.base, found.element) {
                (Some(base), _) => self.get(client, base, found.base_modifier)?,
                (_, Some(element)) => array_of(self.get(client, element, modifier)?, found),
                (None, None) => single(found, modifier),
            },
        };
        self.0.insert((oid, modifier), known.clone());
        Ok(known)
    }
}

fn single(found: Found, modifier: i32) -> Known {
    let (codec, kind) = match &*found.bare_name {
        "boolean" => (Codec::Boolean, Type::Boolean),
        "smallint" => (Codec::Number, Type::Int16),
        "integer" => (Codec::Number, Type::Int32),
        "bigint" | "oid" => (Codec::Number, Type::Int64),
        "real" => (Codec::Number, Type::Float32),
        "double precision" => (Codec::Number, Type::Float64),
        "numeric" => (Codec::Text, numeric(modifier)),
        "money" => {
            let (precision, scale) = (MONEY_PRECISION, found.money_places);
            (
                Codec::Money(scale as usize),
                Type::Decimal { precision, scale },
            )
        }
        "bytea" => (Codec::Bytes, Type::Bytes),
        "uuid" => (Codec::Text, Type::Uuid),
        "date" => (Codec::Moment, Type::Date),
        "timestamp without time zone" => (Codec::Moment, Type::DateTime),
        "timestamp with time zone" => (Codec::Moment, Type::Timestamp),
        "time without time zone" => (Codec::Time, Type::Time),
        "jsonb" => (Codec::Json, Type::Json),
        _ => (Codec::Text, Type::Text),
    };
    Known {
        codec,
        kind,
        name: found.name,
        bare_name: found.bare_name,
    }
}

/// A scale may also be negative, or more than the precision.
fn numeric(modifier: i32) -> Type {
    let bits = u32::try_from(modifier - MODIFIER_BASE).ok();
    match bits.map(|bits| (bits >> 16, bits & 0xffff)) {
        Some((precision, scale)) if scale <= precision => Type::Decimal { precision, scale },
        _ => Type::Numeric,
    }
}

fn array_of(element: Known, found: Found) -> Known {
    let name = match element.codec {
        Codec::Array(..) => found.name,
        _ => element.name + "[]",
    };
    let (codec, kind) = match element.codec {
        // In place, these could not be told from a further dimension.
        Codec::Json | Codec::Array(..) => (Codec::Text, Type::Text),
        codec => (codec, element.kind),
    };
    Known {
        codec: Codec::Array(Box::new(codec), found.delimiter),
        kind: Type::List(Box::new(kind)),
        name,
        bare_name: found.bare_name,
    }
}
