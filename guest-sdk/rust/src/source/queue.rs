use std::time::Duration;

use super::acks::AckTracker;
use super::operations::TaskProgress;
use crate::bindings::{queue as host, reporting, watching};
use crate::columns::Builder;
use crate::same::same;
use crate::{Error, Message, Record, State};

/// A batch is handed over at this size: large enough to hide the cost of the call, and small
/// enough to stay in the processor's cache while the host copies it.
const BATCH_BYTES: usize = 512 << 10;

/// Something that a source added to the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A record.
    Record(Message),
    /// An error, with the record that it stands in for, if any.
    Error(Error, Option<Message>),
    /// A topic moved to an id.
    Advance(String, Vec<u8>),
    /// A topic is gone.
    Forget(String),
    /// A transaction of the source began.
    Begin,
    /// It ended.
    End,
}

/// The host's read queue. Records and errors leave it in the order in which they entered.
///
/// No call waits or fails. Records are gathered into batches, and all reach the host by the end
/// of the turn.
pub struct Queue {
    builder: Builder,
    batch_bytes: usize,
    /// Where transactions begin and end among the gathered records.
    marks: Vec<host::Mark>,
    room: usize,
    state: State,
    /// Under test, what would have gone to the host.
    pub(crate) recorded: Option<Vec<Event>>,
    /// Each write to the state, with the number of events that were recorded before it.
    #[cfg(test)]
    pub(crate) writes: Vec<(usize, String, Option<Vec<u8>>)>,
    /// For a source with tasks, the records that await acknowledgement.
    pub(crate) acks: Option<AckTracker>,
}

impl Queue {
    pub(crate) fn new(state: State) -> Self {
        Self {
            builder: Builder::new(),
            batch_bytes: 0,
            marks: Vec::new(),
            room: 0,
            state,
            recorded: None,
            #[cfg(test)]
            writes: Vec::new(),
            acks: None,
        }
    }

    pub(crate) fn set_room(&mut self, room: u64) {
        self.room = usize::try_from(room).unwrap_or(usize::MAX);
    }

