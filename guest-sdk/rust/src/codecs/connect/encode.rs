//! Turns plain JSON into a payload.

use super::parse::{is_entry, parse};
use crate::codecs::model::{Id, Logical, Member, Model, Node, Shape};
use crate::codecs::scalar::{write_base64, write_float, write_integer};
use crate::codecs::strict::{self, Fit};
use crate::codecs::{
    Misfit,
    punctuation::{close, label},
};
use crate::json::{Kind, Part, Tree, write_string};
use crate::{Result, code};

/// Wraps values with one schema.
#[derive(Debug)]
pub struct Encoder {
    /// All that comes before a payload.
    head: Vec<u8>,
    model: Model,
}

impl Encoder {
    /// Takes what stands under `schema` in Connect's JSON. The error says what is wrong with it.
    pub fn new(schema: &str) -> Result<Self, String> {
        let mut tree = Tree::default();
        let schema = tree
            .parse(schema.as_bytes())
            .map_err(|error| error.message)?;
        let mut head = br#"{"schema":"#.to_vec();
        schema.write(&mut head);
        head.extend(br#","payload":"#);
        parse(schema).map(|model| Self { head, model })
    }

    /// Appends the wrapped value. One that does not fit is `invalid-record`.
    pub fn encode(&self, value: Part<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(&self.head);
        (self.value(self.model.root, value, out))
            .map_err(|it| it.into_error(code::INVALID_RECORD))?;
        out.push(b'}');
        Ok(())
    }

    fn value(&self, id: Id, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
        let node = &self.model.nodes[self.model.without_null(id)];
        match &node.shape {
            _ if part.kind() == Kind::Null && self.model.takes_null(id) => part.write(out),
            Shape::Boolean => strict::boolean(part).map(|_| part.write(out))?,
            Shape::Int | Shape::Long => write_integer(node.read_integer(part)?, out),
            Shape::Float => write_float(strict::single(part)?, out),
            Shape::Double => write_float(strict::double(part)?, out),
            Shape::String => write_string(&node.read_text(part)?, out),
            Shape::Bytes => {
                let mut bytes = Vec::new();
                node.read_bytes(part, &mut bytes)?;
                write_base64(&bytes, out);
            }
            &Shape::Array(item) => {
                out.push(b'[');
                for (index, child) in strict::children(part, Kind::Array)?.enumerate() {
                    self.value(item, child, out).map_err(|it| it.at(index))?;
                    out.push(b',');
                }
                close(b']', out);
            }
            &Shape::Map(item) => {
                out.push(b'{');
                for child in strict::children(part, Kind::Object)? {
                    label(child, out);
                    (self.value(item, child, out))
                        .map_err(|it| it.within(&child.name().unwrap_or_default()))?;
                    out.push(b',');
                }
                close(b'}', out);
            }
            _ if node.logical == Logical::VariableDecimal => {
                let (scale, digits) = Node::read_scaled(part)?;
                out.extend(format!(r#"{{"scale":{scale},"value":"#).bytes());
                write_base64(&digits, out);
                out.push(b'}');
            }
            Shape::Record(members) => self.record(members, is_entry(node), part, out)?,
            shape => return Err(Misfit::expected(shape.noun(), part)),
        }
        Ok(())
    }

    fn record(
        &self,
        members: &[Member],
        is_entry: bool,
        object: Part<'_>,
        out: &mut Vec<u8>,
    ) -> Fit {
        let mut given = strict::members(object)?;
        out.push(if is_entry { b'[' } else { b'{' });
        for member in members {
            if !is_entry {
                out.extend_from_slice(&member.label);
            }
            (self.member(member, given.take(&member.name), out))
                .map_err(|it| it.within(&member.name))?;
            out.push(b',');
        }
        close(if is_entry { b']' } else { b'}' }, out);
        given.finish(|name| members.iter().any(|it| it.name == name))
    }

    fn member(&self, member: &Member, part: Option<Part<'_>>, out: &mut Vec<u8>) -> Fit {
        let Some(part) = part else {
            let null = self.model.takes_null(member.node).then_some("null");
            let text = member.default.as_deref().or(null);
            let text = text.ok_or_else(|| Misfit::new("is missing, and has no default"))?;
            return Tree::default()
                .parse(text.as_bytes())
                .map(|it| it.write(out))
                .map_err(Misfit::new);
        };
        match member.disguise(&self.model, part) {
            Some(json) => self.value(
                member.node,
                Tree::default().parse(json).map_err(Misfit::new)?,
                out,
            ),
            None => self.value(member.node, part, out),
        }
    }
}
