//! Turns a message into JSON. Its fields may come in any order and more than once, so they are
//! listed first, and then written in the order of the schema.

use std::ops::Range;

use super::known::Known;
use super::layout::{Field, Kind, Layout, Message, Presence};
use super::wire::{Cursor, DELIMITED, GROUP, GROUP_END, Value, check_depth};
use crate::codecs::punctuation::close;
use crate::codecs::scalar::{Decimal, write_base64, write_float, write_integer};
use crate::codecs::strict::Fit;
use crate::codecs::{MAX_JSON_BYTES, Misfit, varint};
use crate::json::write_string;

/// Stacks that are kept from message to message.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    seen: Vec<Seen>,
    /// Of the open maps: where in the output each entry and its key are.
    entries: Vec<(Range<usize>, usize)>,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    /// Its place in the message's fields.
    field: usize,
    value: Value,
}

/// A stretch of [`Scratch::seen`].
type Run = Range<usize>;

pub(super) struct Reader<'a> {
    layout: &'a Layout,
    input: &'a [u8],
    seen: &'a mut Vec<Seen>,
    entries: &'a mut Vec<(Range<usize>, usize)>,
    limit: usize,
    out: &'a mut Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(
        layout: &'a Layout,
        input: &'a [u8],
        scratch: &'a mut Scratch,
        out: &'a mut Vec<u8>,
    ) -> Self {
        let Scratch { seen, entries } = scratch;
        seen.clear();
        entries.clear();
        Self {
            layout,
            input,
            seen,
            entries,
            limit: out.len() + MAX_JSON_BYTES,
            out,
        }
    }

    pub fn root(mut self, id: usize) -> Fit {
        let (wire, bits, start) = (DELIMITED, self.input.len() as u64, 0);
        let value = Value { wire, bits, start };
        self.seen.push(Seen { field: 0, value });
        self.message(id, 0..1, 0)
    }

    /// A message that comes in several pieces is all of them merged.
    fn message(&mut self, id: usize, pieces: Run, depth: usize) -> Fit {
        check_depth(depth)?;
        let message = &self.layout.messages[id];
        let all = self.list(message, pieces, depth)?;
        let last = |index| {
            self.run(index, &all)
                .last()
                .map_or_else(Value::default, |at| self.seen[at].value)
        };
        match message.known {
            None => self.object(message, &all, depth + 1)?,
            Some(Known::Wrapper) => self.field(&message.fields[0], all.clone(), depth + 1)?,
            Some(Known::Value) => match self.seen[all.clone()]
                .iter()
                .max_by_key(|it| it.value.start)
            {
                Some(&Seen { field, .. }) => {
                    self.single(&message.fields[field], self.run(field, &all), depth)?
                }
                None => self.out.extend_from_slice(b"null"),
            },
            Some(Known::Temporal(kind)) => {
                kind.write([0, 1, 2, 3].map(|it| last(it).bits as i64), self.out)?
            }
            Some(Known::Decimal) => {
                let digits = Some(last(0))
                    .filter(|it| it.wire == DELIMITED)
                    .unwrap_or_default();
                let number = Decimal::from_bytes(digits.content(self.input), last(2).bits as i32);
                (number.ok_or_else(|| Misfit::new("is a decimal of over 20,000 digits"))?)
                    .write(self.out);
            }
        }
        self.seen.truncate(all.start);
        match self.out.len() <= self.limit {
            true => Ok(()),
            false => Err(Misfit::too_large()),
        }
    }

    /// Adds the values of the known fields to `seen`, sorted by field.
    fn list(&mut self, message: &Message, pieces: Run, depth: usize) -> Fit<Run> {
        let start = self.seen.len();
        for piece in pieces {
            let mut cursor = Cursor::new(self.input, self.seen[piece].value);
            while !cursor.rest.is_empty() {
                let (number, value) = cursor.field(depth)?;
                if value.wire == GROUP_END {
                    return Err(Misfit::new("ends a group that it did not start"));
                }
                let Ok(index) = message
                    .fields
                    .binary_search_by_key(&number, |it| it.number.into())
                else {
                    continue;
                };
                let field = &message.fields[index];
                let is_list = matches!(field.presence, Presence::List | Presence::Packed);
                if value.wire != field.wire
                    && !(is_list && value.wire == DELIMITED && field.wire != GROUP)
                {
                    return Err(Misfit::new("was written as another type").within(&field.name));
                }
                self.seen.push(Seen {
                    field: index,
                    value,
                });
            }
        }
        if !self.seen[start..].is_sorted_by_key(|it| it.field) {
            self.seen[start..].sort_unstable_by_key(|it| (it.field, it.value.start));
        }
        Ok(start..self.seen.len())
    }

    /// The values of one field.
    fn run(&self, field: usize, all: &Run) -> Run {
        let before =
            |field| all.start + self.seen[all.clone()].partition_point(|it| it.field < field);
        before(field)..before(field + 1)
    }

    fn object(&mut self, message: &Message, all: &Run, depth: usize) -> Fit {
        self.out.push(b'{');
        let mut next = all.start;
        for (index, field) in message.fields.iter().enumerate() {
            let count = self.seen[next..all.end]
                .iter()
                .take_while(|it| it.field == index)
                .count();
            let mut run = next..next + count;
            next = run.end;
            if field.oneof.is_some() && count > 0 {
                // Setting a member of a `oneof` clears the others.
                let is_rival =
                    |it: &&Seen| it.field != index && message.fields[it.field].oneof == field.oneof;
                let cleared = self.seen[all.clone()]
                    .iter()
                    .filter(is_rival)
                    .map(|it| it.value.start)
                    .max();
                run.start +=
                    self.seen[run.clone()].partition_point(|it| Some(it.value.start) < cleared);
            }
            self.out.extend_from_slice(&field.label);
            (self.field(field, run, depth)).map_err(|it| it.within(&field.name))?;
            self.out.push(b',');
        }
        close(b'}', self.out);
        Ok(())
    }

    fn field(&mut self, field: &Field, run: Run, depth: usize) -> Fit {
        match field.presence {
            Presence::Optional if run.is_empty() => self.out.extend_from_slice(b"null"),
            Presence::Required if run.is_empty() => {
                return Err(Misfit::new("is required, but missing"));
            }
            Presence::List | Presence::Packed => self.array(field, run, depth)?,
            Presence::Map(entry) => self.map(&self.layout.messages[entry], run, depth)?,
            _ => self.single(field, run, depth)?,
        }
        Ok(())
    }

    /// The last value counts, and with none it is zero.
    fn single(&mut self, field: &Field, run: Run, depth: usize) -> Fit {
        match field.kind {
            Kind::Message(id) => self.message(id, run, depth),
            _ => self.scalar(
                &field.kind,
                run.last()
                    .map_or_else(Value::default, |at| self.seen[at].value),
            ),
        }
    }

    fn array(&mut self, field: &Field, run: Run, depth: usize) -> Fit {
        self.out.push(b'[');
        for (index, at) in run.enumerate() {
            let value = self.seen[at].value;
            if value.wire == field.wire {
                (self.single(field, at..at + 1, depth)).map_err(|it| it.at(index))?;
                self.out.push(b',');
                continue;
            }
            let mut packed = Cursor::new(self.input, value);
            while !packed.rest.is_empty() {
                self.scalar(&field.kind, packed.value(field.wire)?)?;
                self.out.push(b',');
                if self.out.len() > self.limit {
                    return Err(Misfit::too_large());
                }
            }
        }
        close(b']', self.out);
        Ok(())
    }

    fn map(&mut self, entry: &Message, run: Run, depth: usize) -> Fit {
        self.out.push(b'{');
        let (first, opening) = (self.entries.len(), self.out.len());
        for (index, at) in run.enumerate() {
            let (pair, start) = (self.list(entry, at..at + 1, depth)?, self.out.len());
            self.single(&entry.fields[0], self.run(0, &pair), depth)?;
            if self.out[start] != b'"' {
                self.out.insert(start, b'"');
                self.out.push(b'"');
            }
            let key_end = self.out.len();
            self.out.push(b':');
            (self.single(&entry.fields[1], self.run(1, &pair), depth))
                .map_err(|it| it.at(index))?;
            self.out.push(b',');
            self.entries.push((start..self.out.len(), key_end));
            self.seen.truncate(pair.start);
        }
        keep_last_of_each_key(&mut self.entries[first..], opening, self.out);
        self.entries.truncate(first);
        close(b'}', self.out);
        Ok(())
    }

    #[inline]
    fn scalar(&mut self, kind: &Kind, value: Value) -> Fit {
        let (bits, out) = (value.bits, &mut *self.out);
        match kind {
            Kind::Boolean => out.extend_from_slice(if bits == 0 { b"false" } else { b"true" }),
            Kind::Int32 => write_integer(bits as i32, out),
            Kind::Int64 => write_integer(bits as i64, out),
            Kind::Uint32 => write_integer(bits as u32, out),
            Kind::Uint64 => write_integer(bits, out),
            Kind::Sint32 => write_integer(varint::unzigzag((bits as u32).into()), out),
            Kind::Sint64 => write_integer(varint::unzigzag(bits), out),
            Kind::Float => write_float(f32::from_bits(bits as u32), out),
            Kind::Double => write_float(f64::from_bits(bits), out),
            Kind::Bytes => write_base64(value.content(self.input), out),
            Kind::String => {
                let text = simdutf8::basic::from_utf8(value.content(self.input));
                write_string(text.map_err(|_| Misfit::new("is not UTF-8"))?, out);
            }
            Kind::Enum(symbols) => match symbols.iter().find(|it| it.0 == bits as i32) {
                Some((_, name)) => write_string(name, out),
                // One that a later version added. As text, it still fits the column.
                None => write_string(itoa::Buffer::new().format(bits as i32), out),
            },
            Kind::Null | Kind::Message(_) => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}

/// `entries` are all of `out[start..]`.
fn keep_last_of_each_key(entries: &mut [(Range<usize>, usize)], start: usize, out: &mut Vec<u8>) {
    let key = |(entry, key_end): &(Range<usize>, usize)| &out[entry.start..*key_end];
    entries.sort_unstable_by_key(|it| (key(it), it.1));
    let groups = entries.chunk_by(|left, right| key(left) == key(right));
    if groups.clone().count() < entries.len() {
        let kept = groups
            .filter_map(<[_]>::last)
            .flat_map(|it| &out[it.0.clone()]);
        let kept = Vec::from_iter(kept.copied());
        out.splice(start.., kept);
    }
}
