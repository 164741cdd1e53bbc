//! What writing a batch works with.

use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::Client;

use crate::load::{Loader, Rejection};
use crate::row::Row;
use crate::settings::Mapping;

/// Bounds the memory for rows, and is large enough that most batches go in one piece.
const CHUNK_ROWS: usize = 16_384;
const CHUNK_BYTES: usize = 4 << 20;

pub struct Session {
    pub client: Client,
    pub mapping: Mapping,
    pub loader: Loader,
    pub in_transaction: bool,
}

/// Rows that are still to be sent, and what has become of the others.
#[derive(Default)]
pub struct Pending<'a> {
    pub rows: Vec<Row<'a>>,
    bytes: usize,
    rejections: Vec<Rejection>,
}

impl Session {
    /// Runs queries whose failure must not spoil the transaction.
    pub fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Client, &Mapping) -> Result<T>,
    ) -> Result<T> {
        let work = |client: &mut Client| work(client, &self.mapping);
        match self.in_transaction {
            true => self.loader.attempt(&mut self.client, work),
            false => work(&mut self.client),
        }
    }

    /// The same for statements that write, which a later failure does not take back.
    pub fn perform(&mut self, work: impl FnOnce(&mut Client) -> Result<()>) -> Result<()> {
        self.attempt(|client, _| work(client))?;
        self.loader.save(&mut self.client)
    }
}

impl<'a> Pending<'a> {
    pub fn push(&mut self, row: Row<'a>) {
        self.bytes += (row.values.iter().flatten()).fold(0, |sum, value| sum + value.len());
        self.rows.push(row);
    }

    /// Passes on an error that is not due to the record or to its table alone.
    pub fn reject(&mut self, index: usize, error: Error) -> Result<()> {
        if !is_rejection(&error) {
            return Err(error);
        }
        self.rejections.push((index, error));
        Ok(())
    }

    pub fn send_if_full(&mut self, session: &mut Session) -> Result<()> {
        match self.rows.len() >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES {
            true => self.send(session),
            false => Ok(()),
        }
    }

    pub fn send(&mut self, session: &mut Session) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        self.bytes = 0;
        (self.rejections).extend(session.loader.load(&mut session.client, rows)?);
        Ok(())
    }

    pub fn finish(mut self, session: &mut Session) -> Result<Vec<Rejection>> {
        self.send(session)?;
        Ok(self.rejections)
    }
}

pub fn is_rejection(error: &Error) -> bool {
    error.cause == Cause::BadRecord || error.code == code::UNKNOWN_TOPIC
}
