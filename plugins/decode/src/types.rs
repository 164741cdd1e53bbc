//! Gives schemas to the host, once each.

use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_sdk::schema::{Schema, SchemaId};

use crate::reader::{MAX_CACHED, Typed};

/// Of a value's schema and its key's.
type Addresses = (*const Schema, Option<*const Schema>);

/// The schemas are held, so that their addresses stay theirs.
#[derive(Default)]
pub struct Types(BTreeMap<Addresses, (SchemaId, [Typed; 2])>);

impl Types {
    /// A change event's key is its row's primary key. Other keys need not be unique.
    pub fn id(&mut self, value: Rc<Schema>, key: Typed) -> &SchemaId {
        let key = key.filter(|_| value.changes);
        if self.0.len() > MAX_CACHED {
            self.0.clear();
        }
        let addresses = (Rc::as_ptr(&value), key.as_ref().map(Rc::as_ptr));
        let entry = self.0.entry(addresses).or_insert_with(|| {
            let mut schema = Schema::clone(&value);
            let names = key.iter().flat_map(|it| &it.fields).map(|it| &it.name);
            if names
                .clone()
                .all(|name| schema.fields.iter().any(|it| it.name == *name))
            {
                schema.key = names.cloned().collect();
            }
            (schema.register(), [Some(value), key])
        });
        &entry.0
    }
}
