//! One table that records go to, with its statements. The transaction is the caller's.

use penstock_sdk::{Batch, Record, Result};
use postgres_client::{Client, Name};

use crate::load::Loader;
use crate::row::Encoder;
use crate::settings::Mapping;
use crate::table::Table;

/// Bounds the memory for rows, and is large enough that most batches go in one piece.
const CHUNK_ROWS: usize = 16_384;
const CHUNK_BYTES: usize = 4 << 20;

pub struct Destination {
    /// Both are made anew in each transaction that writes, so that a change to the table counts.
    encoder: Encoder,
    loader: Option<Loader>,
}

impl Destination {
    pub fn open(client: &mut Client, name: &Name, mapping: &Mapping) -> Result<Self> {
        let encoder = Encoder::new(Table::describe(client, name)?, mapping)?;
        encoder.table.check(client, &mapping.settings.key)?;
        let loader = None;
        Ok(Self { encoder, loader })
    }

    /// With its schema.
    pub fn name(&self) -> &Name {
        &self.encoder.table.name
    }

    pub fn key(&self, record: Record<'_>) -> Option<Vec<u8>> {
        self.encoder.key(record)
    }

    /// Within a transaction, which has to be aborted after an `Err`.
    pub fn write(
        &mut self,
        client: &mut Client,
        mapping: &Mapping,
        batch: &mut Batch,
    ) -> Result<()> {
        let loader = match &mut self.loader {
            Some(loader) => loader,
            None => {
                self.encoder =
                    Encoder::new(Table::lock(client, &self.encoder.table.name)?, mapping)?;
                let trusts = mapping.settings.trust_triggers;
                (self.loader).insert(Loader::start(client, &self.encoder, trusts)?)
            }
        };
        let (mut rejections, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (index, record) in batch.records() {
            match self.encoder.row(index, record) {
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

    pub fn end_transaction(&mut self) {
        self.loader = None;
    }
}
