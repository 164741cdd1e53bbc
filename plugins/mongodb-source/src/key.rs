//! Makes a document's key, as the stream would give it in `documentKey`.

use bson::error::Result as Parsed;
use bson::raw::RawElement;
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use penstock_sdk::cdc::TableName;
use penstock_sdk::{Error, Result, code};

use crate::errors::{self, garbled};
use crate::wire::Connection;

pub const ID: &str = "_id";

/// The fields of a collection's keys: those of any shard key, and then `_id`.
pub fn paths(name: &TableName, connection: &mut Connection) -> Result<Vec<String>> {
    let mut paths = match connection.is_to_router {
        true => shard_key(name, connection)?,
        false => Vec::new(),
    };
    if !paths.iter().any(|path| path == ID) {
        paths.push(ID.to_owned());
    }
    Ok(paths)
}

fn shard_key(name: &TableName, connection: &mut Connection) -> Result<Vec<String>> {
    let filter = rawdoc! { "_id": format!("{}.{}", name.database, name.table) };
    let find = rawdoc! { "find": "collections", "filter": filter };
    let mut found = connection.query("config", find).map_err(|error| {
        let message = "a snapshot of a sharded cluster needs its shard keys; grant the user the \
                       role `read` on the database `config`";
        match errors::is(&error, errors::UNAUTHORIZED) {
            true => Error::fatal(code::UNAUTHORIZED, message),
            false => error,
        }
    })?;
    let Some(entry) = found.next_document() else {
        return Ok(Vec::new());
    };
    let fields = entry.get_document("key").map_err(garbled)?.iter_elements();
    let paths = fields.map(|field| field.map(|field| field.key().as_str().to_owned()));
    paths.collect::<Parsed<_>>().map_err(garbled)
}

/// The values at these dotted paths, of those that the document has. They are copied as bytes, so
/// that an `_id` which cannot be decoded still gives a place to go on from.
pub fn of(document: &RawDocument, paths: &[impl AsRef<str>]) -> Parsed<RawDocumentBuf> {
    /// Holds an ObjectId or a UUID, with its name.
    const USUAL_BYTES: usize = 32;

    let mut key = Vec::with_capacity(USUAL_BYTES);
    key.extend([0; 4]);
    for path in paths.iter().map(AsRef::as_ref) {
        if let Some(member) = find(document, path)? {
            let name = member.key().as_str();
            let start = name.as_ptr().addr() + name.len() + 1 - document.as_bytes().as_ptr().addr();
            key.push(member.element_type() as u8);
            key.extend(path.bytes().chain([0]));
            key.extend_from_slice(&document.as_bytes()[start..start + member.size()]);
        }
    }
    key.push(0);
    let length = key.len() as u32;
    key[..4].copy_from_slice(&length.to_le_bytes());
    RawDocumentBuf::from_bytes(key)
}

fn find<'a>(document: &'a RawDocument, path: &str) -> Parsed<Option<RawElement<'a>>> {
    let (first, rest) = path.split_once('.').unzip();
    for member in document.iter_elements() {
        let member = member?;
        if member.key().as_str() == first.unwrap_or(path) {
            return match rest {
                None => Ok(Some(member)),
                Some(rest) => (member.value()?.as_document()).map_or(Ok(None), |it| find(it, rest)),
            };
        }
    }
    Ok(None)
}
