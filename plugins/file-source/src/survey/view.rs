//! One survey's view of the files around the ones that match.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use super::names::{folder, stem};
use crate::budget::Budget;
use crate::disk::{self, Entry, Stat};
use crate::pattern::{self, Listing};
use crate::trouble::Trouble;

/// Folders are listed, and files looked at, only when needed and only once.
pub struct View {
    budget: Budget,
    folders: HashMap<String, BTreeSet<String>>,
    /// The folders whose files are all in `identities`.
    indexed: BTreeSet<String>,
    files: BTreeMap<String, Option<Stat>>,
    identities: HashMap<u64, Vec<String>>,
}

impl View {
    pub fn new(budget: Budget, matching: &Listing) -> View {
        let mut view = View {
            budget,
            folders: HashMap::new(),
            indexed: BTreeSet::new(),
            files: BTreeMap::new(),
            identities: HashMap::new(),
        };
        for (path, stat) in matching {
            view.add(path, Some(*stat));
        }
        view
    }

    /// The other files in the folder of `name` whose paths `wanted` accepts. With `share_stem`
    /// only those that start as `name` does are offered.
    pub async fn beside(
        &mut self,
        name: &str,
        share_stem: bool,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, Stat)>, Trouble> {
        let folder = folder(name);
        if !self.folders.contains_key(folder) {
            let entries = pattern::entries(folder, &self.budget).await?;
            let paths = entries
                .into_iter()
                .map(|(name, _)| format!("{folder}{name}"));
            self.folders.insert(folder.to_owned(), paths.collect());
        }
        let prefix = if share_stem { stem(name) } else { folder };
        let paths: Vec<String> = self.folders[folder]
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|path| path.starts_with(prefix))
            .filter(|path| *path != name && wanted(path))
            .cloned()
            .collect();
        let mut found = Vec::new();
        for path in paths {
            if !self.files.contains_key(&path) {
                self.budget.pause().await;
                let stat = look(&path);
                // If it has just been renamed, its new name is not in the list.
                if stat.is_none()
                    && std::fs::symlink_metadata(&path).is_err_and(|error| disk::is_missing(&error))
                {
                    return Err(Trouble::Changed);
                }
                self.add(&path, stat);
            }
            found.extend(self.files[&path].map(|stat| (path, stat)));
        }
        Ok(found)
    }

    /// The names of the file with this identity, among the matching files and beside `name`.
    pub async fn identified(
        &mut self,
        name: &str,
        identity: u64,
    ) -> Result<Vec<(String, Stat)>, Trouble> {
        if self.indexed.insert(folder(name).to_owned()) {
            self.beside(name, false, |_| true).await?;
        }
        let paths = self.identities.get(&identity).into_iter().flatten();
        Ok(paths
            .filter_map(|path| Some((path.clone(), self.files[path]?)))
            .collect())
    }

    /// Whether none of the files that were looked at has been renamed or truncated since.
    pub async fn is_current(&self) -> bool {
        for (path, then) in &self.files {
            self.budget.pause().await;
            let is_same =
                |now: Stat, then: &Stat| now.identity == then.identity && now.size >= then.size;
            if then.is_some_and(|then| !look(path).is_some_and(|now| is_same(now, &then))) {
                return false;
            }
        }
        true
    }

    fn add(&mut self, path: &str, stat: Option<Stat>) {
        self.files.insert(path.to_owned(), stat);
        if let Some(stat) = stat {
            self.identities
                .entry(stat.identity)
                .or_default()
                .push(path.to_owned());
        }
    }
}

/// Files that were not asked for may well be out of reach.
fn look(path: &str) -> Option<Stat> {
    match disk::look(path) {
        Ok(Entry::File(stat)) => Some(stat),
        _ => None,
    }
}
