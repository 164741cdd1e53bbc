//! Makes records of events, and keeps the position.

use std::fmt::Display;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::event::{Event, Op};
use super::keys::{Keys, headers};
use super::settings::Settings;
use crate::{Context, Error, Queue, Record, Result, code};

/// Each advance costs the host a commit, and other tables may change all the time.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A buffer that a large row has grown past this is given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// A place in a log: that of a record, or one between records.
pub trait Offset {
    /// Whether it is further on in the log.
    fn is_after(&self, other: &Self) -> bool;

    /// The record's id, from which the source can resume. Ids must sort as their offsets do.
    fn to_id(&self) -> impl AsRef<[u8]>;
}

/// Why a change goes to the error handlers, in its record's place.
#[derive(Clone, Debug)]
pub enum Fault<'a> {
    /// The event holds as much of it as is known.
    Incomplete(Error),
    /// These bytes, as the database sent them, become the record's value.
    Undecodable(Error, &'a [u8]),
    /// The connector has already found it to be over the limit.
    TooLarge,
}

/// Adds the records of one log to the queue.
///
/// It drops whatever is not after its position. So a connector may resume at any earlier place,
/// such as the start of a transaction, and emit all that it reads.
pub struct Emitter<O> {
    topic: &'static str,
    position: Option<O>,
    keys: Keys,
    tombstones: bool,
    max_record_bytes: usize,
    heartbeat_at: Option<Instant>,
    value: Vec<u8>,
}

impl<O: Offset> Emitter<O> {
    /// `position` is the saved one. Fails if the settings would change every row's key unasked.
    pub fn new(
        topic: &'static str,
        position: Option<O>,
        settings: &Settings,
        reads_one_table: bool,
        context: &Context,
    ) -> Result<Self> {
        Ok(Self {
            topic,
            position,
            keys: Keys::choose(settings.table_in_key, reads_one_table, &context.state())?,
            tombstones: settings.tombstones,
            max_record_bytes: usize::MAX,
            heartbeat_at: None,
            value: Vec::new(),
        })
    }

    /// Makes a longer event the bad record `record-too-large`, without its rows.
    #[must_use]
    pub fn with_max_record_bytes(mut self, limit: usize) -> Self {
        self.max_record_bytes = limit;
        self
    }

    /// All up to here is in the queue. `None` at the start of a first run.
    pub fn position(&self) -> Option<&O> {
        self.position.as_ref()
    }

    /// Whether it is after the position. A connector need not decode a change that is not.
    pub fn is_new(&self, offset: &O) -> bool {
        self.position().is_none_or(|last| offset.is_after(last))
    }

    /// Adds a change.
    pub fn emit(&mut self, offset: O, event: &Event, fault: Option<Fault>, queue: &mut Queue) {
        if !self.admit(&offset, queue) {
            return;
        }
        event.write(now(), &mut self.value);
        let is_within_limit = self.value.len() <= self.max_record_bytes;
        let (error, value) = match fault {
            Some(Fault::Undecodable(error, bytes)) => (Some(error), bytes),
            Some(Fault::Incomplete(error)) if is_within_limit => (Some(error), &*self.value),
            None if is_within_limit => (None, &*self.value),
            _ => {
                let outline = Event {
                    before: None,
                    after: None,
                    extra: event.extra.get(..1).unwrap_or_default(),
                    ..*event
                };
                outline.write(now(), &mut self.value);
                (Some(too_large(event, self.max_record_bytes)), &*self.value)
            }
        };
        let (offset, headers) = (self.position.insert(offset), headers(event.table));
        let id = offset.to_id();
        let record = Record::new(self.topic, id.as_ref(), value)
            .with_key(event.key.map(|key| self.keys.of(key, event.table)))
            .with_headers(&headers)
            .with_timestamp(Some(event.changed_at));
        match error {
            None => queue.consume(record),
            Some(error) => queue.notify_error(error, Some(record)),
        }
        if self.value.capacity() > KEPT_CAPACITY {
            self.value = Vec::new();
        }
    }

    /// Follows an event with its tombstone, if that setting is on and it deletes a row with a key.
    /// A commit can fall between the two, so the tombstone needs an offset of its own.
    pub fn tombstone(&mut self, offset: O, event: &Event, queue: &mut Queue) {
        if let (true, Op::Delete, Some(key)) = (self.tombstones, event.op, event.key)
            && self.admit(&offset, queue)
        {
            let (id, headers) = (self.position.insert(offset).to_id(), headers(event.table));
            let record = Record::new(self.topic, id.as_ref(), &[])
                .with_value(None)
                .with_key(Some(self.keys.of(key, event.table)))
                .with_headers(&headers)
                .with_timestamp(Some(event.changed_at));
            queue.consume(record);
        }
    }

    /// Adds an error in the place of something that is no [`Event`], such as a statement. `value`
    /// and `at` are the value and the timestamp of its record.
    pub fn reject(
        &mut self,
        offset: O,
        error: Error,
        value: &[u8],
        at: Option<i64>,
        queue: &mut Queue,
    ) {
        if self.admit(&offset, queue) {
            let id = self.position.insert(offset).to_id();
            let record = Record::new(self.topic, id.as_ref(), value).with_timestamp(at);
            queue.notify_error(error, Some(record));
        }
    }

    /// Moves the position over a stretch that gave no record, and says whether it was further on.
    pub fn advance(&mut self, offset: O, queue: &mut Queue) -> bool {
        let moves = self.admit(&offset, queue);
        if moves {
            self.seek(offset, queue);
        }
        moves
    }

    /// As [`advance`](Self::advance), but at most once a second, so it can be called at every
    /// transaction. It keeps the position of an idle pipeline from dropping out of the log.
    pub fn heartbeat(&mut self, offset: O, queue: &mut Queue) {
        let is_due = |then: Instant| queue.has_room() && then.elapsed() >= HEARTBEAT_INTERVAL;
        if self.heartbeat_at.is_none_or(is_due) {
            self.heartbeat_at = Some(Instant::now());
            self.advance(offset, queue);
        }
    }

    /// Moves the position anywhere, also back.
    pub fn seek(&mut self, offset: O, queue: &mut Queue) {
        queue.advance(self.topic, self.position.insert(offset).to_id().as_ref());
    }

    /// Sets where a first run begins, and does not yet save that.
    pub fn start_after(&mut self, offset: O) {
        self.position = Some(offset);
    }

    /// Says whether the offset is new. The form of the keys is saved ahead of the first.
    fn admit(&mut self, offset: &O, queue: &mut Queue) -> bool {
        self.keys.save(queue);
        self.is_new(offset)
    }
}

/// For a log that lacks the position, or is not the one that was being read. `tables` is the
/// database's word for them.
pub fn history_lost(topic: &str, tables: &str, why: impl Display) -> Error {
    let message = format!(
        "{why}. Changes may be missing, so copy the {tables} again if that matters. To go on, run \
         `penstock seek FILE {topic}=earliest`, or `{topic}=latest`"
    );
    Error::fatal(code::HISTORY_LOST, message)
}

fn too_large(event: &Event, limit: usize) -> Error {
    let message = format!(
        "a change to {} is over max_record_bytes = {limit}; raise that, and `limits.memory` to \
         eight times as much",
        event.table
    );
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("limit", limit)
        .with_detail("truncated", true)
}

fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as i64)
}
