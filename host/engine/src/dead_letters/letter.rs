//! The dead letters of the open transaction, and the limit that keeps them from filling the disk.

use std::collections::HashMap;

use bytesize::ByteSize;
use penstock_core::{Batch, DEAD_LETTERS, Error, Lineage, RecordRef, Stage};
use penstock_store::NewLetter;

use crate::batch::{BATCH_BYTES, Input, InputKind, Reason, ReplayedLetter};
use crate::call::Step;
use crate::errors::{Chain, Halt};
use crate::sink::Transaction;

const DEAD_LETTERS_FULL: &str = "dead-letters-full";

/// A letter's source record, step and part, which tell it from all others of a run.
pub type LetterId = (u64, String, u32);

pub struct PendingLetter {
    pub ordinal: u64,
    pub new: NewLetter,
}

impl PendingLetter {
    pub fn id(&self) -> LetterId {
        let incident = &self.new.incident;
        (
            self.ordinal,
            incident.common().step.clone(),
            incident.part(),
        )
    }

    pub fn record(&self) -> RecordRef<'_> {
        self.new.incident.record()
    }
}

/// Stages decide at their own pace, but letters are numbered in the order of reading.
pub fn pending_letters(transaction: &Transaction) -> Result<Vec<PendingLetter>, Error> {
    let skips = transaction.dropped.iter().filter(|it| it.is_skip());
    let mut letters = Vec::with_capacity(skips.count());
    for dropped in &transaction.dropped {
        if let Reason::DeadLetter(incident) = &dropped.reason {
            let (ordinal, new) = (dropped.ordinal, NewLetter::new(incident.clone()));
            letters.push(PendingLetter { ordinal, new });
        }
    }
    letters.sort_by_key(|letter| letter.ordinal);
    let mut rest = &mut letters[..];
    for input in &transaction.inputs {
        let count = rest.partition_point(|letter| letter.ordinal < input.ordinals.end);
        let ours = rest.split_off_mut(..count).expect("they are there");
        match &input.kind {
            _ if count == 0 => {}
            InputKind::Sent => {}
            InputKind::Tick => ours
                .iter_mut()
                .for_each(|it| it.new.lineage = Some(Lineage::default())),
            InputKind::Letter(old) => revise(old, input, ours),
            _ => {
                let sources = input.source_records()?;
                for family in ours.chunk_by_mut(|a, b| a.ordinal == b.ordinal) {
                    let ordinal = family[0].ordinal;
                    let source =
                        (sources.as_ref()).map(|(all, base)| all.get((ordinal - base) as usize));
                    set_lineage(family, input.parts_of(ordinal), source);
                }
            }
        }
    }
    Ok(letters)
}

/// For the letters of one source record. The first keeps that for them all.
fn set_lineage(family: &mut [PendingLetter], parts: u32, mut source: Option<RecordRef>) {
    source.take_if(|source| parts == 1 && source.holds_the_same(family[0].record()));
    let count = family.len() as u32;
    for (before, letter) in (0..).zip(family) {
        letter.new.lineage = Some(Lineage {
            parts,
            before,
            after: count - 1 - before,
            source: source.take().map(RecordRef::to_record),
        });
    }
}

/// `parts` are what failed of the replayed letter `old`.
fn revise(old: &ReplayedLetter, input: &Input, parts: &mut [PendingLetter]) {
    for part in parts.iter_mut() {
        part.new.lineage = Some(Lineage::default());
    }
    let (first, mut lineage) = (&mut parts[0], old.lineage.clone());
    // A further part gets a new number, and with the key it would pass for newer than it is.
    (first.new.revises, first.new.key) = (Some(old.number), old.key.clone());
    if let Some(it) = &mut lineage {
        (it.source).take_if(|source| it.parts == 1 && *source == first.record().to_record());
    }
    first.new.lineage = match (input.parts_of(input.ordinals.start), lineage) {
        (1, lineage) => lineage,
        // Its new parts are not numbered in a row, so its source record cannot stand for them all.
        (_, lineage) => lineage
            .filter(|it| it.parts != 1)
            .map(|_| Lineage::default()),
    };
    for PendingLetter { new, .. } in parts {
        new.superseded = old.superseded;
        let mut incident = new.incident.to_incident();
        incident.attempts += old.attempts;
        incident.set_position(old.position.clone());
        new.incident = incident.into();
    }
}

/// The stored letters that a replay has put into the transaction, by ordinal.
pub fn replayed_letters(transaction: &Transaction) -> HashMap<u64, &ReplayedLetter> {
    let letters = (transaction.inputs.iter()).filter_map(|input| match &input.kind {
        InputKind::Letter(letter) => Some((input.ordinals.start, &**letter)),
        _ => None,
    });
    letters.collect()
}

/// Has `add` put in a record for each of the first letters, for as long as they make one batch.
pub fn first_batch<'a>(
    letters: impl Iterator<Item = &'a PendingLetter>,
    add: impl Fn(&mut Batch, &PendingLetter),
) -> Batch {
    let mut letters = letters.peekable();
    let mut batch = Batch::new(letters.peek().map_or("", |first| first.record().topic()));
    while batch.byte_size() < BATCH_BYTES
        && let Some(letter) = letters.next_if(|next| next.record().topic() == batch.topic())
    {
        add(&mut batch, letter);
    }
    batch
}

/// The first source record whose letter the state folder has no room for, and the failure to report.
pub async fn first_beyond_limit(
    chain: &Chain,
    letters: &[&PendingLetter],
) -> Result<Option<(u64, Halt)>, Halt> {
    if letters.is_empty() {
        return Ok(None);
    }
    let journal = &chain.journal;
    let mut bytes = journal.letter_bytes().await.map_err(Halt::state)?;
    let first = letters.iter().find(|letter| {
        bytes += letter.new.size();
        bytes > journal.max_letter_bytes
    });
    let Some(PendingLetter { ordinal, new }) = first else {
        return Ok(None);
    };
    let incident = chain.names.shown(&new.incident).await;
    let message = format!(
        "the dead letters have reached their limit of {}, so there is no room for {} ({}). \
         Make room with `penstock dead replay` or `penstock dead purge`, or raise \
         `max_bytes` in [dead_letters]. The next run begins at that record",
        ByteSize(journal.max_letter_bytes),
        incident.place().unwrap_or_default(),
        incident.error.code,
    );
    let step = Step::new(Stage::Write, DEAD_LETTERS, "penstock");
    let halt = Halt::failed(&step, Error::fatal(DEAD_LETTERS_FULL, message));
    Ok(Some((*ordinal, halt)))
}
