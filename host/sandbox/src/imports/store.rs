//! The `store` import.

use std::time::Duration;

use penstock_core::{Limits, StateStore};
use wasmtime::Result;

use crate::{limits, wire};

pub struct GuestStore {
    /// It is an empty one in an instance that only describes itself.
    pub store: StateStore,
    limits: Limits,
}

impl GuestStore {
    pub fn new(limits: Limits) -> Self {
        Self {
            store: StateStore::default(),
            limits,
        }
    }
}

impl wire::store::Host for GuestStore {
    fn get(&mut self, key: String) -> Result<Option<Vec<u8>>> {
        Ok(self.store.get(&key)?)
    }

    fn scan(&mut self, prefix: String, after: Option<String>) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(self.store.scan(&prefix, after.as_deref())?)
    }

    fn set(
        &mut self,
        origin: Option<u32>,
        key: String,
        value: Option<Vec<u8>>,
        ttl_ms: Option<u64>,
    ) -> Result<()> {
        // The host holds them all until the call ends.
        if self.store.staged_bytes() > limits::transfer_limit(&self.limits) {
            return Err(limits::out_of_memory(&self.limits).into());
        }
        Ok(self
            .store
            .set(origin, &key, value, ttl_ms.map(Duration::from_millis))?)
    }
}
