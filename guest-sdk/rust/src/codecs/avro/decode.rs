//! Turns one datum into JSON.

use crate::codecs::model::{Id, Logical, Member, Model, Shape, Slot};
use crate::codecs::scalar::write_float;
use crate::codecs::{MAX_JSON_BYTES, Misfit, punctuation, varint};
use crate::json::{MAX_DEPTH, write_string};

type Read<T = ()> = Result<T, Misfit>;

pub(super) struct Reader<'a> {
    model: &'a Model,
    length: usize,
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    /// How long `out` may get.
    limit: usize,
    /// Where in `out` the fields of the open projections start and end.
    bounds: Vec<usize>,
    /// Passes over content that cannot be converted.
    is_lenient: bool,
}

impl<'a> Reader<'a> {
    pub fn new(model: &'a Model, bytes: &'a [u8], out: &'a mut Vec<u8>) -> Self {
        Self {
            model,
            length: bytes.len(),
            rest: bytes,
            limit: out.len() + MAX_JSON_BYTES,
            out,
            bounds: Vec::new(),
            is_lenient: false,
        }
    }

    pub fn lenient(mut self) -> Self {
        self.is_lenient = true;
        self
    }

    pub fn datum(mut self) -> Read<usize> {
        self.value(self.model.root, 0)?;
        Ok(self.length - self.rest.len())
    }

    pub fn value(&mut self, id: Id, depth: usize) -> Read {
        let mut node = &self.model.nodes[id];
        while let Shape::Union(branches) = &node.shape {
            node = &self.model.nodes[*self.choice(branches, "branch of its type")?];
        }
        match &node.shape {
            Shape::Null | Shape::Union(_) => self.out.extend_from_slice(b"null"),
            Shape::Constant(json) => self.out.extend_from_slice(json),
            Shape::Refused(misfit) => return Err(misfit.clone()),
            Shape::Boolean => {
                let word = self.boolean()?;
                self.out.extend_from_slice(word);
            }
            Shape::Int => node.logical.write_integer(self.int()?.into(), self.out),
            Shape::Long => node.logical.write_integer(self.long()?, self.out),
            Shape::Float => write_float(f32::from_le_bytes(self.array()?), self.out),
            Shape::Double => write_float(f64::from_le_bytes(self.array()?), self.out),
            Shape::String => self.string(node.logical)?,
            Shape::Bytes if node.logical == Logical::BigDecimal => {
                let inner = self.bytes()?;
                let outer = std::mem::replace(&mut self.rest, inner);
                let (digits, scale) = (self.bytes()?, self.int()?);
                self.rest = outer;
                self.binary(Logical::decimal(scale), digits)?;
            }
            Shape::Bytes => self.bytes().and_then(|it| self.binary(node.logical, it))?,
            Shape::Fixed(size) => self
                .take(*size)
                .and_then(|it| self.binary(node.logical, it))?,
            Shape::Enum(symbols) => {
                write_string(self.choice(symbols, "symbol of its enum")?, self.out)
            }
            Shape::Record(_) if node.logical == Logical::VariableDecimal => {
                let (scale, digits) = (self.int()?, self.bytes()?);
                self.binary(Logical::decimal(scale), digits)?;
            }
            _ if depth == MAX_DEPTH => return Err(Misfit::too_deep()),
            Shape::Array(item) => self.blocks(*b"[]", *item, depth + 1)?,
            Shape::Map(value) => self.blocks(*b"{}", *value, depth + 1)?,
            Shape::Record(members) => self.record(members, depth + 1)?,
            Shape::Projection(members, slots) => self.projection(members, slots, depth + 1)?,
        }
        Ok(())
    }

    fn record(&mut self, members: &[Member], depth: usize) -> Read {
        self.out.push(b'{');
        for member in members {
            self.out.extend_from_slice(&member.label);
            let start = self.out.len();
            (self.value(member.node, depth)).map_err(|it| it.within(&member.name))?;
            member.reveal_placeholder(start, self.out);
            self.out.push(b',');
        }
        self.close(b'}')
    }

