//! Finds the contents that a new file may be, among those that no topic reads.
//!
//! Equal bytes alone prove nothing, since two small files may well say the same. So a file is
//! compared only with the contents to which something else points too.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use penstock_sdk::codecs::decode::plain_name;

use super::content::{Content, Place, Serial};
use crate::disk::Stat;
use crate::rotation::{file_name, uncounted};

/// Of the contents that one clue points to, only the latest few are tried.
const MOST_TRIES: usize = 8;

#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Clue<'a> {
    /// It is the same file, as after `mv`.
    Identity(u64),
    /// It has the content's name, which nothing has had in between.
    Name(&'a str),
    /// It has the same file name, size and time, as after `mv` from another disk.
    Stamp(&'a str, u64, u64),
    /// It is a rotation of the content's name.
    Family(&'a str),
}

#[derive(Default)]
pub struct Departed {
    clues: BTreeSet<(u64, Serial)>,
    /// The contents that have left, by the time at which they did.
    left: BTreeSet<(u64, Serial)>,
}

impl Departed {
    pub fn add(&mut self, serial: Serial, content: &Content) {
        (self.clues).extend(clues(content).map(|clue| (clue.key(), serial)));
        if let Place::Left(leave) = content.place {
            self.left.insert((leave.time, serial));
        }
    }

    pub fn remove(&mut self, serial: Serial, content: &Content) {
        for clue in clues(content) {
            self.clues.remove(&(clue.key(), serial));
        }
        if let Place::Left(leave) = content.place {
            self.left.remove(&(leave.time, serial));
        }
    }

    pub fn find(&self, clue: Clue) -> Vec<Serial> {
        let key = clue.key();
        let found = self.clues.range((key, 0)..=(key, Serial::MAX)).rev();
        found.take(MOST_TRIES).map(|&(_, serial)| serial).collect()
    }

    /// The content that left first, if it did so by `time` or more than `most` have.
    pub fn expired(&self, time: u64, most: usize) -> Option<Serial> {
        let &(left, serial) = self.left.first()?;
        (left <= time || self.left.len() > most).then_some(serial)
    }

    pub fn len(&self) -> usize {
        self.left.len()
    }
}

impl<'a> Clue<'a> {
    pub fn name(name: &'a str) -> Clue<'a> {
        Clue::Name(plain_name(name))
    }

    pub fn stamp(name: &'a str, stat: &Stat) -> Clue<'a> {
        Clue::Stamp(file_name(name), stat.size, stat.modified)
    }

    pub fn family(name: &'a str) -> Clue<'a> {
        Clue::Family(uncounted(name))
    }

    fn key(self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

fn clues(content: &Content) -> impl Iterator<Item = Clue<'_>> {
    let name = &*content.name;
    let by_name = match content.place {
        Place::Left(leave) => leave.keeps_name.then(|| Clue::name(name)),
        _ => None,
    };
    let by_stat = (content.seen.iter())
        .flat_map(|seen| [Clue::Identity(seen.identity), Clue::stamp(name, seen)]);
    by_stat.chain(by_name).chain([Clue::family(name)])
}
