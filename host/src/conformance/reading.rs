//! Reads, seeks and acknowledges in a source as the host would, and holds it to the contract.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_core::queue::{Entry, Item, SourceState, StateWrite};
use penstock_core::{Cause, Error, Message, MessageId, Position, Progress};

use super::rule::{Check, broken, failed};
use crate::source_session::SourceSession;

/// Small, so that even a small input takes several turns.
const ROOM: u64 = 16 << 10;

/// How long a source may take over records that are due, such as while it joins a group.
const PATIENCE: Duration = Duration::from_secs(20);

/// A source that has been idle for this long is taken to have no more.
const QUIET: Duration = Duration::from_secs(2);

/// How often an idle source is asked again.
const POLL: Duration = Duration::from_millis(50);

/// What is to be read.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    /// Records of other topics are passed over.
    pub topic: Option<&'a str>,
    pub count: usize,
    /// Whether to wait patiently for the first.
    pub is_due: bool,
}

impl<'a> Wanted<'a> {
    /// Enough to span several turns, and quick to read from any source.
    pub const SAMPLE: Self = Self::next(None, 1000);

    /// With none `due`, it still takes one that comes.
    pub const fn next(topic: Option<&'a str>, due: usize) -> Self {
        Self {
            topic,
            count: if due > 0 { due } else { 1 },
            is_due: due > 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Reading {
    /// Failed records too, since they have ids.
    pub records: Vec<Message>,
    pub forgotten: Vec<String>,
    /// Each with the number of records before it.
    pub writes: Vec<(usize, StateWrite)>,
    /// The input ended with these records.
    pub is_whole: bool,
    /// The last error that concerned no record.
    pub trouble: Option<Error>,
}

impl Reading {
    /// The state that a commit ending with this record would have saved.
    pub fn state_at(&self, record: &Message) -> SourceState {
        let index = self.records.iter().position(|read| read == record);
        let mut state = SourceState::new();
        for (_, write) in (self.writes.iter()).filter(|(before, _)| Some(*before) <= index) {
            match &write.value {
                Some(value) => state.insert(write.key.clone(), value.clone()),
                None => state.remove(&write.key),
            };
        }
        state
    }
}

impl SourceSession {
    /// Whether the queue has refused the source's ids.
    pub(super) fn is_cut_off(&self) -> bool {
        !self.queue.level().open
    }

    /// Takes a turn with no room, and gives how many records that added.
    pub(super) async fn hold_up(&mut self) -> Check<usize> {
        // What `open` added is not the turn's doing.
        let is_before_the_end = |entry: Entry| !matches!(entry.item, Item::Finished);
        while self.queue.try_next().is_some_and(is_before_the_end) {}
        let turn = self.source.code.pump(0).await;
        turn.map_err(failed("`pump` with no room"))?;
        let mut added = 0;
        while let Some(entry) = self.queue.try_next() {
            match entry.item {
                Item::Records(batch) => added += batch.len(),
                Item::Finished => break,
                _ => {}
            }
        }
        Ok(added)
    }

    /// Gives at least `wanted.count` records if they come, and `Err` if the instance is ruined.
    pub(super) async fn read(&mut self, wanted: Wanted<'_>) -> Check<Reading> {
        let (mut reading, started) = (Reading::default(), Instant::now());
        let mut last_news = started;
        let is_wanted = |topic: &str| wanted.topic.is_none_or(|wanted| wanted == topic);
        while started.elapsed() < PATIENCE {
            let progress = self.pump(ROOM).await;
            while let Some(entry) = self.queue.try_next() {
                match entry.item {
                    Item::Records(batch) if is_wanted(batch.topic()) => {
                        (reading.records).extend(batch.iter().map(|record| record.to_message()));
                        last_news = Instant::now();
                    }
                    Item::Error(_, Some(failed)) if is_wanted(&failed.topic) => {
                        reading.records.push(*failed);
                        last_news = Instant::now();
                    }
                    Item::Error(error, None) if error.ruins_instance() => {
                        return Err(failed("`pump`")(Arc::unwrap_or_clone(error)));
                    }
                    Item::Error(error, None) => {
                        self.queue.decided();
                        if reading.trouble.insert(Arc::unwrap_or_clone(error)).cause == Cause::Fatal
                        {
                            return Ok(reading);
                        }
                    }
                    Item::Forget(topic) => reading.forgotten.push(topic.to_string()),
                    Item::State(write) => reading.writes.push((reading.records.len(), *write)),
                    Item::Finished => {
                        reading.is_whole = true;
                        return Ok(reading);
                    }
                    _ => {}
                }
                // The reason for a cut is the last thing in the queue, and must not be missed.
                if reading.records.len() >= wanted.count && !self.is_cut_off() {
                    return Ok(reading);
                }
            }
            if progress != Some(Progress::More) {
                let waits = wanted.is_due && reading.records.is_empty();
                if !waits && last_news.elapsed() >= QUIET {
                    break;
                }
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(reading)
    }

    /// As an operator does.
    pub(super) async fn seek(
        &mut self,
        topic: &str,
        position: Position,
    ) -> Check<Result<(), Error>> {
        let withheld = self.queue.withhold_origins([topic].into_iter());
        self.queue.begin_seek([topic].into_iter());
        let target = (topic.to_owned(), position);
        let outcomes = self.source.code.seek(&[target]).await;
        let has_moved = matches!(outcomes[..], [Ok(())]);
        self.queue.end_seek(has_moved.then_some(topic).as_slice());
        (self.queue).adopt_origins(withheld, has_moved.then_some(topic).into_iter());
        one_each("`seek`", outcomes).map(|[outcome]| outcome)
    }

    /// In the way that the source asks for.
    pub(super) async fn acknowledge<const N: usize>(
        &mut self,
        ids: [(String, MessageId); N],
    ) -> Check<[Result<(), Error>; N]> {
        if !self.abilities.cumulative_ack {
            return self.acknowledge_singly(ids).await;
        }
        let outcomes = self.source.code.acknowledge_cumulative(&ids).await;
        one_each("`acknowledge-cumulative`", outcomes)
    }

    pub(super) async fn acknowledge_singly<const N: usize>(
        &mut self,
        ids: [(String, MessageId); N],
    ) -> Check<[Result<(), Error>; N]> {
        one_each("`acknowledge`", self.source.code.acknowledge(&ids).await)
    }
}

fn one_each<T, const N: usize>(call: &str, outcomes: Vec<T>) -> Check<[T; N]> {
    let count = outcomes.len();
    let wrong = |_| broken(format!("{call} gave {count} outcomes for {N} keys"));
    outcomes.try_into().map_err(wrong)
}
