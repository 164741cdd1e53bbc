//! Everything since the last commit, and the plan for getting it into the sink. No I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use penstock_core::{Counts, Incident, MessageId};
use penstock_store::{Checkpoint, NewLetter};

use super::attempts::Attempts;
use super::chain::{Case, Replaced};
use super::courier::Key;
use super::parcel::{End, Fate, Input, InputKind, Parcel, Piece};

/// Decisions change the writes themselves, so sending them again never repeats a question.
#[derive(Default)]
pub(super) struct Transaction {
    pub inputs: Vec<Input>,
    pub fates: Vec<Fate>,
    /// In the order of their records. None is empty.
    writes: VecDeque<Write>,
    /// No write before this one is unsent.
    cursor: usize,
    /// Roughly the memory that all this holds.
    bytes: usize,
}

/// One call to the sink's `write`.
#[derive(Clone)]
pub(super) struct Write {
    pub piece: Piece,
    pub state: State,
    /// What has to succeed after this write, to narrow down a failure of that call.
    pub probe: Option<Call>,
    pub attempts: Attempts,
    /// Only for a write of one record.
    pub replaced: Option<Replaced>,
    /// A `prepare` has passed with this write in the transaction.
    pub prepared: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Unsent,
    Taken,
    Flushed,
}

/// The calls that a record has to pass, in their order. For a transform, `apply` is its `Write`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Call {
    Write,
    Flush,
    Prepare,
}

impl Write {
    fn new(piece: Piece) -> Self {
        Self {
            piece,
            state: State::Unsent,
            probe: None,
            attempts: Attempts::default(),
            replaced: None,
            prepared: false,
        }
    }

    fn is_untried(&self) -> bool {
        let plain = self.probe.is_none() && self.replaced.is_none() && !self.prepared;
        plain && self.state == State::Unsent && self.attempts.count == 0
    }

    pub fn first_ordinal(&self) -> u64 {
        self.piece.tags[0].ordinal
    }

    /// The same write with other records.
    pub fn with(&self, piece: Piece) -> Self {
        Self {
            piece,
            replaced: self.replaced.clone(),
            ..*self
        }
    }

    /// A write of just the record that a handler wants tried again.
    pub fn again(
        &self,
        Case {
            message,
            tag,
            attempts,
            replaced,
            ..
        }: Case,
    ) -> Self {
        Self {
            attempts,
            replaced,
            probe: self.probe,
            ..Self::new(Piece::single(&message, tag))
        }
    }

    pub fn split_at(&self, index: usize) -> [Self; 2] {
        [0..index, index..self.piece.len()].map(|range| self.with(self.piece.slice(range)))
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
        self.pieces()
            .map(|piece| piece.records.payload_size())
            .sum()
    }

    /// From the first of its source records to the last.
    pub fn ordinals(&self) -> Range<u64> {
        match (self.inputs.first(), self.inputs.last()) {
            (Some(first), Some(last)) => first.ordinals.start..last.ordinals.end,
            _ => 0..0,
        }
    }

