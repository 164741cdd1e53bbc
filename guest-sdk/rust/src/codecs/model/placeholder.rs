//! What Debezium sends for a large value that an update left as it was.

use super::graph::{Id, Member, Model, Shape};
use super::logical::{Logical, UNAVAILABLE};
use crate::codecs::scalar::write_float;
use crate::json::write_string;

/// The UUID of version 3 that is made from it.
const AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// What the disguise for this type would be decoded to.
fn of(model: &Model, id: Id) -> Option<Vec<u8>> {
    let node = &model.nodes[model.without_null(id)];
    let mut out = Vec::new();
    match (&node.shape, node.logical) {
        (Shape::Bytes, logical) => as_bytes(logical, &mut out)?,
        (_, Logical::VariableDecimal) => as_bytes(Logical::decimal(0), &mut out)?,
        // Both are forms of `hstore`.
        (Shape::Map(_), _) | (Shape::String, Logical::Json) => {
            out.extend(format!(r#"{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}"#).bytes());
        }
        (&Shape::Array(item), _) => {
            let item = &model.nodes[model.without_null(item)];
            out.push(b'[');
            match (&item.shape, item.logical) {
                (Shape::String, Logical::Uuid) => write_string(AS_UUID, &mut out),
                (Shape::String, _) => write_string(UNAVAILABLE, &mut out),
                (Shape::Bytes, logical) => as_bytes(logical, &mut out)?,
                (_, Logical::VariableDecimal) => as_bytes(Logical::decimal(0), &mut out)?,
                (Shape::Int | Shape::Long | Shape::Float | Shape::Double, logical) => {
                    for byte in UNAVAILABLE.bytes() {
                        match item.shape {
                            Shape::Int | Shape::Long => {
                                logical.write_integer(byte.into(), &mut out)
                            }
                            _ => write_float(f64::from(byte), &mut out),
                        }
                        out.push(b',');
                    }
                    out.pop();
                }
                _ => return None,
            }
            out.push(b']');
        }
        _ => return None,
    }
    Some(out)
}

fn as_bytes(logical: Logical, out: &mut Vec<u8>) -> Option<()> {
    logical.write_bytes(UNAVAILABLE.as_bytes(), out).ok()
}

impl Model {
    pub fn member(&self, name: &str, node: Id) -> Member {
        let mut label = Vec::new();
        write_string(name, &mut label);
        label.push(b':');
        Member {
            name: name.to_owned(),
            label,
            aliases: Vec::new(),
            node,
            default: None,
            placeholder: of(self, node),
        }
    }
}

impl Member {
    /// Replaces the value from `start` on, if it is the placeholder in disguise.
    #[inline]
    pub fn reveal_placeholder(&self, start: usize, out: &mut Vec<u8>) {
        if self
            .placeholder
            .as_ref()
            .is_some_and(|it| *it == out[start..])
        {
            out.truncate(start);
            write_string(UNAVAILABLE, out);
        }
    }
}
