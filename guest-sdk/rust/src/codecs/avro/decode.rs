//! Turns one datum into JSON.

use crate::codecs::Misfit;
use crate::codecs::model::{Id, Logical, MAX_JSON_BYTES, Member, Model, Shape};
use crate::codecs::scalar::write_float;
use crate::json::{MAX_DEPTH, write_string};

type Read<T = ()> = Result<T, Misfit>;

pub(super) struct Reader<'a> {
    model: &'a Model,
    length: usize,
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    /// How long `out` may get.
    limit: usize,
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

    fn value(&mut self, id: Id, depth: usize) -> Read {
        let mut node = &self.model.nodes[id];
        if let Shape::Union(branches) = &node.shape {
            node = &self.model.nodes[*self.choice(branches, "branch of its union")?];
        }
        match &node.shape {
            Shape::Null | Shape::Union(_) => self.out.extend_from_slice(b"null"),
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
            _ if depth == MAX_DEPTH => {
                return Err(Misfit::new(format!(
                    "is nested over {MAX_DEPTH} levels deep"
                )));
            }
            Shape::Array(item) => self.blocks(*b"[]", *item, depth + 1)?,
            Shape::Map(value) => self.blocks(*b"{}", *value, depth + 1)?,
            Shape::Record(members) => self.record(members, depth + 1)?,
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
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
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
        let [first] = self.array()?;
        let mut zigzag = u64::from(first & 0x7f);
        let (mut byte, mut shift) = (first, 7);
        while byte >= 0x80 {
            [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                return Err(Misfit::new("is too large for a long"));
            }
            zigzag |= u64::from(byte & 0x7f) << shift;
            shift += 7;
        }
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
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
