//! Arrays, objects and values of any type.

use std::cmp::Ordering;

use smol_str::SmolStr;

use super::table::builtins;
use crate::value::{Kind, Object, Outcome, Val, add, describe, expected, fail, get, to_json};

builtins! {
    "null" / 0 => |_, _| Ok(Val::Null),
    "true" / 0 => |_, _| Ok(true.into()),
    "false" / 0 => |_, _| Ok(false.into()),
    "tombstone" / 0 => |_, _| Ok(Val::Tombstone),
    "not" / 0 => |input, _| Ok((!input.is_truthy()).into()),
    "type" / 0 => |input, _| Ok(Val::Str(SmolStr::new_static(input.kind().name()))),
    "length" / 0 => |input, _| length(&input),
    "keys_unsorted" / 0 => |input, _| keys(input).map(Val::from),
    "keys" / 0 => |input, _| keys(input).map(sorted),
    "has" / 1 => |input, key| has(&input, &key[0]).map(Val::from),
    "contains" / 1 => |input, part| contains_checked(&input, &part[0]),
    "add" / 0 => |input, _| sum(input.elements()?),
    "reverse" / 0 => |input, _| reverse(input),
    "sort" / 0 => |input, _| input.array().map(sorted),
    "flatten" / 0 => |input, _| flatten(input, f64::INFINITY),
    "flatten" / 1 => |input, depth| flatten(input, depth[0].float()?),
    "indices" / 1 => |input, part| indices(&input, &part[0]),
    "bsearch" / 1 => |input, target| bsearch(&input.array()?, &target[0]),
    "to_entries" / 0 => |input, _| to_entries(input).map(Val::from),
    "from_entries" / 0 => |input, _| from_entries(input.elements()?),
    "_sort_by" / 1 => |input, keys| Ok(by_key(input, &keys[0])?.into_iter().map(|it| it.1).collect()),
    "_group_by" / 1 => |input, keys| Ok(groups(&by_key(input, &keys[0])?)),
    "_min_by" / 1 => |input, keys| extreme(input, &keys[0], Ordering::is_lt),
    "_max_by" / 1 => |input, keys| extreme(input, &keys[0], Ordering::is_ge),
}

fn length(value: &Val) -> Outcome {
    if let Some(number) = value.as_number() {
        return Ok(if number.to_f64() < 0.0 {
            number.negated()
        } else {
            number
        }
        .into());
    }
    let length = match value.kind() {
        Kind::Null => Some(0),
        Kind::String => value.as_str().map(|text| text.chars().count()),
        Kind::Array => value.as_array().map(|elements| elements.len()),
        _ => value.as_object().map(|object| object.members().len()),
    };
    let refuse = || fail([value], format!("{} has no length", describe(value)));
    length.map(Val::from).ok_or_else(refuse)
}

fn keys(value: Val) -> Outcome<Vec<Val>> {
    match value.into_object().map_err(Val::into_array) {
        Ok(object) => Ok(object.into_iter().map(|(key, _)| key.into()).collect()),
        Err(Ok(elements)) => Ok((0..elements.len()).map(Val::from).collect()),
        Err(Err(other)) => Err(fail([&other], format!("{} has no keys", describe(&other)))),
    }
}

fn has(parent: &Val, key: &Val) -> Outcome<bool> {
    match (parent, parent.kind(), key.as_str(), key.as_f64()) {
        (_, Kind::Null, ..) => Ok(false),
        (Val::Object(object), _, Some(name), _) => Ok(object.get(name).is_some()),
        (Val::Node(node), Kind::Object, Some(name), _) => Ok(node.member(name).is_some()),
        (_, Kind::Array, _, Some(index)) => Ok((0.0..length(parent)?.float()?).contains(&index)),
        (_, kind, ..) => {
            let (kind, key) = (kind.name(), key.kind().name());
            Err(fail(
                [parent],
                format!("Cannot check whether {kind} has a {key} key"),
            ))
        }
    }
}

fn contains_checked(whole: &Val, part: &Val) -> Outcome {
    if whole.kind().name() != part.kind().name() {
        let [first, second] = [whole, part].map(describe);
        let message = format!("{first} and {second} cannot have their containment checked");
        return Err(fail([whole, part], message));
    }
    Ok(contains(whole, part).into())
}

fn contains(whole: &Val, part: &Val) -> bool {
    if let (Some(whole), Some(part)) = (whole.as_str(), part.as_str()) {
        whole.contains(part)
    } else if let (Some(whole), Some(part)) = (whole.as_array(), part.as_array()) {
        (part.iter()).all(|wanted| whole.iter().any(|it| contains(it, wanted)))
    } else if let (Some(whole), Some(part)) = (whole.as_object(), part.as_object()) {
        let found = |name, wanted| whole.get(name).is_some_and(|it| contains(it, wanted));
        (part.members().iter()).all(|(key, wanted)| found(key.as_str(), wanted))
    } else {
        whole == part
    }
}

