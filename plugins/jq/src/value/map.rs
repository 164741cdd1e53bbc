//! An object's members, in the order in which they were added.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::document::{Node, hash};

/// Up to this many members, comparing names is faster than hashing them.
const MOST_UNINDEXED: usize = 48;

#[derive(Clone)]
pub enum Key {
    Node(Node),
    Str(SmolStr),
}

#[derive(Clone)]
pub struct Map<V> {
    members: Vec<(Key, V)>,
    /// One bit for each name, so that most new names need no search.
    names: u64,
    index: Option<Box<HashMap<SmolStr, usize>>>,
}

impl Key {
    #[inline(always)]
    pub fn as_str(&self) -> &str {
        match self {
            Self::Node(node) => node.string(),
            Self::Str(text) => text,
        }
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::Str(name.into())
    }
}

impl<V> Map<V> {
    pub fn with_capacity(members: usize) -> Self {
        Self {
            members: Vec::with_capacity(members),
            names: 0,
            index: None,
        }
    }

    pub fn members(&self) -> &[(Key, V)] {
        &self.members
    }

    pub fn get(&self, name: &str) -> Option<&V> {
        self.find(name).map(|at| &self.members[at].1)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        self.find(name).map(|at| &mut self.members[at].1)
    }

    /// A member that is replaced keeps its place.
    pub fn insert(&mut self, key: Key, value: V) {
        let name = key.as_str();
        if let Some(at) = self.find(name) {
            self.members[at].1 = value;
            return;
        }
        self.names |= bit(name);
        if let Some(index) = &mut self.index {
            index.insert(name.into(), self.members.len());
        }
        self.members.push((key, value));
        if self.members.len() == MOST_UNINDEXED + 1 {
            self.reindex();
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &mut V) -> bool) {
        let before = self.members.len();
        (self.members).retain_mut(|(key, value)| keep(key.as_str(), value));
        if self.members.len() < before {
            self.reindex();
        }
    }

    fn reindex(&mut self) {
        let names = self.members.iter().map(|(key, _)| key.as_str().into());
        self.index = (names.len() > MOST_UNINDEXED).then(|| Box::new(names.zip(0..).collect()));
    }

    #[inline(always)]
    fn find(&self, name: &str) -> Option<usize> {
        match &self.index {
            _ if self.names & bit(name) == 0 => None,
            Some(index) => index.get(name).copied(),
            None => self.members.iter().position(|it| it.0.as_str() == name),
        }
    }
}

#[inline(always)]
fn bit(name: &str) -> u64 {
    1 << (hash(name.as_bytes()) % 64)
}

impl<V> FromIterator<(Key, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (Key, V)>>(members: I) -> Self {
        let members = members.into_iter();
        let mut map = Self::with_capacity(members.size_hint().0);
        members.for_each(|(key, value)| map.insert(key, value));
        map
    }
}

impl<V> IntoIterator for Map<V> {
    type Item = (Key, V);
    type IntoIter = std::vec::IntoIter<(Key, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.into_iter()
    }
}
