//! The `postgres-sink` plugin: inserts or upserts JSON objects into tables, exactly once.
//!
//! Each of the host's transactions is one of PostgreSQL's, which also notes its own id in a table of
//! commits. After a crash, that note tells whether it took effect.

mod commits;
mod destination;
mod load;
mod rejection;
mod routes;
mod row;
mod settings;
mod statements;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod token;
mod value;

use penstock_sdk::{Batch, Context, Declaration, Error, Record, Result, Sink, TransactionalSink};
use postgres_client::{Client, Name, Request};

use crate::commits::Commits;
use crate::destination::Destination;
use crate::routes::Routes;
use crate::settings::{Mapping, Settings};
use crate::template::TableSetting;

struct PostgresSink {
    client: Client,
    mapping: Mapping,
    destination: Destination,
    commits: Commits,
    in_transaction: bool,
}

impl Sink for PostgresSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        settings.check()?;
        let table = TableSetting::parse(&settings.table)?;
        let mut commit_table = Name::parse("commit_table", &settings.commit_table)?;
        let password = settings.password.as_deref();
        let mut client = Client::connect(&settings.url, password, &settings.connection, context)?;

        let mapping = Mapping::new(&mut client, settings)?;
        let (destination, commits) = match table {
            TableSetting::One(name) => {
                let (destination, name) = Destination::one(&mut client, &name, &mapping)?;
                commit_table.schema = commit_table.schema.or(name.schema.clone());
                let commits = Commits::new(commit_table, name.to_string(), Some(name), context);
                (destination, commits)
            }
            TableSetting::Routed { template, schema } => {
                commit_table.schema = commit_table.schema.or(schema);
                let commit_table = commits::with_schema(&mut client, commit_table)?;
                let routes = Routes::new(template, commit_table.clone(), &mapping);
                let text = mapping.settings.table.clone();
                let commits = Commits::new(commit_table, text, None, context);
                (Destination::routed(routes, &mapping), commits)
            }
        };
        commits.create_table(&mut client, context.is_check())?;
        Ok(Self {
            client,
            mapping,
            destination,
            commits,
            in_transaction: false,
        })
    }

    fn declare(&self) -> Declaration {
        match self.mapping.settings.key.is_empty() {
            true => Declaration::appends(),
            false => Declaration::overwrites(),
        }
    }

    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        (self.destination).key(&mut self.client, &self.mapping, self.in_transaction, record)
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.begin()
            .and_then(|()| (self.destination).write(&mut self.client, &self.mapping, batch))
            .map_err(|error| self.failed(error))
    }

    fn flush(&mut self) -> Result<()> {
        if !self.in_transaction {
            // What it has read of tables for the sake of keys must not grow stale.
            self.destination.end_transaction(&self.mapping);
            self.reconnect()?;
            self.client.execute(&mut Request::default())?;
        }
        Ok(())
    }
}

impl TransactionalSink for PostgresSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        self.begin()
            .and_then(|()| self.commits.prepare(&mut self.client))
            .map_err(|error| self.failed(error))
    }

    fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.destination.end_transaction(&self.mapping);
        self.commits.commit(&mut self.client)
    }

    /// A transaction that has lost its session can never commit, so this cannot fail.
    fn abort(&mut self) -> Result<()> {
        self.destination.end_transaction(&self.mapping);
        if std::mem::take(&mut self.in_transaction)
            && !(self.client.is_ready() && self.client.query("ROLLBACK", &[]).is_ok())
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
    fn begin(&mut self) -> Result<()> {
        if !self.in_transaction {
            self.reconnect()?;
            self.in_transaction = true;
            self.commits.begin(&mut self.client)?;
        }
        Ok(())
    }

    fn reconnect(&mut self) -> Result<()> {
        if self.client.reconnect_if_lost()? {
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
