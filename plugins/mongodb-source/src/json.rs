//! BSON as JSON, written straight from its bytes.

use std::fmt;

use bson::spec::BinarySubtype;
use bson::{
    RawArray, RawBinaryRef, RawBsonRef, RawDbPointerRef, RawDocument, RawDocumentBuf, cstr,
};
use penstock_sdk::cdc::{Object, Value, write_array};

use crate::settings::Values;

/// More than the server allows, and little enough for the stack.
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy)]
pub struct Writer {
    pub values: Values,
    /// Writing stops once the JSON would be longer, since it can be many times the size of BSON.
    pub limit: usize,
}

/// Why a document has no JSON.
#[derive(Debug)]
pub enum Fault {
    TooLarge,
    Malformed(Flaw),
}

#[derive(Debug)]
pub struct Flaw {
    /// From the inside out.
    path: Vec<String>,
    why: String,
}

type Written = Result<(), Fault>;

impl Writer {
    pub fn document(self, document: &RawDocument) -> Result<Vec<u8>, Fault> {
        let mut out = Vec::with_capacity(document.as_bytes().len().min(self.limit) + 64);
        self.write(document, &mut out).map(|()| out)
    }

    /// Appends it. What `out` has already counts towards the limit.
    pub fn write(self, document: &RawDocument, out: &mut Vec<u8>) -> Written {
        self.object(document, 0, out)
    }

    pub fn unlimited(self) -> Self {
        let limit = usize::MAX;
        Self { limit, ..self }
    }

    fn object(self, document: &RawDocument, depth: usize, out: &mut Vec<u8>) -> Written {
        let mut object = Object::new(out);
        for member in document.iter_elements() {
            let member = member?;
            let name = member.key().as_str();
            (member.value().map_err(Fault::from))
                .and_then(|value| self.value(value, depth + 1, object.member(name)))
                .map_err(|fault| fault.within(name))?;
        }
        object.end();
        Ok(())
    }

    fn array(self, array: &RawArray, depth: usize, out: &mut Vec<u8>) -> Written {
        write_array(array, out, |index, item, out| {
            (item.map_err(Fault::from))
                .and_then(|item| self.value(item, depth + 1, out))
                .map_err(|fault| fault.within(&index.to_string()))
        })
    }

    fn value(self, value: RawBsonRef<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        let room = self.limit.saturating_sub(out.len());
        match value {
            _ if depth > MAX_DEPTH => return Err(Fault::malformed("it is nested too deeply")),
            _ if room == 0 => return Err(Fault::TooLarge),
            RawBsonRef::Document(document) => self.object(document, depth, out)?,
            RawBsonRef::Array(array) => self.array(array, depth, out)?,
            RawBsonRef::String(text) if !fits(text, room) => return Err(Fault::TooLarge),
            RawBsonRef::JavaScriptCodeWithScope(script) => {
                let mut object = Object::new(out).with("$code", Value::Text(script.code));
                self.object(script.scope, depth, object.member("$scope"))?;
                object.end();
            }
            _ if self.values == Values::Plain => plain(value, out),
            _ => extended(value, out),
        }
        Ok(())
    }
}

/// Allows for control characters, of which most take six bytes.
fn fits(text: &str, room: usize) -> bool {
    let is_long = |byte: &u8| *byte < b' ' && !b"\n\r\t\x08\x0c".contains(byte);
    text.len() <= room / 6 || text.len() + 5 * text.bytes().filter(is_long).count() <= room
}

/// As `docs/plugins/change-events.md` has it. What has no place there is written as extended JSON.
fn plain(value: RawBsonRef<'_>, out: &mut Vec<u8>) {
    match value {
        RawBsonRef::Int32(number) => Value::Int(number.into()).write(out),
        RawBsonRef::Int64(number) => Value::Int(number).write(out),
        RawBsonRef::Double(number) => Value::Double(number).write(out),
        RawBsonRef::Decimal128(number) => Value::Decimal(&number.to_string()).write(out),
        RawBsonRef::ObjectId(id) => Value::Text(&id.to_hex()).write(out),
        RawBsonRef::DateTime(time) => {
            let time = time.timestamp_millis();
            Value::Instant(time.div_euclid(1000), time.rem_euclid(1000) as u32 * 1000).write(out);
        }
        RawBsonRef::Binary(RawBinaryRef { subtype, bytes }) => match bytes.try_into() {
            Ok(bytes) if subtype == BinarySubtype::Uuid => {
                Value::Text(&bson::Uuid::from_bytes(bytes).to_string()).write(out);
            }
            _ => Value::Binary(bytes).write(out),
        },
        _ => extended(value, out),
    }
}

