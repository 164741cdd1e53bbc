//! Marks dead letters whose keys are written again, so that no replay overwrites newer data.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use penstock_core::{Batch, Error, Stage, WriteMode};
use penstock_store::{Checkpoint, Journal, NewLetter};

use super::Halt;
use super::parcel::{BATCH_BYTES, End, InputKind, Tag};
use super::writer::{Owner, Writer};

/// The keys of the stored letters that a later write could supersede.
pub(super) struct Watch {
    journal: Journal,
    /// The hash of each key, with its letter's number. A collision only holds a letter back.
    /// They are read when they are first needed.
    letters: Option<BTreeSet<(u64, u64)>>,
    hasher: RandomState,
    /// The sink failed to give keys for this transaction's letters, so they are saved with none.
    blind: bool,
}

/// How a commit changes what is watched.
pub(super) struct Changes {
    added: Vec<(u64, u64)>,
    superseded: Vec<(u64, u64)>,
}

impl Watch {
    pub fn new(journal: Journal) -> Self {
        Self {
            journal,
            letters: None,
            hasher: RandomState::new(),
            blind: false,
        }
    }

    async fn load(&mut self) -> Result<(), Error> {
        if self.letters.is_none() {
            let keys = self.journal.letter_keys().await?.into_iter();
            let entries = keys.map(|(number, key)| (self.hasher.hash_one(key), number));
            self.letters = Some(entries.collect());
        }
        Ok(())
    }

    /// Adds the letters that are about to be stored, under the numbers that they will get.
    pub async fn number(&self, letters: &[NewLetter], changes: &mut Changes) -> Result<(), Error> {
        if letters.iter().all(|letter| letter.key.is_none()) {
            return Ok(());
        }
        let first = self.journal.store().next_letter(self.journal.name());
        let new = letters.iter().filter(|letter| letter.revises.is_none());
        for (number, letter) in (first.await?..).zip(new) {
            if let Some(key) = letter.key.as_ref().filter(|_| !letter.superseded) {
                changes.added.push((self.hasher.hash_one(key), number));
            }
        }
        Ok(())
    }

    pub fn committed(&mut self, Changes { added, superseded }: Changes) {
        self.blind = false;
        if let Some(letters) = &mut self.letters {
            for entry in &superseded {
                letters.remove(entry);
            }
            letters.extend(added);
        }
    }
}

impl Writer {
    /// Gives the transaction's letters their keys, and marks all letters that its writes
    /// supersede. `None` if the transaction is to be sent again.
    pub async fn supersede(
        &mut self,
        checkpoint: &mut Checkpoint,
        letters: &mut [NewLetter],
    ) -> Result<Option<Changes>, Halt> {
        let mut changes = Changes {
            added: Vec::new(),
            superseded: Vec::new(),
        };
        if self.outlet.declaration().mode == WriteMode::Appends {
            return Ok(Some(changes));
        }
        self.watch.load().await.map_err(Halt::state)?;
        // A letter that fails again keeps its key, which alone has been watched all along.
        let are_new = !matches!(self.owner, Owner::Replay { .. });
        let keyed = match are_new && !self.watch.blind {
            true => self.find_keys(letters).await,
            false => Ok(()),
        };
        // A bad record may well crash the sink here too.
        let goes_blind = keyed.as_ref().is_err_and(Error::ruins_instance);
        let found = match keyed {
            Ok(()) => self.find_superseded(letters, are_new).await,
            Err(error) => Err(error),
        };
        match found {
            Ok(superseded) => changes.superseded = superseded,
            Err(error) => {
                self.rewind().await;
                match goes_blind {
                    true => self.watch.blind = true,
                    false => self.sink_failed(error).await?,
                }
                return Ok(None);
            }
        }
        let numbers: BTreeSet<_> = changes.superseded.iter().map(|entry| entry.1).collect();
        for letter in letters {
            letter.superseded |= letter
                .revises
                .is_some_and(|number| numbers.contains(&number));
        }
        checkpoint.superseded = numbers.into_iter().collect();
        Ok(Some(changes))
    }

