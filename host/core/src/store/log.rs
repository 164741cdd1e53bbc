//! The writes to a store that are not committed, in the order of their records.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use super::{Changes, Place, Value};
use crate::model::{Batch, Error};

/// About what a write takes in memory besides its key and value.
const WRITE_BYTES: usize = 160;

#[derive(Default)]
pub struct Log {
    writes: VecDeque<Write>,
    /// The number of the first of them.
    first: u64,
    /// For each key, the number of its last write.
    latest: BTreeMap<Arc<[u8]>, u64>,
    /// The origins of the last writes, which are those of the call under way and have no place yet.
    staged: Vec<Option<u32>>,
    pub bytes: usize,
    pub staged_bytes: usize,
}

struct Write {
    key: Arc<[u8]>,
    value: Option<Value>,
    place: Place,
    /// The number of the key's write before this one.
    previous: Option<u64>,
}

impl Write {
    fn size(&self) -> usize {
        WRITE_BYTES + self.key.len() + self.value.as_ref().map_or(0, |it| it.bytes.len())
    }
}

/// Where staged writes stand, beyond every record.
const UNPLACED: Place = (u64::MAX, u32::MAX);

impl Log {
    /// `Some(None)` if the key was removed.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Value>> {
        self.latest.get(key).map(|&number| self.value(number))
    }

    pub fn range(
        &self,
        from: &[u8],
        until: &[u8],
    ) -> impl Iterator<Item = (&[u8], Option<&Value>)> {
        let keys = (self.latest).range::<[u8], _>((Bound::Included(from), Bound::Excluded(until)));
        keys.map(|(key, &number)| (&**key, self.value(number)))
    }

    fn value(&self, number: u64) -> Option<&Value> {
        self.writes[(number - self.first) as usize].value.as_ref()
    }

    pub fn stage(&mut self, origin: Option<u32>, key: &[u8], value: Option<Value>) {
        let (key, number) = (Arc::from(key), self.first + self.writes.len() as u64);
        let previous = self.latest.insert(Arc::clone(&key), number);
        let write = Write {
            key,
            value,
            place: UNPLACED,
            previous,
        };
        self.bytes += write.size();
        self.staged_bytes += write.size();
        self.staged.push(origin);
        self.writes.push_back(write);
    }

    /// Gives the staged writes their places. None comes before an earlier write's.
    pub fn settle(
        &mut self,
        place: impl Fn(Option<u32>) -> Result<Place, Error>,
    ) -> Result<(), Error> {
        let places: Vec<_> = self
            .staged
            .iter()
            .copied()
            .map(place)
            .collect::<Result<_, _>>()?;
        let start = self.writes.len() - places.len();
        let mut last = start
            .checked_sub(1)
            .map_or((0, 0), |it| self.writes[it].place);
        for (write, place) in self.writes.range_mut(start..).zip(places) {
            last = last.max(place);
            write.place = last;
        }
        self.staged.clear();
        Ok(())
    }

    /// Drops the writes that are still staged.
    pub fn unstage(&mut self) {
        self.roll_back(UNPLACED);
    }

    pub fn has(&self, places: RangeInclusive<Place>) -> bool {
        let first = self.writes.partition_point(|it| it.place < *places.start());
        self.writes
            .get(first)
            .is_some_and(|it| places.contains(&it.place))
    }

    pub fn roll_back(&mut self, from: Place) -> bool {
        let before = self.writes.len();
        while let Some(write) = self.writes.pop_back_if(|it| it.place >= from) {
            self.bytes -= write.size();
            match write.previous.filter(|&number| number >= self.first) {
                Some(number) => self.latest.insert(write.key, number),
                None => self.latest.remove(&write.key),
            };
        }
        self.staged.clear();
        self.staged_bytes = 0;
        self.writes.len() < before
    }

    pub fn changes_before(&self, end: u64) -> Option<Changes> {
        let count = self.writes.partition_point(|it| it.place.0 < end);
        let mut writes = Vec::from_iter(self.writes.range(..count).rev());
        // The sort is stable, so a key's last write comes first.
        writes.sort_by_key(|it| &it.key);
        writes.dedup_by_key(|it| &it.key);
        let mut entries = Batch::new("");
        for Write { key, value, .. } in writes {
            let (bytes, expires) = (
                value.as_ref().map(|it| &it.bytes[..]),
                value.as_ref().and_then(|it| it.expires),
            );
            entries.push_parts(&[], Some(key), bytes, std::iter::empty(), expires);
        }
        let end = self.first + count as u64;
        (count > 0).then_some(Changes { entries, end })
    }

    /// Drops the writes whose numbers are below `end`.
    pub fn forget_before(&mut self, end: u64) {
        let count =
            (end.saturating_sub(self.first) as usize).min(self.writes.len() - self.staged.len());
        self.bytes -= self
            .writes
            .drain(..count)
            .map(|it| it.size())
            .sum::<usize>();
        self.first += count as u64;
        self.latest.retain(|_, number| *number >= self.first);
    }
}
