//! With `follow = false`: where each partition ended at the start, and whether the run has got there.
//!
//! The subscription's cursor decides that. It passes the end once all before it is acknowledged,
//! by whichever copy and in whatever order.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;
use penstock_core::{Error, Purpose, Queue};

use super::consumer::Consumer;
use super::partition::Partition;
use crate::protocol::id::EntryId;

/// Where the cursor cannot move, no entry for this long means that the broker has sent all it will.
const QUIET: Duration = Duration::from_secs(3);

pub struct End {
    /// The entry after each partition's last.
    places: BTreeMap<String, EntryId>,
    last_busy: Instant,
    /// A commit has been asked for since then.
    is_flushed: bool,
}

impl End {
    pub async fn find(partitions: &mut BTreeMap<String, Partition>) -> Result<Self, Error> {
        let places = partitions.iter_mut().map(|(name, partition)| async move {
            let last = partition.bounds().await?.last;
            partition.end = last.map(|last| last.place.next()).unwrap_or_default();
            Ok::<_, Error>((name.clone(), partition.end))
        });
        Ok(Self {
            places: try_join_all(places).await?.into_iter().collect(),
            last_busy: Instant::now(),
            is_flushed: false,
        })
    }

    /// A partition that was added since the start is left to the next run.
    pub fn impose(&self, partition: &mut Partition) {
        partition.end = (self.places.get(partition.topic.name()).copied()).unwrap_or_default();
    }

    /// Entries are coming, or cannot come, so silence means nothing.
    pub fn note_busy(&mut self) {
        (self.last_busy, self.is_flushed) = (Instant::now(), false);
    }

    /// To be asked after a turn that had room, and found nothing to read.
    pub async fn is_reached(
        &mut self,
        partitions: &mut BTreeMap<String, Partition>,
        queue: &Queue,
    ) -> Result<bool, Error> {
        if !(partitions.values()).all(|it| it.is_attached() && it.loss.is_none()) {
            self.note_busy();
            return Ok(false);
        }
        let is_quiet = self.last_busy.elapsed() >= QUIET;
        // A sink with long commits would otherwise keep the cursor back for minutes.
        if !self.is_flushed && (is_quiet || partitions.values().all(|it| it.expected >= it.end)) {
            self.is_flushed = true;
            drop(queue.barrier());
        }
        let ended = partitions.values_mut().map(|partition| async move {
            match partition.has_ended(is_quiet).await {
                Err(_) if !partition.is_attached() => Ok(false),
                ended => ended,
            }
        });
        Ok(try_join_all(ended).await?.into_iter().all(|ended| ended))
    }
}

impl Partition {
    async fn has_ended(&mut self, is_quiet: bool) -> Result<bool, Error> {
        if self.cursor < self.end {
            let bounds = self.bounds().await?;
            self.note_bounds(&bounds);
        }
        let is_on_standby = self.attached().is_ok_and(Consumer::is_on_standby);
        // Behind the cursor, this waits for the next turn to look for messages that have expired.
        let is_read = self.expected >= self.end || is_on_standby;
        if self.cursor >= self.end {
            return Ok(is_read);
        }
        // What was read says nothing of the rest where entries come in any order.
        let is_in_order = self.is_ordered() && !is_on_standby;
        let seems_read = if is_in_order { is_read } else { is_quiet };
        match self.session.context.purpose {
            Purpose::Pipeline => Ok(seems_read && is_quiet && self.is_cursor_held().await?),
            // A program need not acknowledge anything.
            _ => Ok(seems_read),
        }
    }

    /// Whether the cursor stands at what no copy can acknowledge in this run: part of a message
    /// that is not whole by the end, or one whose delivery time has yet to come.
    async fn is_cursor_held(&self) -> Result<bool, Error> {
        let Some((place, body)) = self.reader_at(self.cursor).await?.next().await? else {
            return Ok(true);
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.map_or(0, |now| now.as_millis() as i64);
        let is_delayed = (body.metadata()).is_some_and(|it| it.deliver_at_time() > now);
        Ok(place >= self.end || body.has_sequel() || (is_delayed && !self.is_ordered()))
    }
}
