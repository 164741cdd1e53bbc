//! Taking partitions over, and handing them on.
//!
//! The client announces a rebalance from within `poll`, and then waits for an answer. That answer
//! is given in a later turn, since it may need a commit, and a commit needs the source's task.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Cause, Error};
use tokio::sync::oneshot::error::TryRecvError;

use super::id::id_of;
use super::member::{Answering, Member};
use super::reader::Reader;

/// How long the group waits for this copy to commit. After that, what is uncommitted is dropped.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// Four times the default transaction timeout. Offsets that take longer are reported.
const OFFSETS_PATIENCE: Duration = Duration::from_secs(60);

impl Reader {
    pub fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("a visitor has no turns")
    }

    pub fn has_joined(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.joined)
    }

    /// Takes the rebalance that is under way as far as it will go without waiting.
    pub fn rebalance(&mut self) -> Result<(), Error> {
        let Some(mut answering) = self.member().next_change() else {
            return Ok(());
        };
        let answered = match answering.change.gained {
            true => self.take_over(&answering),
            false => self.release(&mut answering),
        };
        if !matches!(answered, Ok(true)) {
            self.member().change = Some(answering);
        }
        answered.map(drop)
    }

    fn take_over(&mut self, Answering { change, since, .. }: &Answering) -> Result<bool, Error> {
        let (gained, gaps) = match self.resume(&change.partitions) {
            Err(error) if error.cause == Cause::Transient && since.elapsed() < OFFSETS_PATIENCE => {
                // The partition may be newer than what the probe knows of its topic.
                self.doubt.get_or_insert_with(Instant::now);
                return Ok(false);
            }
            resumed => resumed?,
        };
        let member = self.member.as_mut().expect("a visitor has no turns");
        // All are paused or none is, and the next turn sees to that.
        member.set_paused(false, &self.held)?;
        let starts = gained
            .iter()
            .map(|held| held.is_read().then_some(held.next));
        member.answer(change, &starts.collect::<Vec<_>>())?;
        member.joined = true;
        member.log("now reading", &change.partitions);
        let enclosed = member.is_enclosed();
        for gap in gaps {
            self.queue.notify_error(gap, None)?;
        }
        for held in gained {
            self.checkpoints.remove(&held.name);
            if enclosed {
                self.queue.reset(&held.name)?;
            }
            if held.is_read() {
                self.save_mark(&held)?;
                self.set_handed_over(&held.name, false)?;
            }
            // So that `positions` and the group both know where this partition began.
            if held.is_read() && held.inherited.is_none_or(|next| next == held.next) {
                self.queue.advance(&held.name, id_of(held.next - 1))?;
            }
            self.held.push(held);
        }
        Ok(true)
    }

    fn release(&mut self, answering: &mut Answering) -> Result<bool, Error> {
        let Answering {
            change,
            since,
            committed,
        } = answering;
        let member = self.member.as_mut().expect("a visitor has no turns");
        let committed = match committed {
            Some(committed) => committed,
            None => {
                for held in &mut self.held {
                    held.leaving = change.partitions.contains(&held.partition);
                    if held.leaving {
                        self.queue.reset(&held.name)?;
                    }
                }
                committed.insert(self.queue.barrier())
            }
        };
        // Partitions that are lost have another owner already, so nothing can be committed.
        let lost = member.is_lost();
        let waiting = committed.try_recv() == Err(TryRecvError::Empty);
        if waiting && !lost && since.elapsed() < RELEASE_PATIENCE {
            return Ok(false);
        }
        // A pause would outlast the assignment.
        member.set_paused(false, &self.held)?;
        let gone: Vec<_> = self.held.extract_if(.., |held| held.leaving).collect();
        for held in &gone {
            self.queue.revoke(&held.name);
            self.checkpoints
                .extend(held.checkpoint(member.is_enclosed()));
        }
        if !lost {
            member.commit(gone.iter());
        }
        member.answer(change, &[])?;
        member.log(
            if lost {
                "the group took away"
            } else {
                "handed over"
            },
            &change.partitions,
        );
        if member.is_enclosed() {
            for held in (gone.iter()).filter(|held| held.in_group || held.settled.is_some()) {
                self.set_handed_over(&held.name, true)?;
            }
        }
        Ok(true)
    }

    /// Before the source closes. If its offsets travel in the transaction, what is uncommitted is
    /// dropped, and this gives the offsets to open at again.
    pub fn let_go(&mut self) -> Result<Option<BTreeMap<String, i64>>, Error> {
        let Some(member) = &self.member else {
            return Ok(None);
        };
        member.commit(self.held.iter());
        let checkpoints = member.is_enclosed().then(|| {
            (self.held.iter()).for_each(|held| self.queue.revoke(&held.name));
            let held = self.held.iter().filter_map(|held| held.checkpoint(true));
            self.checkpoints.clone().into_iter().chain(held).collect()
        });
        member.withdraw();
        Ok(checkpoints)
    }
}
