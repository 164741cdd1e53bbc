//! Turns JSON into a message.

use std::str::FromStr;

use super::known::Known;
use super::layout::{Field, Kind, Layout, Message, Presence};
use super::wire::{DELIMITED, FIXED32, FIXED64, GROUP, GROUP_END, VARINT, write_tag};
use crate::codecs::strict::{self, Fit};
use crate::codecs::{Misfit, varint};
use crate::json::{Kind as Json, Part, Tree};

pub(super) fn message(layout: &Layout, id: usize, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let message = &layout.messages[id];
    match message.known {
        None => object(layout, message, part, out)?,
        Some(Known::Wrapper) => field(layout, &message.fields[0], part, out)?,
        Some(Known::Value) => {
            let kinds = [
                Json::Null,
                Json::Number,
                Json::String,
                Json::Boolean,
                Json::Object,
                Json::Array,
            ];
            let index = kinds.iter().position(|&it| it == part.kind()).unwrap_or(0);
            tagged(layout, &message.fields[index], part, out)?;
        }
        Some(Known::Temporal(kind)) => integers(1, &kind.read(part)?, out),
        Some(Known::Decimal) => {
            let number = strict::decimal(part)?;
            write_tag(1, DELIMITED, out);
            delimited(out, |out| {
                number.write_bytes(out);
                Ok(())
            })?;
            integers(2, &[number.precision() as i64, number.scale().into()], out);
        }
    }
    Ok(())
}

/// Fields whose numbers follow each other.
fn integers(first: u32, values: &[i64], out: &mut Vec<u8>) {
    for (number, &value) in (first..).zip(values).filter(|it| *it.1 != 0) {
        write_tag(number, VARINT, out);
        varint::write(value as u64, out);
    }
}

fn object(layout: &Layout, message: &Message, object: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let (mut given, mut oneofs) = (strict::members(object)?, Vec::new());
    for it in &message.fields {
        let part = given.take(&it.name);
        let part = part.or_else(|| (it.json_name != it.name).then(|| given.take(&it.json_name))?);
        let written = match (part.filter(|part| part.kind() != Json::Null), it.presence) {
            (Some(_), _) if it.oneof.is_some_and(|it| oneofs.contains(&it)) => Err(Misfit::new(
                "is set, and so is another field of its `oneof`",
            )),
            (Some(part), _) => {
                oneofs.extend(it.oneof);
                field(layout, it, part, out)
            }
            (None, Presence::Required) => Err(Misfit::new("is required, but missing")),
            (None, Presence::Implicit) if part.is_some() && !matches!(it.kind, Kind::Null) => {
                Err(Misfit::new(
                    "is null, which would be read as zero or empty; mark it `optional` in the schema, or leave it out",
                ))
            }
            (None, _) => Ok(()),
        };
        written.map_err(|misfit| misfit.within(&it.name))?;
    }
    given.finish(|name| (message.fields.iter()).any(|it| it.name == name || it.json_name == name))
}

fn field(layout: &Layout, field: &Field, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let items = || strict::children(part, Json::Array).map(Iterator::enumerate);
    match field.presence {
        Presence::Optional | Presence::Required => tagged(layout, field, part, out),
        // A zero is left out, as other writers do, so that equal keys have equal bytes.
        Presence::Implicit => {
            let start = out.len();
            write_tag(field.number, field.wire, out);
            let content = out.len();
            value(layout, field, part, out)?;
            if out[content..].iter().all(|&byte| byte == 0) {
                out.truncate(start);
            }
            Ok(())
        }
        Presence::Packed if part.children().next().is_some() => {
            write_tag(field.number, DELIMITED, out);
            delimited(out, |out| {
                items()?.try_for_each(|(index, it)| {
                    value(layout, field, it, out).map_err(|it| it.at(index))
                })
            })
        }
        Presence::List | Presence::Packed => items()?
            .try_for_each(|(index, it)| tagged(layout, field, it, out).map_err(|it| it.at(index))),
        Presence::Map(entry) => strict::children(part, Json::Object)?.try_for_each(|member| {
            let (name, fields) = (strict::name(member)?, &layout.messages[entry].fields);
            write_tag(field.number, DELIMITED, out);
            let written = delimited(out, |out| {
                key(layout, &fields[0], &name, out)?;
                tagged(layout, &fields[1], member, out)
            });
            written.map_err(|it| it.within(&name))
        }),
    }
}

fn key(layout: &Layout, field: &Field, name: &str, out: &mut Vec<u8>) -> Fit {
    if let Kind::String = field.kind {
        write_tag(field.number, DELIMITED, out);
        text(name, out);
        return Ok(());
    }
    let mut tree = Tree::default();
    let key = tree.parse(name.as_bytes());
    tagged(
        layout,
        field,
        key.map_err(|_| Misfit::new("has a name that is not of its map's type"))?,
        out,
    )
}

fn tagged(layout: &Layout, field: &Field, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    write_tag(field.number, field.wire, out);
    value(layout, field, part, out)
}

fn value(layout: &Layout, field: &Field, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let int32 = || integer::<i32>(part, "a whole number of 32 bits").map(i64::from);
    let int64 = || integer::<i64>(part, "a whole number of 64 bits");
    let bits: u64 = match &field.kind {
        Kind::Null if part.kind() == Json::Null => 0,
        Kind::Null => return Err(Misfit::expected("null", part)),
        Kind::Boolean => strict::boolean(part)?.into(),
        Kind::Int32 => int32()? as u64,
        Kind::Int64 => int64()? as u64,
        Kind::Uint32 => integer::<u32>(part, "a whole number of 32 bits with no sign")?.into(),
        Kind::Uint64 => integer(part, "a whole number of 64 bits with no sign")?,
        Kind::Sint32 => varint::zigzag(int32()?),
        Kind::Sint64 => varint::zigzag(int64()?),
        Kind::Float => strict::single(part)?.to_bits().into(),
        Kind::Double => strict::double(part)?.to_bits(),
        Kind::Enum(symbols) => {
            let name = part.string().unwrap_or_default();
            let symbol = symbols.iter().find(|it| it.1 == name);
            symbol.map_or_else(|| integer(part, "a symbol of its enum"), |it| Ok(it.0))? as u64
        }
        Kind::String => return strict::string(part).map(|it| text(&it, out)),
        Kind::Bytes => return delimited(out, |out| strict::base64(part, out)),
        &Kind::Message(id) if field.wire == GROUP => {
            return message(layout, id, part, out)
                .map(|()| write_tag(field.number, GROUP_END, out));
        }
        &Kind::Message(id) => return delimited(out, |out| message(layout, id, part, out)),
    };
    match field.wire {
        FIXED32 => out.extend((bits as u32).to_le_bytes()),
        FIXED64 => out.extend(bits.to_le_bytes()),
        _ => varint::write(bits, out),
    }
    Ok(())
}

/// Protobuf's own JSON puts long integers in quotes.
fn integer<T: TryFrom<i128> + FromStr>(part: Part<'_>, wanted: &str) -> Fit<T> {
    match part.kind() {
        Json::String => strict::parsed(part, wanted, |text| text.parse().ok()),
        _ => strict::integer(part, wanted),
    }
}

fn text(text: &str, out: &mut Vec<u8>) {
    varint::write(text.len() as u64, out);
    out.extend_from_slice(text.as_bytes());
}

fn delimited(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Fit) -> Fit {
    let start = out.len();
    write(out)?;
    varint::prefix_length(start, |length| length, out);
    Ok(())
}
