//! Reads a store for a plugin, in the middle of a call, on a connection of its own.

use penstock_core::Error;
use penstock_core::store::{Committed, ENTRY_BYTES, PAGE, Value};
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::Store;
use crate::sqlite::checksum::ENTRIES;
use crate::sqlite::connection::{connection, database_path, execute, value};
use crate::sqlite::error::explain;

pub struct Reader {
    db: Option<Connection>,
    /// While a transaction is open: the store's id, unless it has no row yet.
    snapshot: Option<Option<i64>>,
    store: Store,
    pipeline: i64,
    name: String,
}

impl Reader {
    pub fn new(store: Store, pipeline: i64, name: &str) -> Self {
        Self {
            db: None,
            snapshot: None,
            store,
            pipeline,
            name: name.to_owned(),
        }
    }

    fn read<T: Default>(
        &mut self,
        read: impl FnOnce(&Connection, i64) -> Result<T>,
    ) -> Result<T, Error> {
        let result = self
            .begin()
            .and_then(|found| found.map_or(Ok(T::default()), |(db, id)| read(db, id)));
        result.map_err(|error| explain(self.store.folder(), &error))
    }

    /// One transaction serves a whole call, since beginning one costs more than a read.
    fn begin(&mut self) -> Result<Option<(&Connection, i64)>> {
        let db = match &mut self.db {
            Some(db) => db,
            none => none.insert(connection(&database_path(self.store.folder()))?),
        };
        if self.snapshot.is_none() {
            if db.is_autocommit() {
                execute(db, "BEGIN", [])?;
            }
            let select = "SELECT id FROM stores WHERE pipeline = ? AND name = ?";
            self.snapshot = Some(value(db, select, params![self.pipeline, self.name]).optional()?);
        }
        Ok(self.snapshot.flatten().map(|id| (&*db, id)))
    }
}

impl Committed for Reader {
    fn get(&mut self, key: &[u8]) -> Result<Option<Value>, Error> {
        self.read(|db, id| {
            let mut select =
                db.prepare_cached("SELECT * FROM entries WHERE store = ? AND key = ?")?;
            select
                .query_row(params![id, key], |row| checked(db, row))
                .optional()
        })
    }

    fn scan(&mut self, from: &[u8], until: &[u8]) -> Result<Vec<(Vec<u8>, Value)>, Error> {
        self.read(|db, id| {
            let select =
                "SELECT * FROM entries WHERE store = ? AND key >= ? AND key < ? ORDER BY key";
            let mut select = db.prepare_cached(select)?;
            let (mut rows, mut page, mut bytes) =
                (select.query(params![id, from, until])?, Vec::new(), 0);
            while page.len() < PAGE.0
                && bytes < PAGE.1
                && let Some(row) = rows.next()?
            {
                let value = checked(db, row)?;
                bytes += value.bytes.len();
                page.push((row.get(1)?, value));
            }
            Ok(page)
        })
    }

    fn size(&mut self, time: i64) -> Result<u64, Error> {
        let select =
            "SELECT max(0, bytes - (SELECT ifnull(sum(?3 + length(key) + length(value)), 0)
                      FROM entries WHERE store = ?1 AND expires <= ?2)) FROM stores WHERE id = ?1";
        self.read(|db, id| value(db, select, params![id, time, ENTRY_BYTES]))
    }

    fn release(&mut self) {
        if self.snapshot.take().is_some() {
            // Closing ends it too.
            self.db.take_if(|db| execute(db, "ROLLBACK", []).is_err());
        }
    }
}

fn checked(db: &Connection, row: &Row) -> Result<Value> {
    ENTRIES.check(db, row)?;
    Ok(Value {
        bytes: row.get(2)?,
        expires: row.get(3)?,
    })
}