/// Strings are joined at once, since adding them in turn would copy the first ones again and again.
fn sum(values: Vec<Val>) -> Outcome {
    match values.iter().map(Val::as_str).collect::<Option<String>>() {
        Some(text) if !values.is_empty() => Ok(text.into()),
        _ => values.into_iter().try_fold(Val::Null, add),
    }
}

fn reverse(value: Val) -> Outcome {
    match value.as_str() {
        Some(text) => Ok(text.chars().rev().collect::<String>().into()),
        None if value.is_null() => Ok(Vec::new().into()),
        None => Ok(value.array()?.into_iter().rev().collect()),
    }
}

fn sorted(mut values: Vec<Val>) -> Val {
    values.sort_by(Val::compare);
    values.into()
}

fn flatten(value: Val, depth: f64) -> Outcome {
    fn extend(flat: &mut Vec<Val>, elements: Vec<Val>, depth: f64) {
        for element in elements {
            match element.as_array().filter(|_| depth >= 1.0) {
                Some(inner) => extend(flat, inner.into_owned(), depth - 1.0),
                None => flat.push(element),
            }
        }
    }
    if depth < 0.0 {
        return Err(fail([], "flatten depth must not be negative"));
    }
    let mut flat = Vec::new();
    extend(&mut flat, value.elements()?, depth);
    Ok(flat.into())
}

/// In a string they count characters, as slices do.
fn indices(whole: &Val, part: &Val) -> Outcome {
    match (whole.as_str(), part.as_str(), whole.kind(), part.kind()) {
        (Some(text), Some(part), ..) => {
            let starts = text.char_indices().enumerate();
            let found =
                starts.filter(|(_, (at, _))| !part.is_empty() && text[*at..].starts_with(part));
            Ok(found.map(|(index, _)| Val::from(index)).collect())
        }
        (.., Kind::Array, Kind::Array) => get(whole, part),
        (.., Kind::Array, _) => get(whole, &vec![part.clone()].into()),
        (.., Kind::Null, _) => Ok(Val::Null),
        _ => Err(expected("an array, or a string to find a string in", whole)),
    }
}

fn bsearch(sorted: &[Val], target: &Val) -> Outcome {
    let found = sorted.binary_search_by(|it| it.compare(target));
    Ok(found.map_or_else(|gap| Val::from(-1 - gap as i64), Val::from))
}

pub fn to_entries(value: Val) -> Outcome<Vec<Val>> {
    let entry = |(key, value)| Val::object([("key", key), ("value", value)]);
    jaq_core::ValT::key_values(value)
        .map(|pair| pair.map(entry))
        .collect()
}

pub fn from_entries(entries: Vec<Val>) -> Outcome {
    let mut object = Object::with_capacity(entries.len());
    for entry in entries {
        let entry = entry
            .into_object()
            .map_err(|it| expected("an object", &it))?;
        let keys = ["key", "Key", "name", "Name"].into_iter();
        let key = keys
            .filter_map(|name| entry.get(name))
            .find(|it| it.is_truthy());
        let key = match key.cloned().unwrap_or_default() {
            number if number.kind() == Kind::Number => to_json(&number),
            key => key,
        };
        let value = entry.get("value").or_else(|| entry.get("Value"));
        object.insert(key.key()?, value.cloned().unwrap_or_default());
    }
    Ok(object.into())
}

/// Each value behind its key, in the order of the keys.
fn by_key(values: Val, keys: &Val) -> Outcome<Vec<(Val, Val)>> {
    let mut pairs: Vec<_> = keys
        .clone()
        .array()?
        .into_iter()
        .zip(values.array()?)
        .collect();
    pairs.sort_by(|left, right| left.0.compare(&right.0));
    Ok(pairs)
}

fn groups(pairs: &[(Val, Val)]) -> Val {
    let groups = pairs.chunk_by(|left, right| left.0 == right.0);
    let values = |group: &[(Val, Val)]| group.iter().map(|it| it.1.clone()).collect::<Val>();
    groups.map(values).collect()
}

fn extreme(values: Val, keys: &Val, replaces: fn(Ordering) -> bool) -> Outcome {
    let pairs = keys.clone().array()?.into_iter().zip(values.array()?);
    let best = pairs.reduce(|best, it| {
        if replaces(it.0.compare(&best.0)) {
            it
        } else {
            best
        }
    });
    Ok(best.map(|pair| pair.1).unwrap_or_default())
}
