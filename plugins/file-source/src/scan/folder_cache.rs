//! One scan's view of the files around the ones that match.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::rc::Rc;
use std::time::SystemTime;

use penstock_sdk::codecs::decode::{ReadError, ReadResult, is_archive_name, plain_name};

use crate::disk::{self, Entry, FRESH, Stat};
use crate::pattern::{self, Found, Listing};
use crate::rotation::{JOINTS, folder, stem};
use crate::shared::Shared;

type Paths = Rc<BTreeSet<Rc<str>>>;

/// What some folders held, and their times of change then.
pub type KnownFolders = HashMap<String, (SystemTime, Paths)>;

/// Folders are listed, and files looked at, only when needed and only once.
pub struct FolderCache {
    shared: Rc<Shared>,
    listing: Rc<Listing>,
    /// A listed name for each identity.
    names: Option<HashMap<u64, Rc<str>>>,
    folders: HashMap<String, Paths>,
    trusts_times: bool,
    /// For some folders, the files that are not listed, by their identities.
    strangers: HashMap<String, HashMap<u64, Found>>,
    stats: HashMap<Rc<str>, Option<Stat>>,
}

impl FolderCache {
    pub fn new(shared: &Rc<Shared>, listing: &Rc<Listing>) -> FolderCache {
        FolderCache {
            shared: shared.clone(),
            listing: listing.clone(),
            names: None,
            folders: HashMap::new(),
            trusts_times: false,
            strangers: HashMap::new(),
            stats: HashMap::new(),
        }
    }

    /// For a local disk, where a folder with the same time of change has the same names.
    pub fn trust_times(&mut self) {
        self.trusts_times = true;
    }

    /// The name under which a file is listed. Of several, one that is no symbolic link.
    pub fn name_of(&mut self, identity: u64) -> Option<Rc<str>> {
        let names = self.names.get_or_insert_with(|| {
            let files = self.listing.links_last().rev();
            HashMap::from_iter(files.map(|(name, found)| (found.stat.identity, name.clone())))
        });
        names.get(&identity).cloned()
    }

    /// The files beside `name` that start as its rotations do, and that `wanted` accepts.
    pub async fn family(
        &mut self,
        name: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> ReadResult<Vec<Found>> {
        let paths = self.folder(folder(name)).await?;
        let mut family = Vec::new();
        for prefix in JOINTS.map(|joint| format!("{}{joint}", stem(name))) {
            let members = paths
                .range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded))
                .take_while(|path| path.starts_with(&prefix))
                .filter(|path| ***path != *name && wanted(path));
            for path in members.cloned() {
                self.shared.deadline.pause().await;
                match self.stat(&path) {
                    Some(stat) => family.push(Found { path, stat }),
                    // If it has just been renamed, its new name is not in the list.
                    None if matches!(disk::look(&path), Ok(Entry::Missing)) => {
                        return Err(ReadError::Changed);
                    }
                    None => {}
                }
            }
        }
        Ok(family)
    }

    /// The file with this identity, if it lies beside `name` and is not listed.
    pub async fn stranger(&mut self, name: &str, identity: u64) -> ReadResult<Option<Found>> {
        let folder = folder(name);
        if !self.strangers.contains_key(folder) {
            let mut strangers = HashMap::new();
            for path in self.folder(folder).await?.iter() {
                self.shared.deadline.pause().await;
                if !self.listing.files.contains_key(path)
                    && let Some(stat) = self.stat(path)
                {
                    let path = path.clone();
                    strangers.insert(stat.identity, Found { path, stat });
                }
            }
            self.strangers.insert(folder.to_owned(), strangers);
        }
        Ok(self.strangers[folder].get(&identity).cloned())
    }

    /// Files that were not asked for may well be out of reach.
    pub fn stat(&mut self, path: &Rc<str>) -> Option<Stat> {
        if let Some(found) = self.listing.files.get(path) {
            return Some(found.stat);
        }
        let look = || match disk::look(path) {
            Ok(Entry::File(stat)) => Some(stat),
            _ => None,
        };
        *self.stats.entry(path.clone()).or_insert_with(look)
    }

    /// Whether this is an archive whose text is still there as a plain file.
    pub fn has_original(&mut self, path: &str) -> bool {
        is_archive_name(path) && self.stat(&plain_name(path).into()).is_some()
    }

    async fn folder(&mut self, folder: &str) -> ReadResult<Paths> {
        if !self.folders.contains_key(folder) {
            let paths = self.list(folder).await?;
            self.folders.insert(folder.to_owned(), paths);
        }
        Ok(self.folders[folder].clone())
    }

    async fn list(&self, folder: &str) -> ReadResult<Paths> {
        let Shared {
            links,
            deadline,
            folders,
            ..
        } = &*self.shared;
        let look = || std::fs::metadata(disk::folder_path(folder))?.modified();
        let time = self.trusts_times.then(look).and_then(Result::ok);
        let time = time.filter(|time| time.elapsed().is_ok_and(|age| age > FRESH));
        if let Some((_, paths)) = folders.borrow().get(folder).filter(|it| Some(it.0) == time) {
            return Ok(paths.clone());
        }
        let entries = pattern::entries(folder, links, deadline).await?;
        let path = |(name, _)| format!("{folder}{name}").into();
        let paths = Paths::new(entries.into_iter().map(path).collect());
        (folders.borrow_mut()).extend(time.map(|time| (folder.to_owned(), (time, paths.clone()))));
        Ok(paths)
    }
}
