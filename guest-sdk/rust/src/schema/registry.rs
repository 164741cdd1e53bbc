//! Exchanges schemas for ids with the host.

use std::collections::HashMap;
use std::rc::Rc;

use super::types::Schema;
use crate::{Error, Record, Result, code};

/// The header that names a record's schema.
pub const HEADER: &str = "__schema";

/// More than a database has busy tables. Others are looked up again.
const MOST_CACHED: usize = 1024;

/// What stands for a registered [`Schema`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaId(String);

impl SchemaId {
    /// The header for each record of this schema.
    pub fn header(&self) -> (&'static str, Option<&[u8]>) {
        (HEADER, Some(self.0.as_bytes()))
    }
}

impl Schema {
    /// Gives it to the host. That is a call out of the sandbox, so keep the id.
    pub fn register(&self) -> SchemaId {
        let text = serde_json::to_string(self).expect("a schema has only strings for keys");
        SchemaId(host::register(&text))
    }
}

/// Finds the schemas of records, and remembers them.
#[derive(Debug, Default)]
pub struct Schemas(HashMap<Vec<u8>, Rc<Schema>>);

impl Schemas {
    /// The record's schema, if it names one. Records with the same one share the pointer.
    pub fn of(&mut self, record: Record<'_>) -> Result<Option<Rc<Schema>>> {
        let Some((_, Some(id))) = record.headers().iter().find(|(name, _)| *name == HEADER) else {
            return Ok(None);
        };
        if let Some(schema) = self.0.get(id) {
            return Ok(Some(schema.clone()));
        }
        let refuse = |why: &dyn std::fmt::Display| {
            let message = format!("the header `{HEADER}` names no schema: {why}; remove it");
            Error::bad_record(code::INVALID_RECORD, message)
        };
        let text = host::lookup(&String::from_utf8_lossy(id));
        let text = text.ok_or_else(|| refuse(&"no plugin of this pipeline registered it"))?;
        let schema = Rc::new(serde_json::from_str(&text).map_err(|why| refuse(&why))?);
        if self.0.len() >= MOST_CACHED {
            self.0.clear();
        }
        self.0.insert(id.to_vec(), Rc::clone(&schema));
        Ok(Some(schema))
    }
}

#[cfg(target_arch = "wasm32")]
use crate::bindings::schemas as host;

/// Under test, a schema is its own id.
#[cfg(not(target_arch = "wasm32"))]
mod host {
    pub fn register(schema: &str) -> String {
        schema.to_owned()
    }

    pub fn lookup(id: &str) -> Option<String> {
        Some(id.to_owned())
    }
}