    /// The records of each write.
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.writes.iter().map(|write| &write.piece)
    }

    /// The source record that the write at `index` begins with, if the sink has none of that
    /// record's outputs and nothing later.
    pub fn boundary(&self, index: usize) -> Option<u64> {
        let ordinal = self.writes[index].first_ordinal();
        let is_first = index == 0 || self.writes[index - 1].piece.ordinals().end <= ordinal;
        let mut rest = self.writes.range(index..);
        (is_first && rest.all(|write| write.state == State::Unsent)).then_some(ordinal)
    }

    /// Leaves at most `most` records in the write at `index`, and whole source records if it can.
    pub fn trim(&mut self, index: usize, most: usize) {
        let write = &self.writes[index];
        if let Some(next) = write.piece.tags.get(most) {
            let whole = write.piece.count_before(next.ordinal);
            self.splice(index, write.split_at(if whole > 0 { whole } else { most }));
        }
    }

    pub fn push(&mut self, parcel: Parcel) {
        self.bytes += parcel.byte_size();
        self.inputs.push(parcel.input);
        self.fates.extend(parcel.fates);
        let piece = parcel.piece;
        match self.writes.back_mut() {
            _ if piece.is_empty() => {}
            Some(last) if last.is_untried() && last.piece.can_take(&piece) => {
                last.piece.extend(&piece, 0..piece.len());
            }
            _ => self.writes.push_back(Write::new(piece)),
        }
    }

    pub fn skip(&mut self, fate: Fate) {
        self.bytes += fate.byte_size();
        self.fates.push(fate);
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
        self.writes
            .iter()
            .enumerate()
            .filter(|(_, write)| test(write))
            .map(|(index, _)| index)
            .collect()
    }

    /// Puts `writes` in the place of the one at `index`, and gives how many were not empty.
    pub fn splice(&mut self, index: usize, writes: impl IntoIterator<Item = Write>) -> usize {
        self.cursor = self.cursor.min(index);
        let behind = self.writes.split_off(index + 1);
        self.writes.pop_back();
        self.writes
            .extend(writes.into_iter().filter(|write| !write.piece.is_empty()));
        let count = self.writes.len() - index;
        self.writes.extend(behind);
        count
    }

    pub fn change_states(&mut self, from: &[State], to: State) {
        self.cursor = 0;
        self.writes
            .iter_mut()
            .filter(|write| from.contains(&write.state))
            .for_each(|write| write.state = to);
    }

    pub fn mark_prepared(&mut self) {
        for write in self
            .writes
            .iter_mut()
            .filter(|write| write.state != State::Unsent)
        {
            write.prepared = true;
            write.probe = write.probe.map(|_| Call::Flush);
        }
    }

    /// Divides the suspects in two, with `call` after each half. False if they are one record.
    pub fn halve(&mut self, suspects: &[usize], call: Call) -> bool {
        let probe = Some(call).filter(|&call| call != Call::Write);
        let ends = match *suspects {
            [] => return false,
            [only] if self.writes[only].piece.len() == 1 => return false,
            [only] => {
                let halves = self.writes[only].split_at(self.writes[only].piece.len() / 2);
                self.splice(only, halves);
                [only, only + 1]
            }
            [.., last] => [suspects[suspects.len() / 2 - 1], last],
        };
        for end in ends {
            let write = &mut self.writes[end];
            write.probe = write.probe.max(probe);
        }
        true
    }

    /// The bytes of the records to write that were made from source records before `ordinal`.
    pub fn bytes_before(&self, ordinal: u64) -> usize {
        let whole = self
            .writes
            .iter()
            .take_while(|write| write.piece.count_before(ordinal) == write.piece.len());
        whole.map(|write| write.piece.byte_size()).sum()
    }

    /// Takes away the source record `ordinal`, all after it, and all that was made from them.
    pub fn split_off(&mut self, ordinal: u64) -> Self {
        let is_before = |Range { start, end }: &Range<u64>| *start < ordinal || *end == ordinal;
        let mut inputs = self.inputs.split_off(
            self.inputs
                .partition_point(|input| is_before(&input.ordinals)),
        );
        if let Some(cut) = self
            .inputs
            .last_mut()
            .filter(|input| input.ordinals.end > ordinal)
        {
            inputs.insert(
                0,
                Input {
                    ordinals: ordinal..cut.ordinals.end,
                    ..cut.clone()
                },
            );
            cut.ordinals.end = ordinal;
        }
        let mut writes = self.writes.split_off(
            self.writes
                .partition_point(|write| write.first_ordinal() < ordinal),
        );
        if let Some(cut) = self
            .writes
            .back_mut()
            .filter(|write| write.piece.count_before(ordinal) < write.piece.len())
        {
            let [before, after] = cut.split_at(cut.piece.count_before(ordinal));
            *cut = before;
            writes.push_front(after);
        }
        let fates: Vec<_> = self
            .fates
            .extract_if(.., |fate| fate.ordinal >= ordinal)
            .collect();
        let bytes = writes
            .iter()
            .map(|write| write.piece.byte_size())
            .chain(fates.iter().map(Fate::byte_size))
            .sum();
        (self.cursor, self.bytes) = (0, self.bytes.saturating_sub(bytes));
        Self {
            inputs,
            fates,
            writes,
            cursor: 0,
            bytes,
        }
    }

    /// Takes away the inputs that pass `test`, and all that was made from them. Gives their fates,
    /// or `None` if there was no such input.
    pub fn remove(&mut self, test: impl Fn(&Input) -> bool) -> Option<Vec<Fate>> {
        let gone: Vec<_> = (self.inputs.extract_if(.., |input| test(input)))
            .map(|input| input.ordinals)
            .collect();
        let is_gone = |ordinal: u64| {
            let next = gone.partition_point(|range| range.end <= ordinal);
            gone.get(next).is_some_and(|range| range.contains(&ordinal))
        };
        // A write holds one topic, and what is gone of a topic comes before what is not.
        self.writes.retain_mut(|Write { piece, .. }| {
            let first = piece.tags.partition_point(|tag| is_gone(tag.ordinal));
            *piece = piece.slice(first..piece.len());
            !piece.is_empty()
        });
        let fates = self.fates.extract_if(.., |fate| is_gone(fate.ordinal));
        let fates = fates.collect();
        let writes = self.writes.iter().map(|write| write.piece.byte_size());
        self.bytes = writes.chain(self.fates.iter().map(Fate::byte_size)).sum();
        self.cursor = 0;
        (!gone.is_empty()).then_some(fates)
    }

    /// The dead letters, in the order in which `checkpoint` last gave them.
    pub fn letters(&self) -> impl Iterator<Item = (Key, &Incident)> {
        self.fates.iter().filter_map(|fate| match &fate.end {
            End::Kept(letter) => {
                Some(((fate.ordinal, letter.step.clone(), letter.part), &**letter))
            }
            _ => None,
        })
    }

    /// Undoes `split_off`.
    pub fn append(&mut self, later: Self) {
        self.inputs.extend(later.inputs);
        self.fates.extend(later.fates);
        self.writes.extend(later.writes);
        self.bytes += later.bytes;
    }

    pub fn counts(&self) -> Counts {
        let skipped = self.fates.iter().filter(|fate| fate.is_skip()).count();
        Counts::new(
            self.inputs
                .iter()
                .map(|input| input.ordinals.end - input.ordinals.start)
                .sum(),
            self.writes
                .iter()
                .map(|write| write.piece.len() as u64)
                .sum(),
            (self.fates.len() - skipped) as u64,
            skipped as u64,
        )
    }

    /// What to save. Positions are left out unless the source `resumes`.
    pub fn checkpoint(&mut self, resumes: bool) -> (Checkpoint, Vec<NewLetter>) {
        let mut checkpoint = Checkpoint::default();
        let mut replayed = std::collections::HashMap::new();
        for Input { ordinals, kind, .. } in &self.inputs {
            let (topic, last) = match kind {
                InputKind::Records {
                    topic, ids, base, ..
                } => (
                    topic,
                    Some(MessageId::from_bytes(
                        ids.bytes((ordinals.end - 1 - base) as usize),
                    )),
                ),
                InputKind::Advance { topic, id, .. } => (topic, Some(id.clone())),
                InputKind::Forget(topic) => (topic, None),
                InputKind::State(write) => {
                    (checkpoint.state).insert(write.key.clone(), write.value.clone());
                    continue;
                }
                InputKind::Letter {
                    number,
                    attempts,
                    position,
                    key,
                    superseded,
                } => {
                    checkpoint.replayed.push(*number);
                    let place = Some((*number, key));
                    replayed.insert(ordinals.start, (place, *attempts, position, *superseded));
                    continue;
                }
                InputKind::Sent => continue,
            };
            if resumes {
                checkpoint.positions.insert(topic.to_string(), last);
            }
        }
        // A replayed record was counted when it was first read.
        if replayed.is_empty() {
            checkpoint.counts = self.counts();
        }

        // Stages decide at their own pace, but letters are numbered in the order of reading.
        self.fates.sort_by_key(|fate| fate.ordinal);
        let letters = self.fates.iter().filter_map(|fate| {
            let End::Kept(incident) = &fate.end else {
                return None;
            };
            let Some((place, attempts, position, superseded)) = replayed.get_mut(&fate.ordinal)
            else {
                return Some(NewLetter::new(None, incident.clone()));
            };
            let mut incident = Incident::clone(incident);
            incident.attempts += *attempts;
            incident.position = position.to_string();
            // A further part gets a new number, which would make it pass for newer than it is.
            let (revises, key) = place.take().unzip();
            Some(NewLetter {
                key: key.cloned().flatten(),
                superseded: *superseded,
                ..NewLetter::new(revises, Arc::new(incident))
            })
        });
        (checkpoint, letters.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use penstock_core::{Batch, Record};

    /// One parcel for each id, with its ordinal as its place in the queue.
    fn of(ids: &[u8]) -> Transaction {
        let mut transaction = Transaction::default();
        for (ordinal, id) in (0..).zip(ids) {
            let mut batch = Batch::new("t");
            batch.push([*id], &Record::new(""));
            let mut parcel = Parcel::read(batch, ordinal, 1);
            parcel.input.sequence = ordinal;
            transaction.push(parcel);
        }
        transaction
    }

    fn writes(transaction: &Transaction) -> Vec<&[u8]> {
        let writes = transaction.writes.iter();
        writes
            .map(|write| &write.piece.records.ids().data[..])
            .collect()
    }

    #[test]
    fn parcels_are_joined_only_while_their_ids_rise() {
        assert_eq!(writes(&of(&[1, 2, 2, 3, 1])), [&[1, 2][..], &[2, 3], &[1]]);
    }

    #[test]
    fn a_revocation_takes_only_its_own_records_out_of_a_joined_write() {
        let mut transaction = of(&[1, 2, 3]);
        transaction.remove(|input| input.sequence <= 1).unwrap();
        assert_eq!(writes(&transaction), [[3]]);
        assert_eq!(transaction.counts().read, 1);
    }
}
