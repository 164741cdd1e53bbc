//! Makes records of events, and keeps the position.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::event::{Event, Op};
use super::keys::Keys;
use super::offset::Offset;
use super::records::{self, Fault, now};
use super::settings::{Settings, Start};
use super::snapshot::{Output, Reader, Snapshots};
use crate::{Context, Error, Queue, Record, Result, Resume, Topic, code};

/// Each advance costs the host a commit, and other tables may change all the time.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A buffer that a large row has grown past this is given back.
const KEPT_CAPACITY: usize = 1 << 20;

/// Adds the records of one log to the queue, and those of its snapshots.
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
    transaction: Transaction,
    /// The time up to which the source's changes are in the queue.
    current_to: Option<i64>,
    snapshots: Snapshots,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transaction {
    Outside,
    /// The host is told of it only once it has a record.
    Empty,
    Announced,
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
            transaction: Transaction::Outside,
            current_to: None,
            snapshots: Snapshots::default(),
        })
    }

    /// Makes a longer event the bad record `record-too-large`, without its rows.
    #[must_use]
    pub fn with_max_record_bytes(mut self, limit: usize) -> Self {
        self.max_record_bytes = limit;
        self
    }

    /// For a connector that takes [snapshots](super::snapshot).
    pub fn with_snapshots(
        mut self,
        start: Start,
        context: &Context,
        resume: &Resume,
    ) -> Result<Self> {
        let is_first_run = !resume.contains_key(self.topic);
        self.snapshots = Snapshots::open(start, is_first_run, &context.state(), resume)?;
        Ok(self)
    }

    /// All up to here is in the queue. `None` at the start of a first run.
    pub fn position(&self) -> Option<&O> {
        self.position.as_ref()
    }

    /// Whether it is after the position. A connector need not decode a change that is not.
    pub fn is_new(&self, offset: &O) -> bool {
        self.position().is_none_or(|last| offset.is_after(last))
    }

    /// The log's topic, and that of the snapshots if there have been any.
    pub fn topics(&self) -> Vec<Topic> {
        let snapshots = self.snapshots.topic();
        [Topic::new(self.topic)]
            .into_iter()
            .chain(snapshots)
            .collect()
    }

    /// The changes from here to [`end_transaction`](Self::end_transaction) are committed together.
    /// One that gives no record costs nothing. After a reconnect it may be begun again.
    pub fn begin_transaction(&mut self) {
        if self.transaction == Transaction::Outside {
            self.transaction = Transaction::Empty;
        }
    }

    /// Ends the transaction, if one has begun.
    pub fn end_transaction(&mut self, queue: &mut Queue) {
        if std::mem::replace(&mut self.transaction, Transaction::Outside) == Transaction::Announced
        {
            queue.end_transaction();
        }
    }

    /// Adds a change.
    pub fn emit(&mut self, offset: O, event: &Event, fault: Option<Fault>, queue: &mut Queue) {
        if !self.admit(&offset, queue) {
            return;
        }
        self.current_to = Some(event.changed_at);
        if fault.is_none() && self.snapshots.will_have(event) {
            self.position = Some(offset);
            return;
        }
        self.value.clear();
        let (limit, value) = (self.max_record_bytes, &mut self.value);
        let error = records::render(event, fault, now(), limit, value);
        (self.snapshots).observe(event, error.is_none(), &mut self.keys, queue);
        self.announce(queue);
        let id = self.position.insert(offset).to_id();
        let record = Record::new(self.topic, id.as_ref(), &self.value)
            .with_key(event.key.map(|key| self.keys.of(key, event.table)))
            .with_timestamp(Some(event.changed_at));
        records::add(record, event.table, event.schema, error, queue);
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
            self.announce(queue);
            let id = self.position.insert(offset).to_id();
            let record = Record::new(self.topic, id.as_ref(), &[])
                .with_value(None)
                .with_key(Some(self.keys.of(key, event.table)))
                .with_timestamp(Some(event.changed_at));
            records::add(record, event.table, None, None, queue);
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
            self.announce(queue);
            let id = self.position.insert(offset).to_id();
            let record = Record::new(self.topic, id.as_ref(), value).with_timestamp(at);
            queue.notify_error(error, Some(record));
        }
    }

    /// Moves the position over a stretch that gave no record, and says whether it was further on.
    pub fn advance(&mut self, offset: O, queue: &mut Queue) -> bool {
        let moves = self.admit(&offset, queue);
        if moves {
            queue.advance(self.topic, self.position.insert(offset).to_id().as_ref());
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
        self.end_transaction(queue);
        self.snapshots.interrupt();
        queue.advance(self.topic, self.position.insert(offset).to_id().as_ref());
    }

    /// Sets where a first run begins, and does not yet save that.
    pub fn start_after(&mut self, offset: O) {
        self.position = Some(offset);
    }

    /// Tells `status` how old the last change is, or else that the log has no more. Call it once a
    /// turn.
    pub fn report_lag(&mut self, is_caught_up: bool, queue: &Queue) {
        let now = now();
        if is_caught_up {
            self.current_to = Some(now);
        }
        if let Some(then) = self.current_to {
            let lag = now.saturating_sub(then).try_into().unwrap_or(0);
            queue.report_lag(Duration::from_millis(lag));
        }
    }

    /// The tables and their snapshots.
    pub fn snapshots(&mut self) -> &mut Snapshots {
        &mut self.snapshots
    }

    /// Adds the rows that are ready, and reads at most one chunk. Says whether it can do more at
    /// once, in which case the connector should not wait for the log.
    ///
    /// It does nothing inside a transaction or before the log has a position, and costs next to
    /// nothing when no table is due.
    pub fn snapshot(&mut self, reader: &mut impl Reader, queue: &mut Queue) -> Result<bool> {
        let (Transaction::Outside, Some(position)) = (self.transaction, &self.position) else {
            return Ok(false);
        };
        let topic = self.topic;
        let mut output = Output {
            keys: &mut self.keys,
            max_record_bytes: self.max_record_bytes,
            save_log: &|queue| queue.advance(topic, position.to_id().as_ref()),
            queue,
        };
        self.snapshots.step(reader, &mut output)
    }

    /// Says whether the offset is new. What later runs must know is saved ahead of the first.
    fn admit(&mut self, offset: &O, queue: &mut Queue) -> bool {
        self.keys.save(queue);
        self.snapshots.save(queue);
        self.is_new(offset)
    }

    fn announce(&mut self, queue: &mut Queue) {
        if self.transaction == Transaction::Empty {
            self.transaction = Transaction::Announced;
            queue.begin_transaction();
        }
    }
}

/// For a log that lacks the position, or is not the one that was being read. `tables` is the
/// database's word for them.
pub fn history_lost(topic: &str, tables: &str, why: impl Display) -> Error {
    let message = format!(
        "{why}. Changes may be missing, so copy the {tables} again if that matters, with `penstock \
         source FILE snapshot '*'`. To go on, run `penstock seek FILE {topic}=earliest`, or \
         `{topic}=latest`"
    );
    Error::fatal(code::HISTORY_LOST, message)
}
