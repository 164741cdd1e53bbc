//! Everything since the last commit, and the plan for getting it into the sink.

use std::collections::BTreeSet;
use std::ops::Range;

use penstock_core::Error;
use penstock_store::Checkpoint;

use super::write::{Outline, State, Write};
use crate::batch::{Dropped, Input, InputKind, TrackedBatch};
use crate::bisect::bisect;
use crate::errors::{Call, History};

/// Decisions change the writes themselves, so sending them again never repeats a question.
///
/// Parts of it may have been spilled. What reads those fails only if the disk does.
#[derive(Default)]
pub struct Transaction {
    pub inputs: Vec<Input>,
    pub dropped: Vec<Dropped>,
    /// In the order of their records. None is empty.
    pub writes: Vec<Write>,
    /// No write before this one is unsent.
    cursor: usize,
    /// Roughly the memory that all this holds, or would if none of it were spilled.
    bytes: usize,
    /// What that was when it was last spilled.
    pub(super) spilled_at: usize,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn byte_size(&self) -> usize {
        self.bytes
    }

    pub fn payload_size(&self) -> usize {
        self.outlines().map(|it| it.payload).sum()
    }

    /// From the first of its source records to the last.
    pub fn ordinals(&self) -> Range<u64> {
        match (self.inputs.first(), self.inputs.last()) {
            (Some(first), Some(last)) => first.ordinals.start..last.ordinals.end,
            _ => 0..0,
        }
    }

    fn outlines(&self) -> impl Iterator<Item = Outline> {
        self.writes.iter().map(Write::outline)
    }

    /// The last place at or before the source record `ordinal` where a commit may end: how many
    /// inputs begin before it, and the ordinal that follows it.
    fn last_boundary(&self, ordinal: u64) -> (usize, u64) {
        let is_before = |it: &Input| it.ordinals.start < ordinal || it.ordinals.end == ordinal;
        let before = &self.inputs[..self.inputs.partition_point(is_before)];
        let mut last_first = before.iter().enumerate().rev();
        let found =
            last_first.find_map(|(index, it)| Some((index + 1, it.last_boundary(ordinal)?)));
        found.unwrap_or((0, self.ordinals().start))
    }

    /// The source record at which it can be cut before the write at `index`, if the sink has
    /// nothing that was made from that record or a later one.
    pub fn boundary(&self, index: usize) -> Option<u64> {
        let (_, ordinal) = self.last_boundary(self.writes[index].ordinals().start);
        let is_first = index == 0 || self.writes[index - 1].ordinals().end <= ordinal;
        let mut rest = self.writes[index..].iter();
        (is_first && rest.all(|write| write.state == State::Unsent)).then_some(ordinal)
    }

    /// Loads the write at `index`, and leaves at most `most` records in it: whole transactions of
    /// the source if it can, and else whole source records.
    pub fn trim(&mut self, index: usize, most: usize) -> Result<(), Error> {
        self.writes[index].load()?;
        let write = &self.writes[index];
        if let Some(next) = write.records().tags.get(most) {
            let ends = [self.last_boundary(next.ordinal).1, next.ordinal];
            let counts = ends.map(|end| write.records().count_before(end));
            let whole = counts.into_iter().find(|&count| count > 0);
            self.splice(index, write.split_at(whole.unwrap_or(most)));
        }
        Ok(())
    }

    /// Has the write at `index` end at its first boundary, if the source has transactions.
    pub fn trim_to_boundary(&mut self, index: usize) -> Result<(), Error> {
        let Range { start, end } = self.writes[index].ordinals();
        let passed = self.inputs.partition_point(|it| it.ordinals.end <= start);
        let inputs = (self.inputs[passed..].iter()).take_while(|it| it.ordinals.start < end);
        let mut all = inputs.flat_map(|it| it.boundaries.as_deref().unwrap_or_default());
        if let Some(&next) = all.find(|&&it| start < it && it < end) {
            let write = &mut self.writes[index];
            let count = write.load()?.count_before(next);
            let parts = write.split_at(count);
            self.splice(index, parts);
        }
        Ok(())
    }

    pub fn push(&mut self, batch: TrackedBatch) {
        self.bytes += batch.byte_size();
        self.inputs.push(batch.input);
        self.dropped.extend(batch.dropped);
        let records = batch.records;
        if !records.is_empty()
            && !self
                .writes
                .last_mut()
                .is_some_and(|last| last.join(&records))
        {
            (self.writes).push(Write::new(records, History::default(), None));
        }
    }

    pub fn skip(&mut self, dropped: Dropped) {
        self.bytes += dropped.byte_size();
        self.dropped.push(dropped);
    }

    pub fn write(&mut self, index: usize) -> &mut Write {
        &mut self.writes[index]
    }

