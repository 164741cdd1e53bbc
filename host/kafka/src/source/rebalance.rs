//! Taking partitions over, and handing them on.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Cause, Error};
use rdkafka::consumer::Consumer;
use tokio::sync::oneshot::error::TryRecvError;

use super::listener::Rebalance;
use super::reader::{HAS_CONSUMER, Reader};
use crate::format::id::{Partition, id_of};

/// How long the group waits for this copy to commit. After that, what is uncommitted is dropped.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// Four times the default transaction timeout. Offsets that take longer are reported.
const OFFSETS_PATIENCE: Duration = Duration::from_secs(60);

impl Reader {
    /// Takes the rebalance that is under way as far as it will go without waiting.
    pub fn rebalance(&mut self) -> Result<(), Error> {
        let client = self.consumer().client.clone();
        let unanswered = &client.context().events.unanswered;
        let Some(mut rebalance) = unanswered.lock().pop_front() else {
            return Ok(());
        };
        let answered = match rebalance.assigns {
            true => self.take_over(&rebalance),
            false => self.release(&mut rebalance),
        };
        if !matches!(answered, Ok(true)) {
            unanswered.lock().push_front(rebalance);
        }
        answered.map(drop)
    }

    fn take_over(&mut self, rebalance: &Rebalance) -> Result<bool, Error> {
        let may_wait = || rebalance.since.elapsed() < OFFSETS_PATIENCE;
        let (gained, gaps) = match self.resume(&rebalance.partitions) {
            Err(error) if error.cause == Cause::Transient && may_wait() => {
                // The partition may be newer than what is known of its topic.
                self.recheck_at.get_or_insert_with(Instant::now);
                return Ok(false);
            }
            resumed => resumed?,
        };
        let consumer = self.consumer.as_mut().expect(HAS_CONSUMER);
        // All are paused or none is, and the next turn sees to that.
        consumer.set_paused(false, &self.assigned)?;
        let starts = gained.iter().map(|it| it.is_read().then_some(it.next));
        consumer.answer(rebalance, &starts.collect::<Vec<_>>())?;
        consumer.joined = true;
        let transactional = consumer.is_transactional();
        self.log("now reading", &rebalance.partitions);
        for gap in gaps {
            self.queue.notify_error(gap, None)?;
        }
        for state in gained {
            self.checkpoints.remove(&state.name);
            if transactional {
                self.queue.reset(&state.name)?;
            }
            if state.is_read() {
                self.save_fingerprint(&state)?;
                self.set_handed_over(&state.name, false)?;
            }
            // So that `positions` and the group both know where this partition began.
            if state.is_read() && state.inherited.is_none_or(|next| next == state.next) {
                self.queue.advance(&state.name, id_of(state.next - 1))?;
            }
            self.assigned.push(state);
        }
        Ok(true)
    }

    fn release(&mut self, rebalance: &mut Rebalance) -> Result<bool, Error> {
        let consumer = self.consumer.as_mut().expect(HAS_CONSUMER);
        let committed = match &mut rebalance.committed {
            Some(committed) => committed,
            committed @ None => {
                for state in &mut self.assigned {
                    state.leaving = rebalance.partitions.contains(&state.partition);
                    if state.leaving {
                        self.queue.reset(&state.name)?;
                    }
                }
                committed.insert(self.queue.barrier())
            }
        };
        // Partitions that are lost have another owner already, so nothing can be committed.
        let lost = consumer.client.assignment_lost();
        let waiting = committed.try_recv() == Err(TryRecvError::Empty);
        if waiting && !lost && rebalance.since.elapsed() < RELEASE_PATIENCE {
            return Ok(false);
        }
        // A pause would outlast the assignment.
        consumer.set_paused(false, &self.assigned)?;
        let gone = Vec::from_iter(self.assigned.extract_if(.., |it| it.leaving));
        let transactional = consumer.is_transactional();
        for state in &gone {
            self.queue.revoke(&state.name);
            self.checkpoints.extend(state.checkpoint(transactional));
        }
        if !lost {
            consumer.commit(gone.iter());
        }
        consumer.answer(rebalance, &[])?;
        let verb = match lost {
            true => "the group took away",
            false => "handed over",
        };
        self.log(verb, &rebalance.partitions);
        if transactional {
            for state in (gone.iter()).filter(|state| state.in_group || state.settled.is_some()) {
                self.set_handed_over(&state.name, true)?;
            }
        }
        Ok(true)
    }

    fn log(&self, verb: &str, partitions: &[Partition]) {
        if !partitions.is_empty() {
            let names = Vec::from_iter(partitions.iter().map(Partition::to_string)).join(", ");
            tracing::info!(pipeline = self.context.pipeline, "{verb} {names}");
        }
    }

    /// Before the source closes. If its offsets travel in the transaction, what is uncommitted is
    /// dropped, and this gives the offsets to open at again.
    pub fn leave(&mut self) -> Result<Option<BTreeMap<String, i64>>, Error> {
        let Some(consumer) = &self.consumer else {
            return Ok(None);
        };
        consumer.commit(self.assigned.iter());
        let checkpoints = consumer.is_transactional().then(|| {
            (self.assigned.iter()).for_each(|state| self.queue.revoke(&state.name));
            let own = self.assigned.iter().filter_map(|it| it.checkpoint(true));
            self.checkpoints.clone().into_iter().chain(own).collect()
        });
        consumer.unlink();
        Ok(checkpoints)
    }
}
