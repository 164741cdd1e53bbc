//! With `follow = false`: where each partition ended at the start, and whether the run has got there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use penstock_core::{Cause, Error};
use tokio::sync::oneshot::error::TryRecvError;

use super::partition::PartitionState;
use super::reader::{End, Reader};
use crate::format::id::{Partition, id_of};

/// How long a partition may be silent short of its end, or another copy be waited for, before the
/// cluster is asked what is left.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The offset after each partition's last. They outlive a reader that is closed after an error.
pub type EndOffsets = Arc<OnceLock<BTreeMap<Partition, i64>>>;

impl Reader {
    /// Finds the ends, unless an earlier reader has.
    pub fn stop_at(&mut self, ends: &EndOffsets) -> Result<(), Error> {
        let mut offsets = ends.get().cloned().unwrap_or_default();
        if offsets.is_empty() {
            for topic in &self.topics {
                let partitions = self.cluster.partitions(topic)??;
                let found = self.view()?.ends(&partitions)?.into_iter();
                offsets.extend(partitions.into_iter().zip(found.map(|end| end.offset)));
            }
        }
        self.end = Some(End {
            offsets: ends.get_or_init(|| offsets).clone(),
            committed: None,
            next_probe: Instant::now(),
        });
        Ok(())
    }

    /// Whether all is committed up to the end, by this copy or by others in its group. A copy that
    /// left once its own share was done could leave behind a partition that is between owners.
    ///
    /// While it `is_busy`, with records or with no room for any, a partition's silence means nothing.
    pub fn has_ended(&mut self, is_busy: bool) -> Result<bool, Error> {
        let consumer = self.consumer();
        let is_stable = consumer.joined && !consumer.is_rebalancing();
        let Some(end) = &mut self.end else {
            return Ok(false);
        };
        let now = Instant::now();
        let may_probe = end.next_probe <= now && !is_busy;
        if may_probe || is_busy || !is_stable {
            end.next_probe = now + PROBE_INTERVAL;
        }
        if !is_stable || !self.assigned.iter().all(PartitionState::is_at_end) {
            end.committed = None;
            if is_stable && may_probe {
                self.pass_empty_tails()?;
            }
            return Ok(false);
        }
        // The copy stays in its group meanwhile, since a rebalance could drop uncommitted records.
        let committed = end.committed.get_or_insert_with(|| self.queue.barrier());
        if committed.try_recv() == Err(TryRecvError::Empty) {
            return Ok(false);
        }
        let is_held = |one: &Partition| self.assigned.iter().any(|it| it.partition == *one);
        let others = Vec::from_iter(end.offsets.keys().filter(|one| !is_held(one)).cloned());
        if others.is_empty() || !may_probe {
            return Ok(others.is_empty());
        }
        match self.have_others_ended(&others) {
            // Another copy's open transaction holds the group's offsets back.
            Err(error) if error.cause == Cause::Transient => {
                self.recheck_at.get_or_insert_with(Instant::now);
                Ok(false)
            }
            ended => ended,
        }
    }

    /// The client says nothing of a tail that was compacted away, or whose abort lies past the end.
    fn pass_empty_tails(&mut self) -> Result<(), Error> {
        let behind = (self.assigned.iter()).filter(|it| it.is_read() && !it.is_at_end());
        let partitions = Vec::from_iter(behind.clone().map(|it| it.partition.clone()));
        let bounds = self.view()?.bounds(&partitions)?;
        // An offset that is out of range is for the client to report.
        let tails: BTreeMap<_, _> = (behind.zip(bounds))
            .filter(|(state, bounds)| (bounds.start..=bounds.end).contains(&state.next))
            .map(|(it, bounds)| (it.partition.clone(), it.next..it.end.min(bounds.end)))
            .collect();
        let found = self.view()?.last_records(tails.clone())?;
        for state in &mut self.assigned {
            if let Some(tail) = tails.get(&state.partition)
                && !found.contains_key(&state.partition)
            {
                (state.next, state.end) = (tail.end, tail.end);
                if !tail.is_empty() {
                    self.queue.advance(&state.name, id_of(tail.end - 1))?;
                }
            }
        }
        Ok(())
    }

    fn have_others_ended(&self, partitions: &[Partition]) -> Result<bool, Error> {
        let committed = self.cluster.committed(partitions, PROBE_INTERVAL)?;
        let bounds = self.view()?.bounds(partitions)?;
        let unread: BTreeMap<_, Range<_>> = (partitions.iter().zip(committed).zip(bounds))
            .map(|((partition, committed), bounds)| {
                let next = committed.map_or(0, |(next, _)| next).max(bounds.start);
                (partition.clone(), next..self.end_of(partition))
            })
            .collect();
        Ok(self.view()?.last_records(unread)?.is_empty())
    }
}
