//! Moves a long transaction's records to the state folder, so that its size costs no memory.

use std::io;
use std::ops::Range;

use penstock_core::{Batch, Body, Column};
use penstock_store::Spill;

use super::transaction::Transaction;
use super::write::State;
use super::writer::Writer;
use crate::batch::{Dropped, Input, InputKind, Reason, SpilledInput};

/// The most that gathers in memory between two spills, whatever the commit size.
const SPILL_BYTES: usize = 16 << 20;

/// What cannot be spilled: dead letters, the source's state, and the account of each batch.
const MAX_RESIDENT_BYTES: usize = 64 << 20;

/// About what that account takes, for an input or a write.
const ACCOUNT_BYTES: usize = 256;

impl Writer {
    /// Spills the transaction if it has grown by `step` bytes. False if it has to be committed instead.
    pub fn make_room(&mut self, step: usize) -> bool {
        if self.unsaved_state() >= MAX_RESIDENT_BYTES {
            return false;
        }
        let (open, journal) = (&mut self.open, &self.chain.journal);
        if open.byte_size() < open.spilled_at + step.min(SPILL_BYTES) {
            return true;
        }
        let spill = Spill::ready(&mut self.spill, journal.store().folder());
        if let Err(why) = spill.and_then(|spill| open.spill(spill)) {
            tracing::warn!(
                pipeline = journal.name(),
                "committing early, as the state folder cannot take uncommitted records: {why}"
            );
            return false;
        }
        open.spilled_at = open.byte_size();
        open.resident_bytes() < MAX_RESIDENT_BYTES
    }
}

impl Transaction {
    fn spill(&mut self, spill: &mut Spill) -> io::Result<()> {
        for write in (self.writes.iter_mut()).filter(|it| it.state != State::Unsent) {
            write.spill(spill)?;
        }
        let is_filtered = |it: &mut Dropped| matches!(it.reason, Reason::Filtered);
        let mut filtered = Vec::from_iter(self.dropped.extract_if(.., is_filtered));
        filtered.sort_by_key(|it| it.ordinal);
        let spilled = self.inputs.iter_mut().rev().try_for_each(|input| {
            let first = filtered.partition_point(|it| it.ordinal < input.ordinals.start);
            if spill_input(input, &filtered[first..], spill)? {
                filtered.truncate(first);
            }
            Ok(())
        });
        self.dropped.extend(filtered);
        spilled
    }

    fn resident_bytes(&self) -> usize {
        let inputs = self.inputs.iter().map(|input| match &input.kind {
            InputKind::State(write) => 2 * write.byte_size(),
            InputKind::Spilled(it) => it.last_id.as_bytes().len() + input.source_bytes(),
            _ => 0,
        });
        // Slices of one batch share theirs.
        let boundaries = self.inputs.iter().filter_map(|input| {
            let count = input.boundaries.as_ref()?.len();
            Some(size_of::<u64>() * count.min(input.count() as usize))
        });
        let writes = self.writes.iter().map(|write| write.resident_bytes());
        let dropped = self.dropped.iter().map(Dropped::byte_size);
        let accounts = (self.inputs.len() + self.writes.len()) * ACCOUNT_BYTES;
        accounts
            + inputs
                .chain(boundaries)
                .chain(writes)
                .chain(dropped)
                .sum::<usize>()
    }
}

/// False if it has no ids in memory.
fn spill_input(input: &mut Input, filtered: &[Dropped], spill: &mut Spill) -> io::Result<bool> {
    let (InputKind::Records { topic, ids, base }, Some((_, last_id))) =
        (&input.kind, input.last_id())
    else {
        return Ok(false);
    };
    let Range { start, end } = input.ordinals;
    let own = |base: u64| (start - base) as usize..(end - base) as usize;
    let batch = match input
        .sources
        .as_ref()
        .and_then(|it| Some((it.records.as_ref()?, it.base)))
    {
        Some((records, base)) => records.slice(own(base)),
        None => {
            let mut own_ids = Column::default();
            own_ids.extend(0, ids, own(*base));
            Batch::from_columns(topic.clone(), own_ids.ends.len(), own_ids, Body::default())
                .map_err(io::Error::other)?
        }
    };
    let ordinals = Vec::from_iter(filtered.iter().map(|it| it.ordinal));
    input.kind = InputKind::Spilled(Box::new(SpilledInput {
        topic: topic.clone(),
        last_id,
        filtered: ordinals.len() as u64,
        extent: spill.put(&batch, &ordinals)?,
    }));
    if let Some(sources) = &mut input.sources {
        let parts = (sources.parts.as_ref()).map(|parts| parts[own(sources.base)].into());
        (sources.base, sources.records, sources.parts) = (start, None, parts);
    }
    Ok(true)
}
