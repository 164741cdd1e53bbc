//! Which paths a template may give. A commit cannot reject a record, so that is settled beforehand.

use std::fs;
use std::io::ErrorKind;

use penstock_sdk::{Context, Error, Result, code};
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::{Destination, HIDDEN};

/// The limits of Linux and its usual file systems. Asking would not do: of a name in a folder that
/// is yet to be made, the system says only that it is missing.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;

/// Checks the setting, by the folder of all its files and the path of one.
pub fn check(folder: &str, example: &str, context: &Context) -> Result<()> {
    let place = if folder.is_empty() { "./" } else { folder };
    context.require_write(place)?;
    let refuse = |why| {
        Err(Error::invalid_config(format!(
            "`path` gives a name that {why}"
        )))
    };
    if let Some(why) = fault(example, folder) {
        return refuse(why);
    }
    match fs::metadata(place) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => refuse("has a file in place of a folder"),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(Destination::at(place).error("open", &error)),
    }
}

/// The file to lock against a pipeline whose template differs only in its fields, and so gives the
/// same files. `pattern` has `*` for each field.
pub fn create_lock(folder: &str, pattern: &str, context: &Context) -> Result<Destination> {
    let hash = xxh3_64(&pattern.as_bytes()[folder.len()..]);
    let lock = Destination::at(format!("{folder}{HIDDEN}{hash:016x}.lock"));
    if !context.is_check() {
        lock.open().map_err(|error| lock.error("open", &error))?;
    }
    Ok(lock)
}

/// Rejects the record if there can be no such file. It creates nothing.
pub fn admit(path: &str, folder: &str) -> Result<()> {
    let why = match fault(path, folder) {
        Some(why) => why,
        None => match fs::metadata(path) {
            Ok(found) if found.is_file() => return Ok(()),
            Ok(found) if found.is_dir() => "is a folder",
            Ok(_) => "is a pipe or a device",
            Err(error) => match error.kind() {
                ErrorKind::NotFound => return Ok(()),
                ErrorKind::NotADirectory => "has a file in place of a folder",
                ErrorKind::InvalidFilename => "is too long for the file system",
                _ => return Err(Destination::at(path).error("open", &error)),
            },
        },
    };
    let message = format!("`path` gives this record a name that {why}: {path:?}");
    Err(Error::bad_record(code::INVALID_RECORD, message))
}

fn fault(path: &str, folder: &str) -> Option<&'static str> {
    path[folder.len()..].split('/').find_map(|name| match name {
        "" | "." | ".." => Some("has an empty part, `.` or `..` after a placeholder"),
        _ if name.starts_with(HIDDEN) => Some("is kept for the sink's own files"),
        _ if name.len() > MAX_NAME_BYTES || path.len() > MAX_PATH_BYTES => {
            Some("is too long for the file system")
        }
        _ => None,
    })
}
