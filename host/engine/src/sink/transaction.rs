//! Everything since the last commit, and the plan for getting it into the sink. No I/O.

use std::ops::Range;

use penstock_core::Counts;
use penstock_store::Checkpoint;

use crate::batch::{Dropped, Input, InputKind, Records, TrackedBatch};
use crate::bisect::bisect;
use crate::errors::{Call, History};

/// Decisions change the writes themselves, so sending them again never repeats a question.
#[derive(Default)]
pub struct Transaction {
    pub inputs: Vec<Input>,
    pub dropped: Vec<Dropped>,
    /// In the order of their records. None is empty.
    writes: Vec<Write>,
    /// No write before this one is unsent.
    cursor: usize,
    /// Roughly the memory that all this holds.
    bytes: usize,
}

/// One call to the sink's `write`.
#[derive(Clone)]
pub struct Write {
    pub records: Records,
    pub state: State,
    /// What has to succeed after this write, to narrow down a failure of that call.
    pub probe: Option<Call>,
    pub history: History,
    /// A `prepare` has passed with this write in the transaction.
    pub prepared: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Unsent,
    Taken,
    Flushed,
}

impl Write {
    pub fn new(records: Records, history: History, probe: Option<Call>) -> Self {
        Self {
            records,
            state: State::Unsent,
            probe,
            history,
            prepared: false,
        }
    }

    fn is_untried(&self) -> bool {
        let plain = self.probe.is_none() && self.history.replacements == 0 && !self.prepared;
        plain && self.state == State::Unsent && self.history.attempts.count == 0
    }

    pub fn first_ordinal(&self) -> u64 {
        self.records.tags[0].ordinal
    }

    /// The same write with other records.
    pub fn with(&self, records: Records) -> Self {
        Self {
            records,
            history: self.history.clone(),
            ..*self
        }
    }

    pub fn split_at(&self, index: usize) -> [Self; 2] {
        [0..index, index..self.records.len()].map(|range| self.with(self.records.slice(range)))
    }
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn byte_size(&self) -> usize {
        self.bytes
    }

    pub fn payload_size(&self) -> usize {
        self.records().map(|it| it.batch.payload_size()).sum()
    }

    /// From the first of its source records to the last.
    pub fn ordinals(&self) -> Range<u64> {
        match (self.inputs.first(), self.inputs.last()) {
            (Some(first), Some(last)) => first.ordinals.start..last.ordinals.end,
            _ => 0..0,
        }
    }

    /// The records of each write.
    pub fn records(&self) -> impl Iterator<Item = &Records> {
        self.writes.iter().map(|write| &write.records)
    }

    /// The source record that the write at `index` begins with, if the sink has none of that
    /// record's outputs and nothing later.
    pub fn boundary(&self, index: usize) -> Option<u64> {
        let ordinal = self.writes[index].first_ordinal();
        let is_first = index == 0 || self.writes[index - 1].records.ordinals().end <= ordinal;
        let mut rest = self.writes[index..].iter();
        (is_first && rest.all(|write| write.state == State::Unsent)).then_some(ordinal)
    }

    /// Leaves at most `most` records in the write at `index`, and whole source records if it can.
    pub fn trim(&mut self, index: usize, most: usize) {
        let write = &self.writes[index];
        if let Some(next) = write.records.tags.get(most) {
            let whole = write.records.count_before(next.ordinal);
            self.splice(index, write.split_at(if whole > 0 { whole } else { most }));
        }
    }

