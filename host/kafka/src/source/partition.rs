//! A partition that this copy holds, and the records read from it that have yet to be queued.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use penstock_core::{Batch, Error, Message, Queue, code};
use rdkafka::message::{BorrowedMessage, Headers, Message as _};

use crate::cluster::fingerprint;
use crate::format::fingerprint::Fingerprint;
use crate::format::id::Partition;

pub struct PartitionState {
    pub partition: Partition,
    pub name: String,
    /// The offset after the last record that was read, or the last marker.
    pub next: i64,
    /// No record is read from this offset on.
    pub end: i64,
    /// The offset after the last record that was acknowledged.
    pub settled: Option<i64>,
    /// The saved offset or the group's, when this copy took the partition over.
    pub inherited: Option<i64>,
    /// The group had an offset then.
    pub in_group: bool,
    /// It is read no more, and is given up once what was read is committed.
    pub leaving: bool,
    /// It is read no more until an operator's seek.
    pub halt: Option<Error>,
    /// The last record that was read.
    pub last_read: Option<Fingerprint>,
    /// A connection has been lost since then.
    pub interrupted: bool,
    /// A record that the log must still hold, before those after it are queued.
    pub unverified: Option<Fingerprint>,
    /// When its origin was last checked, and whether records have been read since.
    pub validated: (Instant, bool),
    /// The partition's end when its last record was looked for, and what was found.
    pub last_record: Option<(i64, Option<i64>)>,
    batch: Batch,
    /// It comes after the batch.
    unreadable: Option<Message>,
}

impl PartitionState {
    pub fn new(partition: Partition, next: i64) -> Self {
        let name = partition.to_string();
        Self {
            batch: Batch::new(name.as_str()),
            partition,
            name,
            next,
            end: i64::MAX,
            settled: None,
            inherited: None,
            in_group: false,
            leaving: false,
            halt: None,
            last_read: None,
            interrupted: false,
            unverified: None,
            validated: (Instant::now(), false),
            last_record: None,
            unreadable: None,
        }
    }

    pub fn is_read(&self) -> bool {
        !self.leaving && self.halt.is_none()
    }

    pub fn is_at_end(&self) -> bool {
        self.is_read() && self.next >= self.end
    }

    pub fn has_records(&self) -> bool {
        !self.batch.is_empty() || self.unreadable.is_some()
    }

    /// How far it is known to be committed. Unless offsets are `transactional`, a
    /// source that is opened again inherits records that are still on their way.
    pub fn checkpoint(&self, transactional: bool) -> Option<(String, i64)> {
        let next = self.settled.or(self.inherited.filter(|_| transactional))?;
        Some((self.name.clone(), next))
    }

    /// False if it has to be queued before any more is added.
    pub fn add(&mut self, message: &BorrowedMessage) -> bool {
        let record = fingerprint(message);
        let interrupted = std::mem::take(&mut self.interrupted);
        let last = self.last_read.replace(record);
        self.unverified = last.filter(|last| interrupted || last.epoch != record.epoch);
        (self.next, self.validated.1) = (record.offset + 1, true);
        let (mut headers, mut unreadable) = (Vec::new(), false);
        if let Some(all) = message.headers() {
            for index in 0..all.count() {
                // Kafka does not check that a name is UTF-8, and the client panics if it is not.
                match catch_unwind(AssertUnwindSafe(|| all.get(index))) {
                    Ok(header) => headers.push((header.key, header.value)),
                    Err(_) => unreadable = true,
                }
            }
        }
        let mut apart = unreadable.then(|| self.batch.slice(0..0));
        apart.as_mut().unwrap_or(&mut self.batch).push_parts(
            &record.offset.to_be_bytes(),
            message.key(),
            message.payload(),
            headers.into_iter(),
            record.time,
        );
        self.unreadable = apart.map(|apart| apart.get(0).to_message());
        self.unverified.is_none() && !unreadable
    }

    pub fn enqueue(&mut self, queue: &Queue) -> Result<(), Error> {
        let empty = self.batch.slice(0..0);
        queue.consume_now(std::mem::replace(&mut self.batch, empty))?;
        let Some(failed) = self.unreadable.take() else {
            return Ok(());
        };
        let why = "the name of a header is not UTF-8, so that header is left out";
        let error = Error::bad_record(code::MALFORMED_RECORD, why);
        queue.notify_error(error, Some(failed))
    }

    /// Drops the records that have yet to be queued.
    pub fn discard(&mut self) {
        (self.batch, self.unreadable) = (self.batch.slice(0..0), None);
        self.last_read = self.unverified.take().or(self.last_read);
    }

    /// The first reason stands.
    pub fn stop(&mut self, error: Error) {
        self.discard();
        self.halt.get_or_insert(error);
    }
}
