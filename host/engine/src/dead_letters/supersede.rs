//! Marks dead letters whose keys are written again, so that no replay overwrites newer data.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use penstock_core::{Batch, Error, Stage, WriteMode};
use penstock_store::{Journal, NewLetter};

use super::letter::{PendingLetter, first_batch, replayed_letters};
use crate::batch::Tag;
use crate::errors::Halt;
use crate::sink::{Interrupt, Session, Writer, resend};

/// The hash of a letter's key, and its number. A collision only holds a letter back.
type Entry = (u64, u64);

/// The keys of the stored letters that a later write could supersede.
#[derive(Default)]
pub struct KeyIndex {
    /// They are read when they are first needed.
    stored: Option<BTreeSet<Entry>>,
    hasher: RandomState,
    /// The sink failed to give keys for this transaction's letters, so they are saved with none.
    blind: bool,
    /// What the commit that is under way changes.
    added: Vec<Entry>,
    superseded: Vec<Entry>,
}

impl KeyIndex {
    /// Gives the transaction's letters their keys, and marks those that its writes supersede.
    /// Gives the numbers of the stored letters that they supersede.
    pub async fn mark(
        &mut self,
        writer: &mut Writer,
        letters: &mut [PendingLetter],
    ) -> Result<Vec<u64>, Interrupt> {
        (self.added, self.superseded) = Default::default();
        if writer.session.declaration.mode == WriteMode::Appends {
            return Ok(Vec::new());
        }
        if self.stored.is_none() {
            let keys = writer.chain.journal.letter_keys().await;
            let entry = |(number, key)| (self.hasher.hash_one(key), number);
            self.stored = Some(keys.map_err(Halt::state)?.into_iter().map(entry).collect());
        }
        // A letter that fails again keeps its key, which alone has been watched all along.
        let new = match writer.chain.is_replay() || self.blind {
            true => &mut [],
            false => &mut *letters,
        };
        let found = match find_keys(&mut writer.session, new).await {
            Ok(()) => self.find_superseded(writer, new).await,
            // A bad record may well crash the sink here too.
            Err(error) if error.ruins_instance() => {
                writer.rewind().await;
                self.blind = true;
                return Err(Interrupt::Resend);
            }
            failed => failed,
        };
        if let Err(error) = found {
            writer.rewind().await;
            return resend(writer.sink_failed(error).await);
        }
        let numbers: BTreeSet<_> = self.superseded.iter().map(|entry| entry.1).collect();
        for PendingLetter { new, .. } in letters {
            new.superseded |= new.revises.is_some_and(|number| numbers.contains(&number));
        }
        Ok(numbers.into_iter().collect())
    }

    async fn find_superseded(
        &mut self,
        writer: &mut Writer,
        letters: &mut [PendingLetter],
    ) -> Result<(), Error> {
        let stored = self.stored.as_ref().expect("they were loaded");
        let hash = |key: &Option<Vec<u8>>| key.as_ref().map(|key| self.hasher.hash_one(key));
        let mut new = HashMap::<u64, Vec<&mut PendingLetter>>::new();
        for letter in letters {
            if let Some(hash) = hash(&letter.new.key) {
                new.entry(hash).or_default().push(letter);
            }
        }
        if stored.is_empty() && new.is_empty() {
            return Ok(());
        }
        // For each key that is watched, the last record that was written under it.
        let mut newest = HashMap::new();
        for write in &writer.open.writes {
            let records = write.read()?;
            let keys = writer.session.keys(&records.batch).await?;
            for (key, tag) in keys.iter().zip(&records.tags) {
                if let Some(hash) = hash(key)
                    && (new.contains_key(&hash)
                        || stored.range((hash, 0)..(hash, u64::MAX)).next().is_some())
                {
                    newest.insert(hash, *tag);
                }
            }
        }
        let replayed = replayed_letters(&writer.open);
        for (hash, Tag { ordinal, part }) in newest {
            // A replayed record is newer only than the letters before its own.
            let end = replayed.get(&ordinal).map_or(u64::MAX, |it| it.number);
            self.superseded.extend(stored.range((hash, 0)..(hash, end)));
            for letter in new.remove(&hash).unwrap_or_default() {
                // Before the sink, parts have other numbers.
                let incident = &letter.new.incident;
                let own_part = (incident.common().stage == Stage::Write).then_some(incident.part());
                letter.new.superseded = (ordinal, Some(part)) > (letter.ordinal, own_part);
            }
        }
        Ok(())
    }

    /// Notes the letters that are about to be stored, under the numbers that they will get.
    pub async fn add(&mut self, journal: &Journal, letters: &[NewLetter]) -> Result<(), Halt> {
        if letters.iter().all(|letter| letter.key.is_none()) {
            return Ok(());
        }
        let first = journal.store().next_letter(journal.name()).await;
        let new = letters.iter().filter(|letter| letter.revises.is_none());
        for (number, letter) in (first.map_err(Halt::state)?..).zip(new) {
            if let Some(key) = letter.key.as_ref().filter(|_| !letter.superseded) {
                self.added.push((self.hasher.hash_one(key), number));
            }
        }
        Ok(())
    }

    pub fn committed(&mut self) {
        self.blind = false;
        if let Some(stored) = &mut self.stored {
            for entry in self.superseded.drain(..) {
                stored.remove(&entry);
            }
            stored.extend(self.added.drain(..));
        }
    }
}

/// For a letter from before the sink this is a guess, which its replay checks.
async fn find_keys(sink: &mut Session, mut letters: &mut [PendingLetter]) -> Result<(), Error> {
    while !letters.is_empty() {
        let batch = first_batch(letters.iter(), |batch, letter| {
            let it = letter.record();
            batch.push_parts(it.id(), it.key(), it.value(), it.headers(), it.timestamp());
        });
        for (letter, key) in letters.iter_mut().zip(sink.keys(&batch).await?) {
            letter.new.key = key;
        }
        letters = &mut letters[batch.len()..];
    }
    Ok(())
}

/// Whether it is known that these records, made from a letter that is not superseded, overwrite
/// nothing newer. `saved` is that letter's key, and `keyless` says that its record has none.
pub async fn may_replay(
    writer: &mut Writer,
    records: &Batch,
    saved: Option<&[u8]>,
    keyless: bool,
) -> Result<bool, Halt> {
    writer.ready().await?;
    let mode = writer.session.declaration.mode;
    let is_lenient = mode == WriteMode::Unknown;
    let is_exempt = mode == WriteMode::Appends || (is_lenient && keyless && saved.is_none());
    if is_exempt || records.is_empty() {
        return Ok(true);
    }
    match writer.session.keys(records).await {
        Ok(keys) => {
            Ok((keys.iter()).all(|key| key.as_deref().map_or(is_lenient, |it| Some(it) == saved)))
        }
        Err(error) if error.ruins_instance() => {
            writer.rewind().await;
            Ok(false)
        }
        Err(error) => Err(Halt::failed(&writer.session.step(), error)),
    }
}
