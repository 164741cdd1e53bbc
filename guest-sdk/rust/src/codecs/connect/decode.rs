//! Turns a payload into plain JSON.

use super::parse::is_entry;
use crate::codecs::model::{Id, Logical, Member, Model, Shape, UNAVAILABLE};
use crate::codecs::punctuation::{close, label};
use crate::codecs::scalar::Decimal;
use crate::codecs::strict::{self, Fit};
use crate::codecs::{MAX_JSON_BYTES, Misfit};
use crate::json::{Kind, Part, Tree};

pub(super) fn value(model: &Model, id: Id, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let node = &model.nodes[model.without_null(id)];
    let expected = |wanted| Misfit::expected(wanted, part);
    match (&node.shape, node.logical, part.kind()) {
        (_, _, Kind::Null)
        | (Shape::Boolean, _, Kind::Boolean)
        | (Shape::Float | Shape::Double, _, Kind::Number) => part.write(out),
        (Shape::String, Logical::Json, Kind::String) => {
            Logical::Json.write_text(&part.string().ok_or_else(|| expected("Unicode"))?, out)?;
        }
        (Shape::String, _, Kind::String) => part.write(out),
        (Shape::Int, logical, Kind::Number) => {
            let number = part.text().parse::<i32>();
            logical.write_integer(number.map_err(|_| expected("an int32"))?.into(), out);
        }
        (Shape::Long, logical, Kind::Number) => {
            logical.write_integer(part.text().parse().map_err(|_| expected("an int64"))?, out);
        }
        (_, _, Kind::String) if part.text().trim_matches('"') == UNAVAILABLE => part.write(out),
        (Shape::Float | Shape::Double, _, Kind::String)
            if matches!(part.text(), "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"") =>
        {
            part.write(out);
        }
        (Shape::Bytes, logical, Kind::String) => binary(logical, part, out)?,
        // With `decimal.format = NUMERIC`.
        (Shape::Bytes, Logical::Decimal { scale, .. }, Kind::Number) => {
            match Decimal::parse(part.text()).and_then(|number| number.with_scale(scale)) {
                Some(number) => number.write(out),
                None => part.write(out),
            }
        }
        (_, Logical::VariableDecimal, Kind::Object) => {
            let scale = part
                .get("scale")
                .and_then(|scale| scale.text().parse().ok());
            let both = scale.zip(part.get("value"));
            let (scale, digits) = both.ok_or_else(|| expected("a `scale` and a `value`"))?;
            binary(Logical::decimal(scale), digits, out)?;
        }
        (&Shape::Array(item), _, Kind::Array) | (&Shape::Map(item), _, Kind::Object) => {
            let is_map = part.kind() == Kind::Object;
            let limit = out.len() + MAX_JSON_BYTES;
            out.push(if is_map { b'{' } else { b'[' });
            for (index, child) in part.children().enumerate() {
                if is_map {
                    label(child, out);
                }
                value(model, item, child, out).map_err(|it| it.at(index))?;
                if out.len() > limit {
                    return Err(Misfit::too_large());
                }
                out.push(b',');
            }
            close(if is_map { b'}' } else { b']' }, out);
        }
        (Shape::Record(members), _, Kind::Object) => record(model, members, part, out)?,
        (Shape::Record(members), _, Kind::Array)
            if is_entry(node) && part.children().count() == 2 =>
        {
            out.push(b'{');
            (members.iter().zip(part.children()))
                .try_for_each(|(it, part)| member(model, it, part, out))?;
            close(b'}', out);
        }
        (shape, ..) => return Err(expected(shape.noun())),
    }
    Ok(())
}

/// A member that the schema lacks is kept as it is. One that the payload lacks gets its default.
fn record(model: &Model, members: &[Member], object: Part<'_>, out: &mut Vec<u8>) -> Fit {
    out.push(b'{');
    let mut in_place = 0;
    for (index, part) in object.children().enumerate() {
        let name = part.name();
        let is_it = |member: &&Member| name.as_deref() == Some(&member.name);
        let usual = members.get(index).filter(is_it);
        in_place += usize::from(usual.is_some());
        match usual.or_else(|| members.iter().find(is_it)) {
            Some(known) => member(model, known, part, out)?,
            None => {
                label(part, out);
                part.write(out);
                out.push(b',');
            }
        }
    }
    for missing in members.iter().filter(|_| in_place < members.len()) {
        if let Some(default) = &missing.default
            && object.get(&missing.name).is_none()
            && let Ok(default) = Tree::default().parse(default.as_bytes())
        {
            member(model, missing, default, out)?;
        }
    }
    close(b'}', out);
    Ok(())
}

fn member(model: &Model, member: &Member, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    out.extend_from_slice(&member.label);
    let start = out.len();
    value(model, member.node, part, out).map_err(|it| it.within(&member.name))?;
    member.reveal_placeholder(start, out);
    out.push(b',');
    Ok(())
}

fn binary(logical: Logical, part: Part<'_>, out: &mut Vec<u8>) -> Fit {
    let mut bytes = Vec::new();
    strict::base64(part, &mut bytes)?;
    logical.write_bytes(&bytes, out)
}