    /// Reads the writer's fields, and then puts the reader's in their place.
    fn projection(&mut self, members: &[Member], slots: &[Slot], depth: usize) -> Read {
        let (start, first) = (self.out.len(), self.bounds.len());
        self.bounds.push(start);
        for member in members {
            let start = self.out.len();
            (self.value(member.node, depth)).map_err(|it| it.within(&member.name))?;
            member.reveal_placeholder(start, self.out);
            self.bounds.push(self.out.len());
        }
        let end = self.out.len();
        self.out.push(b'{');
        for slot in slots {
            let bounds = &self.bounds[first + slot.index..];
            self.out.extend_from_slice(&slot.label);
            self.out.extend_from_within(bounds[0]..bounds[1]);
            self.out.push(b',');
        }
        self.bounds.truncate(first);
        self.out.drain(start..end);
        // What is left out was work too.
        self.limit = self
            .limit
            .saturating_sub(end.saturating_sub(self.out.len()));
        self.close(b'}')
    }

    fn blocks(&mut self, [open, close]: [u8; 2], item: Id, depth: usize) -> Read {
        self.out.push(open);
        let mut index = 0;
        loop {
            let count = self.long()?;
            match count {
                0 => return self.close(close),
                // The block's size follows, for a reader that skips it.
                ..0 => drop(self.long()?),
                _ => {}
            }
            // Each item makes at least a digit and a comma.
            self.check_room(count.unsigned_abs().saturating_mul(2))?;
            for _ in 0..count.unsigned_abs() {
                if open == b'{' {
                    self.string(Logical::Plain)?;
                    self.out.push(b':');
                }
                self.value(item, depth).map_err(|it| it.at(index))?;
                self.out.push(b',');
                self.check_room(0)?;
                index += 1;
            }
        }
    }

    fn close(&mut self, bracket: u8) -> Read {
        punctuation::close(bracket, self.out);
        self.check_room(0)
    }

    #[inline]
    fn check_room(&self, wanted: u64) -> Read {
        match wanted.saturating_add(self.out.len() as u64) <= self.limit as u64 {
            true => Ok(()),
            false => Err(Misfit::too_large()),
        }
    }

    fn string(&mut self, logical: Logical) -> Read {
        let text = simdutf8::basic::from_utf8(self.bytes()?);
        let text = text.map_err(|_| Misfit::new("is not UTF-8"));
        let written = text.and_then(|text| logical.write_text(text, self.out));
        if self.is_lenient { Ok(()) } else { written }
    }

    fn binary(&mut self, logical: Logical, bytes: &[u8]) -> Read {
        let written = logical.write_bytes(bytes, self.out);
        if self.is_lenient { Ok(()) } else { written }
    }

    fn boolean(&mut self) -> Read<&'static [u8]> {
        match self.array()? {
            [0] => Ok(b"false"),
            [1] => Ok(b"true"),
            [other] => Err(Misfit::new(format!(
                "is the byte {other}, which is not a boolean"
            ))),
        }
    }

    #[inline]
    fn choice<T>(&mut self, among: &'a [T], what: &str) -> Read<&'a T> {
        let index = self.long()?;
        let found = usize::try_from(index).ok().and_then(|it| among.get(it));
        found.ok_or_else(|| Misfit::new(format!("has the index {index}, which is no {what}")))
    }

    #[inline]
    fn int(&mut self) -> Read<i32> {
        (self.long()?.try_into()).map_err(|_| Misfit::new("is too large for an int"))
    }

    #[inline]
    fn long(&mut self) -> Read<i64> {
        match varint::read(&mut self.rest) {
            Some(number) => Ok(varint::unzigzag(number)),
            None if self.rest.is_empty() => Err(Misfit::new("is cut off")),
            None => Err(Misfit::new("is too large for a long")),
        }
    }

    #[inline]
    fn bytes(&mut self) -> Read<&'a [u8]> {
        match self.long()? {
            ..0 => Err(Misfit::new("has a negative length")),
            length => self.take(length.try_into().unwrap_or(usize::MAX)),
        }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    #[inline]
    fn take(&mut self, length: usize) -> Read<&'a [u8]> {
        (self.rest.split_off(..length)).ok_or_else(|| Misfit::new("is cut off"))
    }
}
