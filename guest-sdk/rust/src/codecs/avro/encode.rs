//! Turns JSON into one datum.

use crate::codecs::model::{Id, Logical, Member, Model, Node, Shape};
use crate::codecs::strict::{self, Fit};
use crate::codecs::{Misfit, varint};
use crate::json::{Kind, MAX_DEPTH, Part, Tree};

/// The branches of nested unions can be combined in more ways than there is time to try.
const TRIES_PER_BYTE: usize = 64;

pub(super) struct Writer<'a> {
    model: &'a Model,
    out: &'a mut Vec<u8>,
    tries_left: usize,
    /// How many defaults it is inside. One has no logical types, and a character for each byte.
    defaults: usize,
}

impl<'a> Writer<'a> {
    /// For JSON of this length.
    pub fn new(model: &'a Model, length: usize, out: &'a mut Vec<u8>) -> Self {
        Self {
            model,
            out,
            tries_left: (length + model.nodes.len()).saturating_mul(TRIES_PER_BYTE),
            defaults: 0,
        }
    }

    pub fn value(&mut self, id: Id, part: Part<'_>) -> Fit {
        let node = &self.model.nodes[id];
        let is_default = self.defaults > 0;
        match &node.shape {
            Shape::Null if part.kind() == Kind::Null => {}
            Shape::Boolean => self.out.push(strict::boolean(part)?.into()),
            Shape::Int | Shape::Long => long(node.read_integer(part)?, self.out),
            Shape::Float if is_default && let Ok(it) = part.text().parse::<f32>() => {
                self.out.extend(it.to_le_bytes())
            }
            Shape::Float => self.out.extend(strict::single(part)?.to_le_bytes()),
            Shape::Double => self.out.extend(strict::double(part)?.to_le_bytes()),
            Shape::String if is_default => bytes(strict::string(part)?.as_bytes(), self.out),
            Shape::String => bytes(node.read_text(part)?.as_bytes(), self.out),
            Shape::Fixed(_) => self.binary(node, part)?,
            Shape::Bytes => {
                let start = self.out.len();
                self.binary(node, part)?;
                varint::prefix_length(start, |length| length * 2, self.out);
            }
            Shape::Enum(symbols) => {
                let find = |text: &str| symbols.iter().position(|it| it == text);
                long(
                    strict::parsed(part, "a symbol of its enum", find)? as i64,
                    self.out,
                );
            }
            Shape::Array(item) => self.block(*item, part, Kind::Array)?,
            Shape::Map(value) => self.block(*value, part, Kind::Object)?,
            Shape::Union(branches) => self.union(branches, part)?,
            Shape::Record(_) if node.logical == Logical::VariableDecimal && !is_default => {
                let (scale, digits) = Node::read_scaled(part)?;
                long(scale.into(), self.out);
                bytes(&digits, self.out);
            }
            Shape::Record(members) => self.record(members, part)?,
            shape => return Err(Misfit::expected(shape.noun(), part)),
        }
        Ok(())
    }

    /// What a field that is left out gets: its default, or else null.
    pub fn absent(&mut self, member: &Member) -> Fit {
        let default = member
            .default
            .as_deref()
            .filter(|_| self.defaults < MAX_DEPTH);
        let text = default.or(self.model.takes_null(member.node).then_some("null"));
        let text = text.ok_or_else(|| Misfit::new("is missing, and has no default"))?;
        self.defaults += 1;
        let written = self.text(member.node, text.as_bytes());
        self.defaults -= 1;
        written.map_err(|_| Misfit::new("is missing, and its default is not of its type"))
    }

    fn text(&mut self, id: Id, json: &[u8]) -> Fit {
        self.value(id, Tree::default().parse(json).map_err(Misfit::new)?)
    }

    fn binary(&mut self, node: &Node, part: Part<'_>) -> Fit {
        if self.defaults > 0 {
            let start = self.out.len();
            return strict::parsed(part, "bytes", |text| {
                text.chars()
                    .try_for_each(|it| it.try_into().ok().map(|byte| self.out.push(byte)))?;
                (!matches!(node.shape, Shape::Fixed(size) if size != self.out.len() - start))
                    .then_some(())
            });
        }
        if node.logical != Logical::BigDecimal {
            return node.read_bytes(part, self.out);
        }
        let (scale, digits) = Node::read_scaled(part)?;
        bytes(&digits, self.out);
        long(scale.into(), self.out);
        Ok(())
    }

    fn block(&mut self, item: Id, part: Part<'_>, kind: Kind) -> Fit {
        let children = strict::children(part, kind)?;
        if let count @ 1.. = children.clone().count() {
            long(count as i64, self.out);
        }
        for (index, child) in children.enumerate() {
            if kind == Kind::Array {
                self.value(item, child).map_err(|it| it.at(index))?;
            } else {
                let name = strict::name(child)?;
                bytes(name.as_bytes(), self.out);
                self.value(item, child).map_err(|it| it.within(&name))?;
            }
        }
        self.out.push(0);
        Ok(())
    }

    fn record(&mut self, members: &[Member], object: Part<'_>) -> Fit {
        let mut given = strict::members(object)?;
        for member in members {
            let written = match given.take(&member.name) {
                Some(part) if let Some(json) = member.disguise(self.model, part) => {
                    self.text(member.node, json)
                }
                Some(part) => self.value(member.node, part),
                None => self.absent(member),
            };
            written.map_err(|it| it.within(&member.name))?;
        }
        given.finish(|name| members.iter().any(|it| it.name == name))
    }

    /// Takes the first branch that fits. Bytes and floats come last, as a string may happen to be
    /// base64, and a whole number is a float too.
    fn union(&mut self, branches: &[Id], part: Part<'_>) -> Fit {
        let (model, start) = (self.model, self.out.len());
        let mut closest: Option<Misfit> = None;
        for round in 0..3 {
            for (index, &branch) in branches.iter().enumerate() {
                let its_round = match model.nodes[branch].shape {
                    Shape::Null if part.kind() != Kind::Null => continue,
                    Shape::Null => 0,
                    Shape::Bytes | Shape::Fixed(_) | Shape::Float | Shape::Double => 2,
                    _ => 1,
                };
                if its_round != round {
                    continue;
                }
                let left = self.tries_left.checked_sub(1);
                self.tries_left =
                    left.ok_or_else(|| Misfit::new("fits no branch of its unions"))?;
                long(index as i64, self.out);
                match self.value(branch, part) {
                    Ok(()) => return Ok(()),
                    Err(misfit) => closest = Some(misfit.or_deeper(closest)),
                }
                self.out.truncate(start);
            }
        }
        let has_choice = branches.iter().filter(|&&it| !model.takes_null(it)).count() > 1;
        let closest = closest.filter(|it| !has_choice || !it.path().is_empty());
        Err(closest.unwrap_or_else(|| Misfit::expected("of one of its union's types", part)))
    }
}

fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

#[inline]
fn long(number: i64, out: &mut Vec<u8>) {
    varint::write(varint::zigzag(number), out);
}
