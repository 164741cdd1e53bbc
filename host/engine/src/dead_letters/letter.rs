//! The dead letters of the open transaction.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use penstock_core::{Batch, Incident, Message, Record};
use penstock_store::NewLetter;

use crate::batch::{BATCH_BYTES, InputKind, Reason, ReplayedLetter};
use crate::sink::Transaction;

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
            let (ordinal, new) = (dropped.ordinal, NewLetter::new(None, incident.clone()));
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
