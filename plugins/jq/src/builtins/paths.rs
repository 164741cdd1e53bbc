//! Changing a value by paths, which are arrays of keys.

use super::table::builtins;
use crate::value::{Outcome, Val, get, update};

builtins! {
    "setpath" / 2 => |input, it| set_path(input, &it[0].clone().array()?, it[1].clone()),
    "delpaths" / 1 => |input, paths| delete_paths(input, paths[0].clone().array()?),
    "_getpath" / 1 => |input, path| {
        (path[0].clone().array()?.iter()).try_fold(input, |parent, key| get(&parent, key))
    },
}

fn set_path(parent: Val, path: &[Val], value: Val) -> Outcome {
    match path {
        [] => Ok(value),
        [key, rest @ ..] => update(parent, key, |child| set_path(child, rest, value).map(Some)),
    }
}

/// The last go first, so that no deletion moves an element that a later one names.
fn delete_paths(value: Val, paths: Vec<Val>) -> Outcome {
    let mut paths = (paths.into_iter())
        .map(|path| from_the_start(&value, path.array()?))
        .collect::<Outcome<Vec<_>>>()?
        .concat();
    paths.sort_by(|left, right| right.compare(left));
    paths.dedup();
    paths
        .into_iter()
        .try_fold(value, |value, path| delete_path(value, &path.array()?))
}

/// The same places with plain indexes: a negative one is counted from the start, and a final slice
/// gives a path for each element.
fn from_the_start(root: &Val, mut path: Vec<Val>) -> Outcome<Vec<Val>> {
    let (mut parent, depth) = (root.clone(), path.len());
    for step in 0..depth {
        let key = path[step].clone();
        if let Some(elements) = parent.as_array() {
            let indexes = get(&(0..elements.len()).map(Val::from).collect(), &key)?;
            match indexes.into_array() {
                Ok(slice) if step + 1 == depth => {
                    let with = |index| Val::from([&path[..step], &[index]].concat());
                    return Ok(slice.into_iter().map(with).collect());
                }
                Ok(_) => {}
                Err(index) if index.is_null() => return Ok(Vec::new()),
                Err(index) => path[step] = index,
            }
        }
        parent = get(&parent, &key)?;
    }
    Ok(vec![path.into()])
}

fn delete_path(parent: Val, path: &[Val]) -> Outcome {
    match path {
        [] => Ok(Val::Null),
        [key] => update(parent, key, |_| Ok(None)),
        [key, ..] if get(&parent, key)?.is_null() => Ok(parent),
        [key, rest @ ..] => update(parent, key, |child| delete_path(child, rest).map(Some)),
    }
}