    pub fn next_unsent(&mut self) -> Option<usize> {
        while self.writes.get(self.cursor)?.state != State::Unsent {
            self.cursor += 1;
        }
        Some(self.cursor)
    }

    /// The indexes of the writes that pass `test`.
    pub fn find(&self, test: impl Fn(&Write) -> bool) -> Vec<usize> {
        let indexes = 0..self.writes.len();
        indexes.filter(|&index| test(&self.writes[index])).collect()
    }

    /// Puts `writes` in the place of the one at `index`, and gives how many were not empty.
    pub fn splice(&mut self, index: usize, writes: impl IntoIterator<Item = Write>) -> usize {
        self.cursor = self.cursor.min(index);
        let others = self.writes.len() - 1;
        let writes = writes.into_iter().filter(|it| !it.is_empty());
        self.writes.splice(index..=index, writes);
        self.writes.len() - others
    }

    pub fn change_state(&mut self, from: State, to: State) {
        self.cursor = 0;
        for write in self.writes.iter_mut().filter(|it| it.state == from) {
            write.state = to;
        }
    }

    /// For a new one, whose first `count` records the sink has already.
    pub fn mark_taken(&mut self, mut count: usize) {
        let mut index = 0;
        while count > 0 {
            if count < self.writes[index].records().len() {
                self.splice(index, self.writes[index].split_at(count));
            }
            self.writes[index].state = State::Taken;
            (count, index) = (count - self.writes[index].records().len(), index + 1);
        }
    }

    pub fn mark_prepared(&mut self) {
        for write in (self.writes.iter_mut()).filter(|it| it.state != State::Unsent) {
            write.prepared = true;
            write.probe = write.probe.map(|_| Call::Flush);
        }
    }

    /// Plans the suspects in two halves, with `call` after each. False if they are one record.
    /// The first has to be loaded.
    pub fn bisect(&mut self, suspects: &[usize], call: Call) -> bool {
        let (first, write) = (suspects[0], &self.writes[suspects[0]]);
        let ends: Vec<_> = if let Some(halves) = bisect(0..suspects.len()) {
            halves.iter().map(|half| suspects[half.end - 1]).collect()
        } else if let Some(halves) = bisect(0..write.records().len()) {
            self.splice(first, write.split_at(halves[0].end));
            vec![first, first + 1]
        } else {
            return false;
        };
        for end in ends.into_iter().filter(|_| call != Call::Write) {
            let probe = &mut self.writes[end].probe;
            *probe = Some(call).max(*probe);
        }
        true
    }

    /// The bytes of the writes that `split_off` would leave whole.
    pub fn bytes_before(&self, ordinal: u64) -> usize {
        let (_, ordinal) = self.last_boundary(ordinal);
        let whole = self.outlines().take_while(|it| it.ordinals.end <= ordinal);
        whole.map(|it| it.bytes).sum()
    }

    /// Takes away the source record `ordinal` with the whole of its transaction at the source, all
    /// after it, and all that was made from them.
    pub fn split_off(&mut self, ordinal: u64) -> Result<Self, Error> {
        let (count, ordinal) = self.last_boundary(ordinal);
        let mut inputs = self.inputs.split_off(count);
        if let Some(cut) = self.inputs.last_mut()
            && cut.ordinals.end > ordinal
        {
            self.dropped.extend(cut.load()?);
            inputs.insert(0, cut.clone());
            (cut.ordinals.end, inputs[0].ordinals.start) = (ordinal, ordinal);
        }
        let is_before = |write: &Write| write.ordinals().start < ordinal;
        let mut writes = (self.writes).split_off(self.writes.partition_point(is_before));
        if let Some(cut) = self.writes.last_mut()
            && cut.ordinals().end > ordinal
        {
            let count = cut.load()?.count_before(ordinal);
            let [before, after] = cut.split_at(count);
            *cut = before;
            writes.insert(0, after);
        }
        let dropped = self.dropped.extract_if(.., |it| it.ordinal >= ordinal);
        let mut later = Self {
            inputs,
            dropped: dropped.collect(),
            writes,
            ..Self::default()
        };
        later.measure();
        (self.cursor, self.bytes) = (0, self.bytes.saturating_sub(later.bytes));
        self.spilled_at = 0;
        Ok(later)
    }

    /// Undoes `split_off`.
    pub fn append(&mut self, later: Self) {
        self.inputs.extend(later.inputs);
        self.dropped.extend(later.dropped);
        self.writes.extend(later.writes);
        self.bytes += later.bytes;
    }

