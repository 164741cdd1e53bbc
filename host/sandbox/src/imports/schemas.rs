//! The `schemas` import.

use std::collections::{HashSet, VecDeque};

use penstock_core::schema::Schema;
use wasmtime::Result;

use crate::limits::within;
use crate::wire;

/// Several times what a table of PostgreSQL's 1,600 columns needs.
const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// Room for ten thousand tables.
const MAX_HELD_BYTES: usize = 32 << 20;

/// Holds the schemas that an instance has registered last, as it may name them at any time.
#[derive(Default)]
pub struct GuestSchemas {
    held: VecDeque<Schema>,
    ids: HashSet<String>,
    bytes: usize,
}

impl wire::schemas::Host for GuestSchemas {
    fn register(&mut self, text: String) -> Result<String> {
        within("a schema", text.len(), MAX_SCHEMA_BYTES)?;
        let schema = Schema::register(&text);
        let id = schema.id().to_owned();
        if self.ids.insert(id.clone()) {
            self.bytes += schema.byte_size();
            self.held.push_back(schema);
        }
        while let Some(oldest) = self.held.pop_front_if(|_| self.bytes > MAX_HELD_BYTES) {
            self.bytes -= oldest.byte_size();
            self.ids.remove(oldest.id());
        }
        Ok(id)
    }

    fn lookup(&mut self, id: String) -> Result<Option<String>> {
        Ok(Schema::lookup(id.as_bytes()).map(|schema| schema.text().to_owned()))
    }
}
