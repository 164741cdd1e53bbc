//! Reading and changing a member, an element or a slice.

use std::ops::Range;
use std::rc::Rc;

use super::error::{Error, Outcome, fail};
use super::val::{Kind, Object, Val};

/// `parent[key]`.
pub fn get(parent: &Val, key: &Val) -> Outcome {
    let kind = parent.kind();
    if let (Some(name), Kind::Object | Kind::Null) = (key.as_str(), kind) {
        let member = match parent {
            Val::Node(node) if kind == Kind::Object => node.member(name).map(Val::Node),
            Val::Object(object) => object.get(name).cloned(),
            _ => None,
        };
        return Ok(member.unwrap_or_else(|| Val::Missing(Rc::new((parent.clone(), name.into())))));
    }
    match (kind, key.kind()) {
        (Kind::Null, Kind::Number | Kind::Object | Kind::Null) => Ok(Val::Null),
        (Kind::Array, Kind::Number) => {
            let index = key.float()?;
            if let (Val::Node(node), true) = (parent, index >= 0.0) {
                return Ok(node
                    .children()
                    .nth(index as usize)
                    .map_or(Val::Null, Val::Node));
            }
            let elements = parent.as_array().unwrap_or_default();
            let element = offset(index, elements.len()).and_then(|at| elements.get(at));
            Ok(element.cloned().unwrap_or_default())
        }
        (Kind::Array | Kind::String, Kind::Object) => slice(
            parent,
            &get(key, &"start".into())?,
            &get(key, &"end".into())?,
        ),
        (Kind::Array, Kind::Array) => {
            let [all, part] = [parent, key].map(|array| array.as_array().unwrap_or_default());
            let windows = all.windows(part.len().max(1)).enumerate();
            let found = windows.filter(|(_, window)| *window == &*part);
            Ok(found.map(|(at, _)| Val::from(at)).collect())
        }
        _ => Err(cannot_index(parent, key)),
    }
}

/// `parent[from:to]`, in which a string counts characters.
pub fn slice(parent: &Val, from: &Val, to: &Val) -> Outcome {
    if let Some(text) = parent.as_str() {
        let Range { start, end } = bounds(from, to, text.chars().count())?;
        let byte = |index| text.char_indices().nth(index).map_or(text.len(), |it| it.0);
        return Ok(text[byte(start)..byte(end)].into());
    }
    match parent.as_array() {
        Some(elements) => Ok(elements[bounds(from, to, elements.len())?].to_vec().into()),
        None if parent.is_null() => Ok(Val::Null),
        None => Err(cannot_index(parent, &Val::object([]))),
    }
}

/// `parent[key] |= change`, where `None` deletes. A null parent becomes an object or an array.
pub fn update<E: From<Error>>(
    parent: Val,
    key: &Val,
    change: impl FnOnce(Val) -> Result<Option<Val>, E>,
) -> Result<Val, E> {
    let kind = parent.kind();
    match (kind, key.kind()) {
        (Kind::Object | Kind::Null, Kind::String) => {
            let name = key.string()?;
            // Only a value from the record can say where a missing member would be.
            let old = matches!(parent, Val::Node(_) | Val::Missing(_)).then(|| get(&parent, key));
            let mut object = (parent.into_object()).unwrap_or_else(|_| Object::with_capacity(1));
            let taken = object.get_mut(name).map(std::mem::take);
            match change(taken.or(old.transpose()?).unwrap_or_default())? {
                Some(new) => object.insert(name.into(), new),
                None if kind == Kind::Null => return Ok(Val::Null),
                None => object.retain(|other, _| other != name),
            }
            Ok(object.into())
        }
        (Kind::Array | Kind::Null, Kind::Number) => {
            let mut elements = parent.into_array().unwrap_or_default();
            let at = offset(key.float()?, elements.len());
            let at = at.ok_or_else(|| fail([key], "Out of bounds negative array index"))?;
            match change(elements.get_mut(at).map(std::mem::take).unwrap_or_default())? {
                Some(new) => {
                    elements.resize(elements.len().max(at.saturating_add(1)), Val::Null);
                    elements[at] = new;
                }
                None if kind == Kind::Null => return Ok(Val::Null),
                None if at < elements.len() => drop(elements.remove(at)),
                None => {}
            }
            Ok(elements.into())
        }
        (Kind::Array | Kind::Null, Kind::Object) => {
            let mut elements = parent.into_array().unwrap_or_default();
            let (from, to) = (get(key, &"start".into())?, get(key, &"end".into())?);
            let range = bounds(&from, &to, elements.len())?;
            let new = change(elements[range.clone()].to_vec().into())?;
            elements.splice(range, new.map_or(Ok(Vec::new()), Val::array)?);
            Ok(elements.into())
        }
        _ => Err(cannot_index(&parent, key).into()),
    }
}

/// A negative index counts from the end.
fn offset(index: f64, len: usize) -> Option<usize> {
    let index = index.floor() + if index < 0.0 { len as f64 } else { 0.0 };
    (index >= 0.0).then_some(index as usize)
}

fn bounds(from: &Val, to: &Val, len: usize) -> Outcome<Range<usize>> {
    let bound = |value: &Val, open: usize, round: fn(f64) -> f64| match value.is_null() {
        true => Outcome::Ok(open),
        false => Ok(offset(round(value.float()?), len).unwrap_or(0).min(len)),
    };
    let start = bound(from, 0, f64::floor)?;
    Ok(start..bound(to, len, f64::ceil)?.max(start))
}

pub(super) fn cannot_index(parent: &Val, key: &Val) -> Error {
    let with = match key.as_str() {
        Some(_) => format!("string {key}"),
        None => key.kind().name().to_owned(),
    };
    let kind = parent.kind().name();
    fail([parent, key], format!("Cannot index {kind} with {with}"))
}