    /// Takes away the inputs that pass `test`, and all that was made from them. Gives those inputs,
    /// and the records of theirs that had been dropped.
    pub fn remove(
        &mut self,
        test: impl Fn(&Input) -> bool,
    ) -> Result<(Vec<Input>, Vec<Dropped>), Error> {
        let gone: Vec<_> = self.inputs.extract_if(.., |input| test(input)).collect();
        let is_gone = |ordinal: u64| {
            let next = gone.get(gone.partition_point(|it| it.ordinals.end <= ordinal));
            next.is_some_and(|it| it.ordinals.contains(&ordinal))
        };
        // A write holds one topic, and what is gone of a topic comes before what is not.
        self.writes.retain(|it| !is_gone(it.ordinals().end - 1));
        for write in (self.writes.iter_mut()).filter(|it| is_gone(it.ordinals().start)) {
            let first = (write.load()?.tags).partition_point(|tag| is_gone(tag.ordinal));
            [_, *write] = write.split_at(first);
        }
        let dropped = Vec::from_iter(self.dropped.extract_if(.., |it| is_gone(it.ordinal)));
        self.cursor = 0;
        self.measure();
        Ok((gone, dropped))
    }

    fn measure(&mut self) {
        let dropped = self.dropped.iter().map(Dropped::byte_size);
        let sources = self.inputs.iter().map(Input::source_bytes);
        self.bytes = self
            .outlines()
            .map(|it| it.bytes)
            .chain(dropped)
            .chain(sources)
            .sum();
        self.spilled_at = 0;
    }

    /// What to save. Positions are left out unless the source `resumes`.
    pub fn checkpoint(&self, resumes: bool) -> Checkpoint {
        let (skips, filtered): (Vec<_>, Vec<_>) = self.dropped.iter().partition(|it| it.is_skip());
        let ordinals =
            |all: &[&Dropped]| BTreeSet::<u64>::from_iter(all.iter().map(|it| it.ordinal));
        let (mut skipped, mut checkpoint) = (ordinals(&skips), Checkpoint::default());
        let (mut filtered_letters, mut spilled, mut ticks) = (None, 0, 0);
        let (positions, state) = (&mut checkpoint.positions, &mut checkpoint.state);
        for input in &self.inputs {
            if let InputKind::Spilled(it) = &input.kind {
                spilled += it.filtered;
            }
            match &input.kind {
                InputKind::State(it) => drop(state.insert(it.key.clone(), it.value.clone())),
                InputKind::Letter(letter) => {
                    let ordinal = input.ordinals.start;
                    checkpoint.replayed.extend(letter.numbers());
                    if !skipped.contains(&ordinal) {
                        let all = filtered_letters.get_or_insert_with(|| ordinals(&filtered));
                        let outcomes = letter.numbers().map(|it| (it, all.contains(&ordinal)));
                        checkpoint.recovered.extend(outcomes);
                    }
                }
                InputKind::Tick => {
                    ticks += 1;
                    skipped.remove(&input.ordinals.start);
                }
                _ if !resumes => {}
                InputKind::Forget(topic) => drop(positions.insert(topic.to_string(), None)),
                _ => positions.extend(input.last_id().map(|(topic, id)| (topic, Some(id)))),
            }
        }
        let counts = &mut checkpoint.counts;
        counts.written = self.outlines().map(|it| it.len as u64).sum();
        // A replayed record was counted when it was first read.
        if checkpoint.replayed.is_empty() {
            counts.read = self.inputs.iter().map(Input::count).sum::<u64>() - ticks;
            (counts.filtered, counts.skipped) =
                (filtered.len() as u64 + spilled, skipped.len() as u64);
            checkpoint.further_skips = (skips.len() - skipped.len()) as u64;
        }
        checkpoint
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use penstock_core::{Batch, Record};

    /// One batch for each id, with its ordinal as its place in the queue.
    fn of(ids: &[u8]) -> Transaction {
        let mut transaction = Transaction::default();
        for (ordinal, id) in (0..).zip(ids) {
            let mut batch = Batch::new("t");
            batch.push([*id], &Record::new(""));
            let mut tracked = TrackedBatch::read(batch, ordinal);
            tracked.input.sequence = ordinal;
            transaction.push(tracked);
        }
        transaction
    }

    fn writes(transaction: &Transaction) -> Vec<&[u8]> {
        let writes = transaction.writes.iter();
        writes
            .map(|write| &write.records().batch.ids().data[..])
            .collect()
    }

    #[test]
    fn batches_are_joined_only_while_their_ids_rise() {
        assert_eq!(writes(&of(&[1, 2, 2, 3, 1])), [&[1, 2][..], &[2, 3], &[1]]);
    }

    #[test]
    fn a_revocation_takes_only_its_own_records_out_of_a_joined_write() {
        let mut transaction = of(&[1, 2, 3]);
        transaction.remove(|input| input.sequence <= 1).unwrap();
        assert_eq!(writes(&transaction), [[3]]);
        assert_eq!(transaction.checkpoint(true).counts.read, 1);
    }
}
