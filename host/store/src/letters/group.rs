//! Letters that failed alike at one moment share a row, since a row costs far more than a letter.
//!
//! The row's columns are those of the first, and `followers` has what differs for the others. So
//! a test of a code, stage, topic or time holds for all of them or for none. The numbers of a group
//! need not be consecutive, but they lie within [`SPAN`] of its first.

use std::collections::BTreeMap;

use penstock_core::schema::Schema;
use penstock_core::{Batch, Letter, Lineage, Message};
use rusqlite::Result;

use super::rows::NewLetter;
use crate::codec;
use crate::sqlite::error::corrupt;

pub const SPAN: u64 = 1024;
/// Fewer letters in a commit cost little, and in rows of their own they are damaged only singly.
const LEAST_LETTERS: usize = 32;
/// Keeps a group small enough to read for one of its letters.
const MAX_LETTER_BYTES: u64 = 2 << 10;
/// Among so many kinds, looking for a letter's own would cost more than it saves.
const MAX_KINDS: usize = 16;

/// A letter to be stored.
#[derive(Clone, Copy)]
pub struct Numbered<'a> {
    /// Negative if it revises the letter of the opposite number.
    pub number: i64,
    pub size: u64,
    pub letter: &'a NewLetter,
}

impl Numbered<'_> {
    /// One that has a key or relatives is looked for by those.
    fn may_share(&self) -> bool {
        let NewLetter {
            key,
            superseded,
            lineage,
            incident,
            ..
        } = self.letter;
        let is_whole =
            |it: &Lineage| it.parts == 1 && it.source.as_ref().and_then(Schema::of).is_none();
        self.number > 0
            && self.size <= MAX_LETTER_BYTES
            && (key.is_none() && !superseded && incident.part() == 0)
            && lineage.as_ref().is_some_and(is_whole)
            && Schema::of_ref(incident.record()).is_none()
    }

    fn is_like(&self, other: &Self) -> bool {
        let (a, b) = (self.letter, other.letter);
        a.incident.is_like(&b.incident) && a.source().is_some() == b.source().is_some()
    }
}

/// Gives `store` the letters of each row.
pub fn for_each_row(
    letters: &[Numbered],
    mut store: impl FnMut(&[Numbered]) -> Result<()>,
) -> Result<()> {
    if letters.len() < LEAST_LETTERS {
        return letters.chunks(1).try_for_each(store);
    }
    let moment = |it: &Numbered| {
        (
            it.letter.incident.common().failed_at.as_millisecond(),
            it.number / SPAN as i64,
        )
    };
    for run in letters.chunk_by(|a, b| moment(a) == moment(b)) {
        let mut groups = Vec::<Vec<Numbered>>::new();
        for letter in run {
            let (may_share, has_room) = (letter.may_share(), groups.len() < MAX_KINDS);
            match groups
                .iter_mut()
                .find(|it| may_share && it[it.len() - 1].is_like(letter))
            {
                Some(group) => group.push(*letter),
                None if may_share && has_room => groups.push(vec![*letter]),
                None => store(&[*letter])?,
            }
        }
        groups.iter().try_for_each(|group| store(group))?;
    }
    Ok(())
}

/// Three batches: the records with their ids and numbers; the errors, each with any position as its
/// key, and for each letter the index of its own; and the source records if there are any.
pub fn encode(followers: &[Numbered]) -> Vec<u8> {
    let records = Batch::gather("", followers.iter().map(|it| it.letter.incident.record()));
    let ([mut errors, mut sources], mut known) = ([""; 2].map(Batch::new), BTreeMap::new());
    let reasons = Vec::from_iter(followers.iter().map(|Numbered { letter, .. }| {
        letter.source().inspect(|source| sources.push([], source));
        let (position, error) = (letter.incident.position(), letter.incident.error());
        let mut add = || {
            let details = error.details.iter();
            let details = details.map(|(name, value)| (name.as_str(), Some(value.as_bytes())));
            errors.push_parts(
                &[],
                Some(position),
                Some(error.message.as_bytes()),
                details,
                None,
            );
            errors.len() as u64 - 1
        };
        match position.is_empty() {
            true => *known.entry(std::ptr::from_ref(error)).or_insert_with(add),
            false => add(),
        }
    }));
    let numbers = Vec::from_iter(followers.iter().map(|it| it.number as u64));
    codec::encode_all([
        (&records, &numbers[..]),
        (&errors, &reasons),
        (&sources, &[]),
    ])
}

pub fn decode(first: &Letter, bytes: &[u8]) -> Result<Vec<Letter>> {
    let unreadable = || corrupt("a group of letters cannot be read");
    let [(records, numbers), (errors, mut reasons), (sources, _)] =
        codec::decode_all(bytes).ok_or_else(unreadable)?;
    // Schema version 3 stored an error for each letter, and no indexes.
    if reasons.is_empty() {
        reasons.extend(0..errors.len() as u64);
    }
    if reasons.len() != records.len() || reasons.iter().any(|&it| it >= errors.len() as u64) {
        return Err(unreadable());
    }
    let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into();
    let mut sources = sources.iter().map(|it| it.to_record());
    let each = numbers.into_iter().zip(records.iter().zip(reasons));
    let letters = each.map(|(number, (record, reason))| {
        let (mut incident, error) = (first.incident.clone(), errors.get(reason as usize));
        let details = error.headers().map(|(name, it)| (name.into(), text(it)));
        (incident.error.message, incident.error.details) = (text(error.value()), details.collect());
        incident.position = text(error.key());
        incident.message = Some(Message {
            topic: first.message().topic.clone(),
            ..record.to_message()
        });
        Letter {
            number,
            key: None,
            superseded: false,
            incident,
            lineage: Some(Lineage::of_whole(sources.next())),
        }
    });
    Ok(letters.collect())
}