    /// For a letter from before the sink this is a guess, which its replay checks.
    async fn find_keys(&mut self, letters: &mut [NewLetter]) -> Result<(), Error> {
        let mut rest = letters;
        while !rest.is_empty() {
            let batch = first_batch(rest);
            let keys = self.outlet.keys(&batch).await?;
            let (asked, later) = rest.split_at_mut(batch.len());
            for (letter, key) in asked.iter_mut().zip(keys) {
                letter.key = key;
            }
            rest = later;
        }
        Ok(())
    }

    /// Marks new letters itself, and gives the entries of the stored ones.
    async fn find_superseded(
        &mut self,
        letters: &mut [NewLetter],
        are_new: bool,
    ) -> Result<Vec<(u64, u64)>, Error> {
        let Watch { hasher, .. } = &self.watch;
        let stored = self.watch.letters.as_ref().expect("they were loaded");
        let mut new = HashMap::<u64, Vec<(u64, &mut NewLetter)>>::new();
        let kept = (self.open.fates.iter()).filter(|fate| matches!(fate.end, End::Kept(_)));
        for (fate, letter) in kept.zip(letters).filter(|_| are_new) {
            if let Some(hash) = letter.key.as_ref().map(|key| hasher.hash_one(key)) {
                new.entry(hash).or_default().push((fate.ordinal, letter));
            }
        }
        if stored.is_empty() && new.is_empty() {
            return Ok(Vec::new());
        }
        let replayed: BTreeMap<_, _> = (self.open.inputs.iter())
            .filter_map(|input| match input.kind {
                InputKind::Letter { number, .. } => Some((input.ordinals.start, number)),
                _ => None,
            })
            .collect();

        // For each key that is watched, the last record that was written under it.
        let mut newest = HashMap::new();
        let pieces: Vec<_> = self.open.pieces().collect();
        for piece in pieces {
            let keys = self.outlet.keys(&piece.records).await?;
            for (key, tag) in keys.iter().zip(&piece.tags) {
                if let Some(hash) = key.as_ref().map(|key| hasher.hash_one(key))
                    && (new.contains_key(&hash)
                        || stored.range((hash, 0)..(hash, u64::MAX)).next().is_some())
                {
                    newest.insert(hash, *tag);
                }
            }
        }
        let mut superseded = Vec::new();
        for (hash, Tag { ordinal, part }) in newest {
            // A replayed record is newer only than the letters before its own.
            let end = replayed.get(&ordinal).copied().unwrap_or(u64::MAX);
            superseded.extend(stored.range((hash, 0)..(hash, end)));
            for (made_from, letter) in new.remove(&hash).unwrap_or_default() {
                // Before the sink, parts have other numbers.
                let at_sink = letter.incident.stage == Stage::Write;
                let own_part = at_sink.then_some(letter.incident.part);
                letter.superseded = (ordinal, Some(part)) > (made_from, own_part);
            }
        }
        Ok(superseded)
    }

    /// Whether it is known that these records, made from a letter that is not superseded, overwrite
    /// nothing newer. `saved` is that letter's key, and `keyless` says that its record has none.
    pub async fn may_replay(
        &mut self,
        records: &Batch,
        saved: Option<&[u8]>,
        keyless: bool,
    ) -> Result<bool, Halt> {
        self.ready().await?;
        let mode = self.outlet.declaration().mode;
        let is_lenient = mode == WriteMode::Unknown;
        let is_exempt = mode == WriteMode::Appends || (is_lenient && keyless && saved.is_none());
        if is_exempt || records.is_empty() {
            return Ok(true);
        }
        let keys = match self.outlet.keys(records).await {
            Ok(keys) => keys,
            Err(error) if error.ruins_instance() => {
                self.rewind().await;
                return Ok(false);
            }
            Err(error) => return Err(Halt::failed(&self.outlet.step(), error)),
        };
        Ok(keys.iter().all(|key| match key {
            Some(key) => Some(&key[..]) == saved,
            None => is_lenient,
        }))
    }
}

/// The records of the first of these letters, for as long as they make one batch.
fn first_batch(letters: &[NewLetter]) -> Batch {
    let mut messages = (letters.iter())
        .map(|letter| letter.incident.message.as_ref().expect("a letter has one"))
        .peekable();
    let mut batch = Batch::new(messages.peek().map_or("", |first| first.topic.as_str()));
    while let Some(message) =
        messages.next_if(|next| next.topic == batch.topic() && batch.byte_size() < BATCH_BYTES)
    {
        batch.push(&message.id, &message.record);
    }
    batch
}
