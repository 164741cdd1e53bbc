//! Protobuf's binary encoding, to and from JSON in the forms of [`Type`](crate::schema::Type).
//!
//! Fields have the names of the `.proto` file, and every one is written: an unset one as null, or
//! as its zero if Protobuf cannot tell the two apart. The well-known types are converted.
//!
//! ```
//! use penstock_sdk::codecs::protobuf::Protobuf;
//!
//! let file = "syntax = 'proto3'; message Order { int64 id = 1; optional string note = 2; }";
//! let mut protobuf = Protobuf::parse(&[("order.proto", file)])?;
//! let mut json = Vec::new();
//! protobuf.decode(protobuf.message(Some("Order"))?, &[8, 7], &mut json)?;
//! assert_eq!(json, br#"{"id":7,"note":null}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compile;
mod decode;
mod encode;
mod known;
mod layout;
#[cfg(test)]
mod tests;
mod types;
mod wire;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use protox::prost_reflect::DescriptorPool;

pub use self::compile::imports;
use self::decode::{Reader, Scratch};
use self::layout::Layout;
use super::varint;
use crate::json::Part;
use crate::schema::Schema;
use crate::{Result, code};

/// A compiled `.proto` file.
#[derive(Debug)]
pub struct Protobuf {
    pool: DescriptorPool,
    layout: Layout,
    scratch: Scratch,
}

/// One of the types of message in a [`Protobuf`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Message(usize);

impl Protobuf {
    /// Compiles the last of these names and texts, which may import the others. A text may also be
    /// a descriptor in base64. The error says what is wrong, and where.
    pub fn parse(files: &[(&str, &str)]) -> Result<Self, String> {
        let root = compile::compile(files)?;
        Ok(Self {
            pool: root.parent_pool().clone(),
            layout: Layout::new(&root),
            scratch: Scratch::default(),
        })
    }

    /// One of those files as a descriptor in base64, which is how a registry's clients send it.
    pub fn descriptor(&self, name: &str) -> Option<String> {
        Some(BASE64_STANDARD.encode(self.pool.get_file_by_name(name)?.encode_to_vec()))
    }

    /// The message of this name, with or without its package, or else the file's first.
    pub fn message(&self, name: Option<&str>) -> Result<Message, String> {
        let Layout { messages, top, .. } = &self.layout;
        let Some(name) = name.map(|name| name.trim_start_matches('.')) else {
            return Ok(Message(*top.first().ok_or("it defines no message")?));
        };
        let own = (0..messages.len()).filter(|&id| !messages[id].indexes.is_empty());
        let is_it = |&id: &usize| {
            let rest = messages[id].name.strip_suffix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let found = own.filter(is_it).min_by_key(|&id| messages[id].name.len());
        found.map(Message).ok_or_else(|| {
            let names = Vec::from_iter(top.iter().map(|&id| &*messages[id].name));
            format!("it has no message {name:?}, but {}", names.join(", "))
        })
    }

    /// Takes off the indexes by which Confluent's framing names a message.
    pub fn read_indexes(&self, bytes: &mut &[u8]) -> Option<Message> {
        let mut next = || usize::try_from(varint::unzigzag(varint::read(bytes)?)).ok();
        let (count, mut among, mut found) = (next()?, &self.layout.top, self.layout.top.first());
        for _ in 0..count {
            found = among.get(next()?);
            among = &self.layout.messages[*found?].children;
        }
        found.copied().map(Message)
    }

    /// Appends those indexes.
    pub fn write_indexes(&self, message: Message, out: &mut Vec<u8>) {
        match &self.layout.messages[message.0].indexes[..] {
            [0] => out.push(0),
            indexes => {
                for &number in [indexes.len()].iter().chain(indexes) {
                    varint::write(varint::zigzag(number as i64), out);
                }
            }
        }
    }

    /// The types of the JSON, unless it is not an object with known fields.
    pub fn schema(&self, message: Message) -> Option<Schema> {
        types::schema(&self.layout, message.0)
    }

    /// Appends a message as one line of JSON. Fields that the schema lacks are passed over. The
    /// error is `malformed-record`.
    pub fn decode(&mut self, message: Message, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let read = Reader::new(&self.layout, bytes, &mut self.scratch, out).root(message.0);
        read.map_err(|misfit| misfit.into_error(code::MALFORMED_RECORD))
    }

    /// Appends a value as a message. Nothing is rounded or left out: one that does not fit is
    /// `invalid-record`, with the path in the detail `field`.
    pub fn encode(&self, message: Message, value: Part<'_>, out: &mut Vec<u8>) -> Result<()> {
        let written = encode::message(&self.layout, message.0, value, out);
        written.map_err(|misfit| misfit.into_error(code::INVALID_RECORD))
    }
}