/// Canonical Extended JSON, version 2, for a value that holds no others.
fn extended(value: RawBsonRef<'_>, out: &mut Vec<u8>) {
    let text = |tag, text: &str, out: &mut Vec<u8>| tagged(tag, Value::Text(text), out);
    match value {
        RawBsonRef::Null => Value::Null.write(out),
        RawBsonRef::Boolean(value) => Value::Bool(value).write(out),
        RawBsonRef::String(text) => Value::Text(text).write(out),
        RawBsonRef::Int32(number) => text("$numberInt", &number.to_string(), out),
        RawBsonRef::Int64(number) => text("$numberLong", &number.to_string(), out),
        RawBsonRef::Double(number) if number.is_finite() => {
            text("$numberDouble", &format!("{number:?}"), out);
        }
        RawBsonRef::Double(number) => tagged("$numberDouble", Value::Double(number), out),
        RawBsonRef::Decimal128(number) => text("$numberDecimal", &number.to_string(), out),
        RawBsonRef::ObjectId(id) => text("$oid", &id.to_hex(), out),
        RawBsonRef::Symbol(symbol) => text("$symbol", symbol, out),
        RawBsonRef::JavaScriptCode(code) => text("$code", code, out),
        RawBsonRef::Undefined => tagged("$undefined", Value::Bool(true), out),
        RawBsonRef::MinKey => tagged("$minKey", Value::Int(1), out),
        RawBsonRef::MaxKey => tagged("$maxKey", Value::Int(1), out),
        RawBsonRef::DateTime(time) => {
            let time = time.timestamp_millis().to_string();
            nested("$date", &[("$numberLong", Value::Text(&time))], out);
        }
        RawBsonRef::Binary(RawBinaryRef { subtype, bytes }) => {
            let subtype = hex::encode([u8::from(subtype)]);
            let subtype = ("subType", Value::Text(&subtype));
            nested("$binary", &[("base64", Value::Binary(bytes)), subtype], out);
        }
        RawBsonRef::Timestamp(time) => {
            let increment = ("i", Value::UInt(time.increment.into()));
            let time = ("t", Value::UInt(time.time.into()));
            nested("$timestamp", &[time, increment], out);
        }
        RawBsonRef::RegularExpression(regex) => {
            let pattern = ("pattern", Value::Text(regex.pattern.as_str()));
            let options = ("options", Value::Text(regex.options.as_str()));
            nested("$regularExpression", &[pattern, options], out);
        }
        RawBsonRef::DbPointer(pointer) => db_pointer(pointer, out),
        RawBsonRef::Document(_) | RawBsonRef::Array(_) | RawBsonRef::JavaScriptCodeWithScope(_) => {
            unreachable!("`Writer::value` takes those that hold others")
        }
    }
}

/// The crate keeps its parts private, so they are taken from a document that holds it alone.
fn db_pointer(pointer: RawDbPointerRef<'_>, out: &mut Vec<u8>) {
    let mut document = RawDocumentBuf::new();
    document.append(cstr!(""), RawBsonRef::DbPointer(pointer));
    // Two lengths, a type and an empty name; then the text, a NUL, 12 bytes of id and a NUL.
    let bytes = &document.as_bytes()[10..];
    let (name, id) = bytes.split_at(bytes.len() - 14);
    let id = format!(r#"{{"$oid":"{}"}}"#, hex::encode(&id[1..13]));
    let name = String::from_utf8_lossy(name);
    let (name, id) = (Value::Text(&name), Value::Json(id.as_bytes()));
    nested("$dbPointer", &[("$ref", name), ("$id", id)], out);
}

fn tagged(tag: &str, value: Value<'_>, out: &mut Vec<u8>) {
    Object::new(out).with(tag, value).end();
}

fn nested(tag: &str, members: &[(&str, Value<'_>)], out: &mut Vec<u8>) {
    let mut outer = Object::new(out);
    Object::new(outer.member(tag)).with_all(members).end();
    outer.end();
}

impl Fault {
    fn malformed(why: impl fmt::Display) -> Self {
        let (path, why) = (Vec::new(), why.to_string());
        Self::Malformed(Flaw { path, why })
    }

    /// Notes that the fault is inside the member of this name.
    pub fn within(mut self, name: &str) -> Self {
        if let Self::Malformed(flaw) = &mut self {
            flaw.path.push(name.to_owned());
        }
        self
    }
}

impl From<bson::error::Error> for Fault {
    fn from(error: bson::error::Error) -> Self {
        match error.kind {
            bson::error::ErrorKind::Utf8Encoding { .. } => Self::malformed("its text is not UTF-8"),
            kind => Self::malformed(error.message.unwrap_or_else(|| kind.to_string())),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<_> = self.path.iter().rev().map(String::as_str).collect();
        write!(formatter, "at {:?}, {}", path.join("."), self.why)
    }
}
