//! Where records go: one table, or those that a template names. The transaction is the caller's.

use penstock_sdk::{Batch, Record, Result};
use postgres_client::{Client, Name};

use crate::load::Loader;
use crate::routes::Routes;
use crate::row::Encoder;
use crate::settings::Mapping;
use crate::table::Table;

/// Bounds the memory for rows, and is large enough that most batches go in one piece.
const CHUNK_ROWS: usize = 16_384;
const CHUNK_BYTES: usize = 4 << 20;

pub struct Destination {
    tables: Tables,
    loader: Loader,
}

/// Encoders are made anew in each transaction that writes, so that a change to a table counts.
enum Tables {
    One(Encoder),
    Routed(Routes),
}

impl Destination {
    /// Also gives the table's name with its schema.
    pub fn one(client: &mut Client, name: &Name, mapping: &Mapping) -> Result<(Self, Name)> {
        let encoder = Encoder::new(Table::describe(client, name)?, mapping)?;
        encoder.table.check(client, &mapping.settings.key)?;
        let name = encoder.table.name.clone();
        Ok((Self::new(Tables::One(encoder), mapping), name))
    }

    pub fn routed(routes: Routes, mapping: &Mapping) -> Self {
        Self::new(Tables::Routed(routes), mapping)
    }

    fn new(tables: Tables, mapping: &Mapping) -> Self {
        let loader = Loader::new(mapping.settings.trust_triggers);
        Self { tables, loader }
    }

    pub fn key(
        &mut self,
        client: &mut Client,
        mapping: &Mapping,
        in_transaction: bool,
        record: Record<'_>,
    ) -> Option<Vec<u8>> {
        let loader = in_transaction.then_some(&mut self.loader);
        match &mut self.tables {
            Tables::One(encoder) => encoder.key(record),
            Tables::Routed(routes) => routes.key(client, mapping, loader, record),
        }
    }

    /// Within a transaction, which has to be aborted after an `Err`.
    pub fn write(
        &mut self,
        client: &mut Client,
        mapping: &Mapping,
        batch: &mut Batch,
    ) -> Result<()> {
        let Self { tables, loader } = self;
        match tables {
            Tables::One(_) if loader.has_begun() => {}
            Tables::One(encoder) => {
                *encoder = Encoder::new(Table::lock(client, &encoder.table.name)?, mapping)?;
                loader.add(client, encoder)?;
            }
            Tables::Routed(routes) => routes.begin_batch(),
        }
        let (mut rejections, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (index, record) in batch.records() {
            let table = match tables {
                Tables::One(encoder) => Ok((0, &*encoder)),
                Tables::Routed(routes) => routes.table(client, mapping, loader, record)?,
            };
            match table.and_then(|(number, encoder)| encoder.row(number, index, record)) {
                Ok(row) => rows.push(row),
                Err(error) => rejections.push((index, error)),
            }
            bytes += record.value().map_or(0, <[u8]>::len);
            if rows.len() >= CHUNK_ROWS || bytes >= CHUNK_BYTES {
                rejections.extend(loader.load(client, std::mem::take(&mut rows))?);
                bytes = 0;
            }
        }
        rejections.extend(loader.load(client, rows)?);
        for (index, error) in rejections {
            batch.reject(index, error);
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, mapping: &Mapping) {
        self.loader = Loader::new(mapping.settings.trust_triggers);
        if let Tables::Routed(routes) = &mut self.tables {
            routes.end_transaction();
        }
    }
}
