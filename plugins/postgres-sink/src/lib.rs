//! The `postgres-sink` plugin: writes JSON objects or change events to tables, exactly once.
//!
//! Each of the host's transactions is one of PostgreSQL's, which also notes its own id in a table of
//! commits. After a crash, that note tells whether it took effect.

mod changes;
mod commits;
mod create;
mod destination;
mod encoder;
mod fold;
mod load;
mod object;
mod rejection;
mod routes;
mod row;
mod session;
mod settings;
mod statements;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod token;
mod value;

use penstock_sdk::{
    Batch, Context, Declaration, Error, Location, Record, Result, Sink, TransactionalSink,
};
use postgres_client::{Client, Name, Request};

use crate::commits::Commits;
use crate::destination::Destination;
use crate::load::Loader;
use crate::session::Session;
use crate::settings::{Mapping, Settings};
use crate::template::TableSetting;

struct PostgresSink {
    session: Session,
    destination: Destination,
    commits: Commits,
}

impl Sink for PostgresSink {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        settings.check()?;
        let table = (settings.table.as_deref().map(TableSetting::parse)).transpose()?;
        let commit_table = Name::parse("commit_table", &settings.commit_table)?;
        let password = settings.password.as_deref();
        let mut client = Client::connect(&settings.url, password, &settings.connection, context)?;

        let creates = settings.create;
        let mut session = Session {
            loader: Loader::new(&settings),
            mapping: Mapping::new(&mut client, settings)?,
            client,
            in_transaction: false,
        };
        let (destination, commits) = Destination::open(&mut session, table, commit_table, context)?;
        commits.create_table(&mut session.client, creates, context.is_check())?;
        Ok(Self {
            session,
            destination,
            commits,
        })
    }

    /// A change that went back to its own table would be applied to the source.
    fn writes(settings: &Settings) -> Vec<Location> {
        Vec::from_iter(
            postgres_client::location(&settings.url).filter(|_| settings.table.is_none()),
        )
    }

    fn declare(&self) -> Declaration {
        let settings = &self.session.mapping.settings;
        let declaration = match settings.key.is_empty() && !settings.takes_changes() {
            true => Declaration::appends(),
            false => Declaration::overwrites(),
        };
        match settings.create || settings.takes_changes() {
            true => declaration.with_schemas(),
            false => declaration,
        }
    }

    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        self.destination.key(&mut self.session, record)
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.begin()
            .and_then(|()| self.destination.write(&mut self.session, batch))
            .map_err(|error| self.failed(error))
    }

    fn flush(&mut self) -> Result<()> {
        if !self.session.in_transaction {
            // What it has read of tables for the sake of keys must not grow stale.
            self.end_transaction();
            self.reconnect()?;
            self.session.client.execute(&mut Request::default())?;
        }
        Ok(())
    }
}

impl TransactionalSink for PostgresSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        let prepared = self.begin().and_then(|()| {
            if let Destination::Changes(changes) = &mut self.destination {
                changes.prepare(&mut self.session.client)?;
            }
            self.commits.prepare(&mut self.session.client)
        });
        prepared.map_err(|error| self.failed(error))
    }

    fn commit(&mut self) -> Result<()> {
        self.end_transaction();
        self.commits.commit(&mut self.session.client)
    }

    /// A transaction that has lost its session can never commit, so this cannot fail.
    fn abort(&mut self) -> Result<()> {
        if let Destination::Changes(changes) = &mut self.destination {
            changes.abort();
        }
        let client = &mut self.session.client;
        if self.session.in_transaction
            && !(client.is_ready() && client.query("ROLLBACK", &[]).is_ok())
        {
            client.disconnect();
        }
        self.end_transaction();
        Ok(())
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        self.commits.recover(&mut self.session.client, token)
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        self.commits.verify(&mut self.session.client, token)
    }
}

impl PostgresSink {
    fn begin(&mut self) -> Result<()> {
        if !self.session.in_transaction {
            self.reconnect()?;
            self.session.in_transaction = true;
            self.commits.begin(&mut self.session.client)?;
            if let Destination::Changes(changes) = &self.destination {
                changes.begin(&mut self.session.client)?;
            }
        }
        Ok(())
    }

    fn end_transaction(&mut self) {
        self.session.in_transaction = false;
        self.session.loader = Loader::new(&self.session.mapping.settings);
        self.destination.end_transaction();
    }

    fn reconnect(&mut self) -> Result<()> {
        let client = &mut self.session.client;
        if client.reconnect_if_lost()? {
            let resumed = self.commits.resume(client);
            resumed.inspect_err(|_| client.disconnect())?;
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
                self.session.client.disconnect();
                error
            }
            _ => error,
        }
    }
}

penstock_sdk::export_transactional_sink!(PostgresSink);