    pub fn push(&mut self, batch: TrackedBatch) {
        self.bytes += batch.byte_size();
        self.inputs.push(batch.input);
        self.dropped.extend(batch.dropped);
        let records = batch.records;
        match self.writes.last_mut() {
            _ if records.is_empty() => {}
            Some(last) if last.is_untried() && last.records.can_join(&records) => {
                last.records.extend(&records, 0..records.len());
            }
            _ => (self.writes).push(Write::new(records, History::default(), None)),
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
        let writes = writes.into_iter().filter(|it| !it.records.is_empty());
        self.writes.splice(index..=index, writes);
        self.writes.len() - others
    }

    pub fn change_state(&mut self, from: State, to: State) {
        self.cursor = 0;
        for write in self.writes.iter_mut().filter(|it| it.state == from) {
            write.state = to;
        }
    }

    pub fn mark_prepared(&mut self) {
        for write in (self.writes.iter_mut()).filter(|it| it.state != State::Unsent) {
            write.prepared = true;
            write.probe = write.probe.map(|_| Call::Flush);
        }
    }

    /// Plans the suspects in two halves, with `call` after each. False if they are one record.
    pub fn bisect(&mut self, suspects: &[usize], call: Call) -> bool {
        let (first, write) = (suspects[0], &self.writes[suspects[0]]);
        let ends: Vec<_> = if let Some(halves) = bisect(0..suspects.len()) {
            halves.iter().map(|half| suspects[half.end - 1]).collect()
        } else if let Some(halves) = bisect(0..write.records.len()) {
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

    /// The bytes of the writes that were made from source records before `ordinal` alone.
    pub fn bytes_before(&self, ordinal: u64) -> usize {
        let whole = self.records().take_while(|it| it.ordinals().end <= ordinal);
        whole.map(Records::byte_size).sum()
    }

    /// Takes away the source record `ordinal`, all after it, and all that was made from them.
    pub fn split_off(&mut self, ordinal: u64) -> Self {
        let is_before = |it: &Input| it.ordinals.start < ordinal || it.ordinals.end == ordinal;
        let mut inputs = (self.inputs).split_off(self.inputs.partition_point(is_before));
        if let Some(cut) = self.inputs.last_mut()
            && cut.ordinals.end > ordinal
        {
            inputs.insert(0, cut.clone());
            (cut.ordinals.end, inputs[0].ordinals.start) = (ordinal, ordinal);
        }
        let is_before = |write: &Write| write.first_ordinal() < ordinal;
        let mut writes = (self.writes).split_off(self.writes.partition_point(is_before));
        if let Some(cut) = self.writes.last_mut()
            && cut.records.ordinals().end > ordinal
        {
            let [before, after] = cut.split_at(cut.records.count_before(ordinal));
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
        later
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
    pub fn remove(&mut self, test: impl Fn(&Input) -> bool) -> (Vec<Input>, Vec<Dropped>) {
        let gone: Vec<_> = self.inputs.extract_if(.., |input| test(input)).collect();
        let is_gone = |ordinal: u64| {
            let next = gone.get(gone.partition_point(|it| it.ordinals.end <= ordinal));
            next.is_some_and(|it| it.ordinals.contains(&ordinal))
        };
        // A write holds one topic, and what is gone of a topic comes before what is not.
        self.writes.retain_mut(|Write { records, .. }| {
            let first = records.tags.partition_point(|tag| is_gone(tag.ordinal));
            *records = records.slice(first..records.len());
            !records.is_empty()
        });
        let dropped = Vec::from_iter(self.dropped.extract_if(.., |it| is_gone(it.ordinal)));
        self.cursor = 0;
        self.measure();
        (gone, dropped)
    }

    fn measure(&mut self) {
        let dropped = self.dropped.iter().map(Dropped::byte_size);
        self.bytes = self.records().map(Records::byte_size).chain(dropped).sum();
    }

    pub fn counts(&self) -> Counts {
        let read = self.inputs.iter().map(Input::count).sum();
        let written = self.records().map(|it| it.len() as u64).sum();
        let skipped = self.dropped.iter().filter_map(Dropped::error).count() as u64;
        Counts::new(read, written, self.dropped.len() as u64 - skipped, skipped)
    }

    /// What to save. Positions are left out unless the source `resumes`.
    pub fn checkpoint(&self, resumes: bool) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        let (positions, state) = (&mut checkpoint.positions, &mut checkpoint.state);
        for input in &self.inputs {
            match &input.kind {
                InputKind::State(it) => drop(state.insert(it.key.clone(), it.value.clone())),
                InputKind::Letter(letter) => checkpoint.replayed.push(letter.number),
                _ if !resumes => {}
                InputKind::Forget(topic) => drop(positions.insert(topic.to_string(), None)),
                _ => positions.extend(input.last_id().map(|(topic, id)| (topic, Some(id)))),
            }
        }
        // A replayed record was counted when it was first read.
        if checkpoint.replayed.is_empty() {
            checkpoint.counts = self.counts();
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
            .map(|write| &write.records.batch.ids().data[..])
            .collect()
    }

    #[test]
    fn batches_are_joined_only_while_their_ids_rise() {
        assert_eq!(writes(&of(&[1, 2, 2, 3, 1])), [&[1, 2][..], &[2, 3], &[1]]);
    }

    #[test]
    fn a_revocation_takes_only_its_own_records_out_of_a_joined_write() {
        let mut transaction = of(&[1, 2, 3]);
        transaction.remove(|input| input.sequence <= 1);
        assert_eq!(writes(&transaction), [[3]]);
        assert_eq!(transaction.counts().read, 1);
    }
}
