//! Values as compact JSON.

use std::fmt;

use super::map::Key;
use super::number::Number;
use super::val::Val;

/// Something that JSON cannot hold.
#[derive(Clone, Copy)]
pub enum Unwritable {
    NotFinite,
    Tombstone,
}

/// Writes what jq would in place of anything unwritable, and says so.
pub fn write_json(value: &Val, out: &mut Vec<u8>) -> Result<(), Unwritable> {
    let mut outcome = Ok(());
    match value {
        Val::Null | Val::Missing(_) => out.extend(b"null"),
        Val::Bool(true) => out.extend(b"true"),
        Val::Bool(false) => out.extend(b"false"),
        Val::Node(node) => node.write(out),
        Val::Str(text) => write_string(text, out),
        Val::Tombstone => {
            out.extend(b"null");
            outcome = Err(Unwritable::Tombstone);
        }
        Val::Number(number) => {
            if !number.write(out) {
                let nearest = Number::Float(number.to_f64().clamp(f64::MIN, f64::MAX));
                if !nearest.write(out) {
                    out.extend(b"null");
                }
                outcome = Err(Unwritable::NotFinite);
            }
        }
        Val::Array(elements) => {
            out.push(b'[');
            for element in elements.iter() {
                outcome = write_json(element, out).and(outcome);
                out.push(b',');
            }
            close(out, b']');
        }
        Val::Object(object) => {
            out.push(b'{');
            for (key, value) in object.members() {
                match key {
                    Key::Node(name) => name.write(out),
                    Key::Str(name) => write_string(name, out),
                }
                out.push(b':');
                outcome = write_json(value, out).and(outcome);
                out.push(b',');
            }
            close(out, b'}');
        }
    }
    outcome
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    // With no early exit, the compiler tests many bytes at once.
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text
        .bytes()
        .fold(false, |any, byte| any | needs_escape(byte))
    {
        return serde_json::to_writer(out, text).expect("a vector takes any bytes");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// For text within a program, where NaN is `null`.
pub fn to_json(value: &Val) -> Val {
    if let Val::Node(node) = value
        && !matches!(node.first_byte(), b'[' | b'{')
    {
        return node.json().into();
    }
    value.to_string().into()
}

impl fmt::Display for Val {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        let _ = write_json(self, &mut json);
        formatter.write_str(&String::from_utf8_lossy(&json))
    }
}
