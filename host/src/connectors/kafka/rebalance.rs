//! Taking partitions over, and handing them on.
//!
//! The client announces a rebalance from within `poll`, and then waits for an answer. That answer
//! is given in a later turn, since it may need a commit, and a commit needs the source's task.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::error::TryRecvError;

use super::id::{Partition, id_of};
use super::member::{Answering, Member};
use super::reader::{Held, Reader};
use crate::model::{Cause, Error, code};

/// How long the group waits for this copy to commit. After that, what is uncommitted is dropped.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// One try at the group's offsets, which a dead copy's transaction holds back until it times out.
const OFFSETS_TRY: Duration = Duration::from_secs(2);

/// Four times the default transaction timeout. Offsets that take longer are reported.
const OFFSETS_PATIENCE: Duration = Duration::from_secs(60);

impl Reader {
    fn member(&mut self) -> &mut Member {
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
        let starts = match self.starts(&change.partitions) {
            Err(error) if error.cause == Cause::Transient && since.elapsed() < OFFSETS_PATIENCE => {
                // The partition may be newer than what the probe knows of its topic.
                self.doubt.get_or_insert_with(Instant::now);
                return Ok(false);
            }
            starts => starts?,
        };
        let member = self.member.as_mut().expect("a visitor has no turns");
        // All are paused or none is, and the next turn sees to that.
        member.set_paused(false, &self.held)?;
        let offsets: Vec<_> = starts.iter().map(|start| start.next).collect();
        member.answer(change, &offsets)?;
        member.joined = true;
        member.log("now reading", &change.partitions);
        for (
            partition,
            Start {
                next,
                committed,
                lost,
            },
        ) in change.partitions.iter().zip(starts)
        {
            let held = Held::new(partition.clone(), next);
            let saved = self.checkpoints.remove(&held.name);
            if member.is_enclosed() {
                self.queue.reset(&held.name)?;
            }
            match lost {
                Some(lost) => {
                    self.queue.notify_error(lost, None)?;
                    // Its ids may begin anew. A verdict to stop never gets this far.
                    if saved.is_some_and(|saved| saved > next) && !member.is_enclosed() {
                        self.queue.forget(&held.name)?;
                    }
                }
                // So that `positions` and the group both know where this partition began.
                None if [saved, committed] != [Some(next); 2] => {
                    self.queue.advance(&held.name, id_of(next - 1))?
                }
                None => {}
            }
            self.held.push(held);
        }
        Ok(true)
    }

    fn starts(&self, partitions: &[Partition]) -> Result<Vec<Start>, Error> {
        let member = self.member.as_ref().expect("a visitor has no turns");
        let committed = self.probe.committed(partitions, OFFSETS_TRY)?;
        let bounds = self.probe.bounds(partitions)?;
        let start = |((partition, committed), bounds): ((&Partition, Option<i64>), Range<i64>)| {
            let saved = self.checkpoints.get(&partition.to_string()).copied();
            let next = match committed.max(saved.filter(|_| !member.is_enclosed())) {
                Some(next) => next,
                None if member.from_latest => bounds.end,
                None => bounds.start,
            };
            let what = if next < bounds.start {
                format!(
                    "offsets {next} to {} of {partition} were deleted unread",
                    bounds.start - 1
                )
            } else if self.probe.is_beyond(partition, next, bounds.end)? {
                format!(
                    "{partition} was read up to offset {next}, but now ends at {}",
                    bounds.end
                )
            } else {
                return Ok(Start {
                    next,
                    committed,
                    lost: None,
                });
            };
            let message = format!("{what}; seek it to `earliest` to go on with what is left");
            Ok(Start {
                next: bounds.start,
                committed,
                lost: Some(Error::fatal(code::HISTORY_LOST, message)),
            })
        };
        partitions
            .iter()
            .zip(committed)
            .zip(bounds)
            .map(start)
            .collect()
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
                .extend(held.settled.map(|next| (held.name.clone(), next)));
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
        for held in gone.iter().filter(|_| member.is_enclosed()) {
            self.checkpoints.remove(&held.name);
            self.queue.forget(&held.name)?;
        }
        Ok(true)
    }

    /// Before the source closes. If the group's offsets rule, whoever reads next begins at them.
    pub fn let_go(&mut self) -> Result<(), Error> {
        let Some(member) = &self.member else {
            return Ok(());
        };
        member.commit(self.held.iter());
        if member.is_enclosed() {
            self.held
                .iter()
                .for_each(|held| self.queue.revoke(&held.name));
        }
        member.withdraw();
        Ok(())
    }
}

/// Where a partition is to be read from, and what went missing before that.
struct Start {
    next: i64,
    committed: Option<i64>,
    lost: Option<Error>,
}
