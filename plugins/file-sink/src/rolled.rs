//! Whole files: each is written under a hidden name, and renamed when it is committed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use penstock_sdk::codecs::encode::{Name, Roller, Store};
use penstock_sdk::{Context, Error, Result};

use crate::destination::{Destination, HIDDEN, Mark, create_folder_of, sync_folder_of};
use crate::names;

/// Ends the name of a file that is not committed, so that no reader's glob takes it.
const STAGED: &str = ".staged";

/// The folder of all the files, which also holds the hidden ones.
pub struct Folder {
    /// Empty, or ending in `/`.
    path: String,
    /// Only files with no number in their names could clash with another pipeline's.
    lock: Option<Destination>,
}

/// It is opened for each write, as there may be more files than the host allows handles.
pub struct StagedFile {
    place: Destination,
    length: u64,
}

impl Folder {
    pub fn open(roller: &Roller<Self>, context: &Context) -> Result<Self> {
        let path = roller.folder();
        names::check(path, &roller.example("x").unique, context)?;
        let lock = |pattern: String| names::create_lock(path, &pattern, context);
        Ok(Self {
            path: path.to_owned(),
            lock: roller.example("*").plain.map(lock).transpose()?,
        })
    }

    pub fn locks(&self) -> Vec<&Path> {
        self.lock.iter().map(Destination::path).collect()
    }

    fn staged(&self, name: &Name) -> Destination {
        Destination::at(format!("{}{HIDDEN}{}{STAGED}", self.path, name.id))
    }

    fn manifest(&self, writer: &str) -> Destination {
        Destination::at(format!("{}{HIDDEN}{writer}.manifest", self.path))
    }
}

impl Store for Folder {
    type File = StagedFile;
    /// Its end.
    type Staged = Mark;

    /// Each takes two syncs.
    const MAX_FILES: usize = 2000;

    fn admit(&self, name: &Name) -> Result<()> {
        names::admit(&name.unique, &self.path)
    }

    fn create(&mut self, name: &Name) -> Result<StagedFile> {
        let place = self.staged(name);
        place.open_unsynced().map_err(failed(&place, "create"))?;
        Ok(StagedFile { place, length: 0 })
    }

    fn append(&mut self, file: &mut StagedFile, bytes: &[u8]) -> Result<()> {
        file.length += bytes.len() as u64;
        let opened = File::options().append(true).open(file.place.path());
        (opened.and_then(|mut it| it.write_all(bytes))).map_err(failed(&file.place, "write"))
    }

    fn finish(&mut self, StagedFile { place, length }: StagedFile) -> Result<Mark> {
        let sync = || {
            let mut file = File::options().read(true).append(true).open(place.path())?;
            let (end, _) = Mark::at_end(&mut file)?;
            if end.length != length {
                return Err(io::Error::other("another program has changed it"));
            }
            file.sync_data().map(|()| end)
        };
        sync().map_err(failed(&place, "write"))
    }

    fn publish(&mut self, name: &Name, &end: &Mark, is_repeat: bool) -> Result<bool> {
        let staged = self.staged(name);
        let publish = || {
            let (unique, plain) = (
                Path::new(&name.unique),
                name.plain.as_deref().map(Path::new),
            );
            if holds(staged.path(), end)? {
                let path = match plain {
                    Some(plain) if unless_missing(fs::symlink_metadata(plain))?.is_none() => plain,
                    _ => unique,
                };
                create_folder_of(path)?;
                fs::rename(staged.path(), path)?;
            } else if !(is_repeat && (holds(unique, end)? || holds(plain.unwrap_or(unique), end)?))
            {
                return Ok(false);
            }
            sync_folder_of(unique).map(|()| true)
        };
        publish().map_err(failed(&Destination::at(&name.unique), "create"))
    }

    fn exists(&mut self, name: &str) -> Result<bool> {
        fs::exists(name).map_err(failed(&Destination::at(name), "open"))
    }

    fn discard(&mut self, writer: &str) -> Result<()> {
        let folder = Path::new(if self.path.is_empty() {
            "."
        } else {
            &self.path
        });
        let is_ours = |name: &str| {
            name.starts_with(HIDDEN) && name.ends_with(STAGED) && Name::is_of(writer, name)
        };
        let discard = || {
            for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                if entry.file_name().to_str().is_some_and(is_ours) {
                    unless_missing(fs::remove_file(entry.path()))?;
                }
            }
            Ok(())
        };
        discard().map_err(failed(&Destination::at(folder), "clean up"))
    }

    fn read_manifest(&mut self, writer: &str) -> Result<Option<Vec<u8>>> {
        let place = self.manifest(writer);
        unless_missing(fs::read(place.path())).map_err(failed(&place, "read"))
    }

    fn write_manifest(&mut self, writer: &str, manifest: &[u8]) -> Result<()> {
        let place = self.manifest(writer);
        let write = || {
            let draft = place.path().with_extension("draft");
            create_folder_of(&draft)?;
            let mut file = File::create(&draft)?;
            file.write_all(manifest)?;
            file.sync_data()?;
            fs::rename(draft, place.path())?;
            // This makes the names of the staged files durable too.
            sync_folder_of(place.path())
        };
        write().map_err(failed(&place, "write"))
    }
}

fn holds(path: &Path, end: Mark) -> io::Result<bool> {
    unless_missing(File::open(path))?.map_or(Ok(false), |mut file| end.is_in(&mut file))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn failed(place: &Destination, action: &str) -> impl Fn(io::Error) -> Error {
    move |error| place.error(action, &error)
}
