//! When to commit.

use std::time::Duration;

use tokio::time::Instant;

use crate::memory;
use crate::sink::Writer;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

/// Uncommitted records are held in memory in case they must be sent again. This keeps that small,
/// and still spreads the cost of a commit over a great many records.
pub const DEFAULT_BYTES: u64 = 32 << 20;

/// Bounds the disk that a long transaction takes, if the sink never says that it is due.
const DEFAULT_LONG_BYTES: u64 = 16 << 30;

/// A long transaction is spilled each time that it has grown by this part of the commit size.
const SPILLS_PER_COMMIT_SIZE: usize = 8;

/// Commits of an idle source begin at least this far apart, unless someone waits for them.
const IDLE_SPACING: Duration = Duration::from_millis(25);
/// About two months. A longer interval could overflow the clock.
const MAX_INTERVAL: Duration = Duration::from_secs(5_000_000);

/// When to commit: at whichever comes first. What is set always applies. The defaults for the rest
/// do not apply to a long commit, which its sink times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CommitPolicy {
    pub interval: Option<Duration>,
    pub bytes: Option<u64>,
    pub on_idle: Option<bool>,
}

impl CommitPolicy {
    pub(crate) fn interval(&self) -> Duration {
        self.interval.unwrap_or(DEFAULT_INTERVAL).min(MAX_INTERVAL)
    }

    /// The most that a transaction may hold in memory now.
    pub(crate) fn memory(&self) -> usize {
        match self.bytes {
            Some(_) => self.whole_bytes(),
            None => self.whole_bytes().min(memory::commit_bytes()),
        }
    }

    /// The most that the next transaction may hold until this one is committed.
    pub(crate) fn bytes_ahead(&self) -> usize {
        self.memory() / 2
    }

    /// The largest transaction of a source that is kept whole, however short memory is.
    pub(crate) fn whole_bytes(&self) -> usize {
        (self.bytes.unwrap_or(DEFAULT_BYTES).try_into()).unwrap_or(usize::MAX)
    }

    /// When the open transaction is to be committed. `is_idle` is the source.
    pub(crate) fn deadline(&self, writer: &Writer, is_idle: bool) -> Option<Instant> {
        let (due, long) = (writer.due?, writer.long_commit());
        let by_interval = (long.is_none() || self.interval.is_some()).then_some(due);
        // While more records are coming, skips on suspicion wait for what those show.
        let may = is_idle || !writer.awaits_proof();
        let wanted = by_interval.into_iter().chain(long).filter(|_| may);
        wanted.chain(writer.session.commit_by()).min()
    }

    /// When to commit now that the source is idle. `last` is when that was last done.
    pub(crate) fn idle_deadline(&self, writer: &Writer, last: Option<Instant>) -> Option<Instant> {
        let can_wait = self.on_idle.is_none()
            && (writer.source.as_ref()).is_some_and(|it| it.abilities().can_wait());
        let time = last
            .filter(|_| can_wait)
            .map_or_else(Instant::now, |it| it + IDLE_SPACING);
        self.on_idle
            .unwrap_or(writer.long_commit().is_none())
            .then_some(time)
    }

    /// After a write. A long transaction that is not full may be spilled.
    pub(crate) fn is_full(&self, writer: &mut Writer) -> bool {
        let (size, is_long) = (
            writer.open.byte_size() as u64,
            writer.long_commit().is_some(),
        );
        if writer.awaits_proof() && size < DEFAULT_BYTES {
            return false;
        }
        match is_long {
            true => {
                size >= self.bytes.unwrap_or(DEFAULT_LONG_BYTES)
                    || writer.session.is_due()
                    || !writer.make_room(self.memory() / SPILLS_PER_COMMIT_SIZE)
            }
            false => size as usize + writer.unsaved_state() >= self.memory(),
        }
    }
}
