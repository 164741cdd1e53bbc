//! The dead letters of the open transaction, and the limit that keeps them from filling the disk.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use bytesize::ByteSize;
use penstock_core::{Batch, DEAD_LETTERS, Error, Incident, Message, Record, Stage};
use penstock_store::{Journal, NewLetter, letter_size};

use crate::batch::{BATCH_BYTES, InputKind, Reason, ReplayedLetter};
use crate::call::Step;
use crate::errors::Halt;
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
        let Incident { step, part, .. } = &*self.new.incident;
        (self.ordinal, step.clone(), *part)
    }

    pub fn message(&self) -> &Message {
        (self.new.incident.message.as_ref()).expect("a letter has a record")
    }
}

/// Stages decide at their own pace, but letters are numbered in the order of reading.
pub fn pending_letters(transaction: &Transaction) -> Vec<PendingLetter> {
    let replayed = replayed_letters(transaction);
    let mut letters = Vec::new();
    for dropped in &transaction.dropped {
        if let Reason::DeadLetter(incident) = &dropped.reason {
            let (ordinal, new) = (dropped.ordinal, NewLetter::new(incident.clone()));
            letters.push(PendingLetter { ordinal, new });
        }
    }
    letters.sort_by_key(|letter| letter.ordinal);
    for parts in letters.chunk_by_mut(|a, b| a.ordinal == b.ordinal) {
        let Some(old) = replayed.get(&parts[0].ordinal) else {
            continue;
        };
        // A further part gets a new number, and with the key it would pass for newer than it is.
        (parts[0].new.revises, parts[0].new.key) = (Some(old.number), old.key.clone());
        for PendingLetter { new, .. } in parts {
            new.superseded = old.superseded;
            let incident = Arc::make_mut(&mut new.incident);
            incident.attempts += old.attempts;
            incident.position.clone_from(&old.position);
        }
    }
    letters
}

/// The stored letters that a replay has put into the transaction, by ordinal.
pub fn replayed_letters(transaction: &Transaction) -> HashMap<u64, &ReplayedLetter> {
    let letters = (transaction.inputs.iter()).filter_map(|input| match &input.kind {
        InputKind::Letter(letter) => Some((input.ordinals.start, letter)),
        _ => None,
    });
    letters.collect()
}

/// The first of these records, each under its letter's id, for as long as they make one batch.
pub fn first_batch<'a>(records: impl Iterator<Item = (&'a Message, impl Borrow<Record>)>) -> Batch {
    let mut records = records.peekable();
    let mut batch = Batch::new(records.peek().map_or("", |(first, _)| first.topic.as_str()));
    while batch.byte_size() < BATCH_BYTES
        && let Some((message, record)) = records.next_if(|(next, _)| next.topic == batch.topic())
    {
        batch.push(&message.id, record.borrow());
    }
    batch
}

/// The first source record whose letter the state folder has no room for, and the failure to report.
pub async fn first_beyond_limit(
    journal: &Journal,
    letters: &[&PendingLetter],
) -> Result<Option<(u64, Halt)>, Halt> {
    if letters.is_empty() {
        return Ok(None);
    }
    let mut bytes = journal.letter_bytes().await.map_err(Halt::state)?;
    let first = letters.iter().find(|letter| {
        bytes += letter_size(&letter.new.incident);
        bytes > journal.max_letter_bytes
    });
    Ok(first.map(|PendingLetter { ordinal, new }| {
        let message = format!(
            "the dead letters have reached their limit of {}, so there is no room for {} ({}). \
             Make room with `penstock dead replay` or `penstock dead purge`, or raise \
             `max_bytes` in [dead_letters]. The next run begins at that record",
            ByteSize(journal.max_letter_bytes),
            new.incident.place().unwrap_or_default(),
            new.incident.error.code,
        );
        let step = Step::new(Stage::Write, DEAD_LETTERS, "penstock");
        let halt = Halt::failed(&step, Error::fatal(DEAD_LETTERS_FULL, message));
        (*ordinal, halt)
    }))
}
