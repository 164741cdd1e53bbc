//! The `postgres-sink` plugin: inserts or upserts JSON objects into a table, exactly once.
//!
//! Each of the host's transactions is one of PostgreSQL's, which also notes its own id in a table of
//! commits. After a crash, that note tells whether it took effect.

mod commits;
mod load;
mod rejection;
mod row;
mod settings;
mod statements;
mod table;
#[cfg(test)]
mod tests;
mod token;
mod value;

use penstock_sdk::{Batch, Context, Declaration, Error, Record, Result, Sink, TransactionalSink};
use postgres_client::{Client, Login, Name, Request};

use crate::commits::Commits;
use crate::load::Loader;
use crate::row::Encoder;
use crate::settings::{Mapping, Settings};
use crate::table::Table;

/// Bounds the memory for rows, and is large enough that most batches go in one piece.
const CHUNK_ROWS: usize = 16_384;
const CHUNK_BYTES: usize = 4 << 20;

struct PostgresSink {
    client: Client,
    /// With its schema.
    name: Name,
    mapping: Mapping,
    commits: Commits,
    in_transaction: bool,
    /// Both are made anew in each transaction that writes, so that a change to the table counts.
    encoder: Encoder,
    loader: Option<Loader>,
}

impl Sink for PostgresSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let mut mapping = Mapping::new(&settings)?;
        let name = Name::parse("table", &settings.table)?;
        let mut commit_table = Name::parse("commit_table", &settings.commit_table)?;
        let login = Login::new(
            &settings.url,
            settings.password,
            settings.connection,
            context,
        )?;
        let mut client = Client::connect(login)?;

        mapping.consult(&mut client)?;
        let table = Table::describe(&mut client, &name)?;
        let encoder = Encoder::new(&table, &mapping)?;
        table.check(&mut client, &mapping.key)?;
        commit_table.schema = commit_table.schema.or_else(|| table.name.schema.clone());
        let commits = Commits::new(commit_table, &table.name, context);
        commits.provide(&mut client, context.is_check())?;
        Ok(Self {
            client,
            name: table.name,
            mapping,
            commits,
            in_transaction: false,
            encoder,
            loader: None,
        })
    }

    fn declare(&self) -> Declaration {
        match self.mapping.key.is_empty() {
            true => Declaration::appends(),
            false => Declaration::overwrites(),
        }
    }

    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        self.encoder.key(record)
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.load(batch).map_err(|error| self.failed(error))
    }

    fn flush(&mut self) -> Result<()> {
        if !self.in_transaction {
            self.reconnect()?;
            self.client.ask(&mut Request::default())?;
        }
        Ok(())
    }
}

impl TransactionalSink for PostgresSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        let token = self
            .begin()
            .and_then(|()| self.commits.prepare(&mut self.client));
        token.map_err(|error| self.failed(error))
    }

    fn commit(&mut self) -> Result<()> {
        (self.in_transaction, self.loader) = (false, None);
        self.commits.commit(&mut self.client)
    }

    /// A transaction that has lost its session can never commit, so this cannot fail.
    fn abort(&mut self) -> Result<()> {
        self.loader = None;
        let mut rollback = Request::default();
        rollback.run("ROLLBACK", &[]);
        if std::mem::take(&mut self.in_transaction)
            && !(self.client.is_ready() && self.client.ask(&mut rollback).is_ok())
        {
            self.client.disconnect();
        }
        Ok(())
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        self.commits.recover(&mut self.client, token)
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        self.commits.verify(&mut self.client, token)
    }
}

impl PostgresSink {
    fn load(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.begin()?;
        let loader = match &mut self.loader {
            Some(loader) => loader,
            None => {
                let table = Table::hold(&mut self.client, &self.name)?;
                self.encoder = Encoder::new(&table, &self.mapping)?;
                let trusts = self.mapping.trust_triggers;
                let loader = Loader::start(&mut self.client, table, &self.encoder, trusts)?;
                self.loader.insert(loader)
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
                rejections.extend(loader.load(&mut self.client, std::mem::take(&mut rows))?);
                bytes = 0;
            }
        }
        rejections.extend(loader.load(&mut self.client, rows)?);
        for (index, error) in rejections {
            batch.reject(index, error);
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        if !self.in_transaction {
            self.reconnect()?;
            self.in_transaction = true;
            self.commits.begin(&mut self.client)?;
        }
        Ok(())
    }

    fn reconnect(&mut self) -> Result<()> {
        if self.client.renew()? {
            let resumed = self.commits.resume(&mut self.client);
            resumed.inspect_err(|_| self.client.disconnect())?;
        }
        Ok(())
    }

    fn failed(&mut self, error: Error) -> Error {
        match error.detail("sqlstate") {
            // PostgreSQL expects the loser of a deadlock or a serialization conflict to try again.
            Some("40001" | "40P01") => error.asking_for_resend(),
            // A new connection may reach the new primary after a failover, and it ends any session
            // of the sink's own that holds a lock.
            Some("25006" | "55P03") => {
                self.client.disconnect();
                error
            }
            _ => error,
        }
    }
}

penstock_sdk::export_transactional_sink!(PostgresSink);