    /// Whether this turn may add more. The record that uses up the room may be of any size.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.room > 0
    }

    /// About how many more bytes this turn may add.
    #[inline]
    pub fn room(&self) -> usize {
        self.room
    }

    /// Adds a record. Records of one topic move fastest when they are added together.
    #[inline(always)]
    pub fn consume(&mut self, record: Record<'_>) {
        if !same(self.builder.batch.topic.as_bytes(), record.topic.as_bytes()) {
            self.start_topic(record.topic);
        }
        let size = self.builder.push(record);
        self.room = self.room.saturating_sub(size);
        self.batch_bytes += size;
        if self.batch_bytes >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Adds an error, which the reader meets after everything added before it.
    ///
    /// With `failed`, it stands in for that record, and the source may go on behind it. If the
    /// value there is cut short, give the error the detail `truncated` = `true`. Without, it
    /// concerns the whole source, and the turn has no more room.
    pub fn notify_error(&mut self, error: Error, failed: Option<Record<'_>>) {
        self.flush();
        self.room = failed.map_or(0, |record| {
            let parts = [
                Some(record.id),
                record.key,
                record.value,
                Some(error.message.as_bytes()),
            ];
            self.room
                .saturating_sub(parts.into_iter().flatten().map(<[u8]>::len).sum())
        });
        if let (Some(acks), Some(record)) = (&mut self.acks, failed) {
            acks.add(
                record.topic,
                record.id.to_vec(),
                vec![record.id.len() as u32],
            );
        }
        let failed = failed.map(|record| record.to_message());
        match &mut self.recorded {
            Some(events) => events.push(Event::Error(error, failed)),
            None => host::notify_error(&error.into(), failed.map(Into::into).as_ref()),
        }
    }

    /// Moves a topic's position past input that held no record. It may repeat the last id.
    pub fn advance(&mut self, topic: &str, id: &[u8]) {
        self.flush();
        match &mut self.recorded {
            Some(events) => events.push(Event::Advance(topic.to_owned(), id.to_vec())),
            None => host::advance(topic, id),
        }
    }

    /// What is added from here to [`end_transaction`](Self::end_transaction) is committed all
    /// together or not at all, unless it is larger than the commit size. They do not nest.
    ///
    /// One that is open when the source is closed is dropped, and the source resumes before it.
    /// Do not wait for acknowledgements while one is open.
    pub fn begin_transaction(&mut self) {
        self.mark(true);
    }

    /// Ends what [`begin_transaction`](Self::begin_transaction) began.
    pub fn end_transaction(&mut self) {
        self.mark(false);
    }

    /// Tells `status` how far what is read now is behind the origin. Zero once it has caught up.
    pub fn report_lag(&self, lag: Duration) {
        if self.recorded.is_none() {
            reporting::report_lag(lag.as_millis().try_into().unwrap_or(u64::MAX));
        }
    }

    /// Tells `status` which tasks are unfinished, in place of those reported before.
    pub fn report_tasks(&self, tasks: impl IntoIterator<Item = TaskProgress>) {
        let task = |TaskProgress { name, done, total }| reporting::Task { name, done, total };
        if self.recorded.is_none() {
            reporting::report_tasks(&tasks.into_iter().map(task).collect::<Vec<_>>());
        }
    }

    /// Has a change to a file directly in this granted folder end the wait of [`Progress::Idle`](crate::Progress::Idle).
    ///
    /// False if changes could be missed, as on a network file system. A write under a name in another
    /// folder is always missed, and so is a change to the path that leads here.
    pub fn watch(&self, folder: &str) -> bool {
        self.recorded.is_none() && watching::watch(folder)
    }

    /// The watched folder and the name of each file that has changed since the last call. `None` if
    /// any may have, and all has to be watched anew.
    pub fn changes(&self) -> Option<Vec<(String, String)>> {
        match self.recorded {
            Some(_) => Some(Vec::new()),
            None => watching::changes(),
        }
    }

    /// What the source has saved besides its positions.
    pub fn state(&self) -> State {
        self.state.clone()
    }

    /// Saves a value once the records added so far are settled. `None` removes the key.
    /// A key has at most 8 KiB, and a value 64 KiB.
    pub fn set_state(&mut self, key: &str, value: Option<&[u8]>) {
        self.flush();
        self.room = (self.room).saturating_sub(key.len() + value.map_or(0, <[u8]>::len));
        self.state.set(key, value);
        #[cfg(test)]
        if let Some(events) = &self.recorded {
            (self.writes).push((events.len(), key.to_owned(), value.map(<[u8]>::to_vec)));
        }
    }

    /// Drops the saved position and origin of a topic that is gone for good, once its records are
    /// settled.
    pub fn forget(&mut self, topic: &str) {
        self.flush();
        self.state.take_origin(topic);
        if let Some(acks) = &mut self.acks {
            acks.disinherit(topic);
        }
        match &mut self.recorded {
            Some(events) => events.push(Event::Forget(topic.to_owned())),
            None => host::forget(topic),
        }
    }

    /// Hands the gathered records to the host now, as before a call that may wait.
    pub fn flush(&mut self) {
        if self.builder.len() == 0 && self.marks.is_empty() {
            return;
        }
        let batch = &self.builder.batch;
        if let Some(acks) = self.acks.as_mut().filter(|_| batch.len() > 0) {
            acks.add(&batch.topic, batch.ids.data.clone(), batch.ids.ends.clone());
        }
        match &mut self.recorded {
            Some(events) => events.extend(
                (0..batch.len()).map(|index| Event::Record(batch.record(index).to_message())),
            ),
            None if self.marks.is_empty() => host::consume(batch),
            None => host::consume_marked(batch, &self.marks),
        }
        self.marks.clear();
        self.builder.truncate(0);
        self.batch_bytes = 0;
    }

    fn mark(&mut self, begins: bool) {
        let after = self.builder.len() as u32;
        if self.recorded.is_some() {
            self.flush();
        }
        match (&mut self.recorded, self.marks.as_slice()) {
            (Some(events), _) => events.push(if begins { Event::Begin } else { Event::End }),
            // A log may have any number of transactions that give no record.
            (None, [.., ended, _]) if !begins && !ended.begins && ended.after == after => {
                self.marks.pop();
            }
            (None, _) => self.marks.push(host::Mark { after, begins }),
        }
    }

    #[cold]
    fn start_topic(&mut self, topic: &str) {
        self.flush();
        topic.clone_into(&mut self.builder.batch.topic);
    }
}
