//! The two-phase commit for a `path` that is a template.
//!
//! Lines are gathered by file in a redo log, which `prepare` syncs. `commit` appends them to their
//! files, and `recover` finishes a commit that was interrupted. No output is ever cut, so pipelines
//! whose templates give the same file cannot undo each other's lines.

mod log;
mod publish;

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use penstock_sdk::codecs::lines::Encoder;
use penstock_sdk::template::{Router, Template, escape};
use penstock_sdk::{Context, Error, Record, Result, code};
use xxhash_rust::xxh3::xxh3_64;

use self::log::{Entry, RedoLog};
use self::publish::{Attempt, publish};
use crate::destination::Destination;
use crate::last_commit::state_is_behind;
use crate::names;
use crate::token::{Checkpoint, Token, unprepared};

/// Lines are held up to this size in all, so that each file gets few and long writes.
pub const GATHER_BYTES: usize = 8 << 20;

pub struct RoutedFiles {
    /// The setting, as it is written.
    path: PathBuf,
    /// What all the files have before their first placeholder, up to its last `/`.
    folder: String,
    router: Router,
    log: RedoLog,
    lock: Destination,
    /// The last commit, once it is known to be finished.
    committed: Option<Checkpoint>,
    open: Transaction,
    line: Vec<u8>,
}

#[derive(Default)]
struct Transaction {
    /// Each file's place in `entries` and `lines`.
    places: HashMap<String, usize>,
    entries: Vec<Entry>,
    /// What is not yet in the log, and its size in all.
    lines: Vec<Vec<u8>>,
    gathered: usize,
    /// Set from the first write to the log.
    log: Option<File>,
    prepared: Option<Checkpoint>,
}

impl RoutedFiles {
    pub fn open(path: &str, template: Template, limit: usize, context: &Context) -> Result<Self> {
        let folder = template.folder().to_owned();
        names::check(&folder, &template.example("x"), context)?;
        let Context {
            pipeline, instance, ..
        } = context;
        let writer = xxh3_64(format!("{pipeline}\0{instance}\0{path}").as_bytes());
        let log = RedoLog::new(&folder, writer);
        let lock = names::create_lock(&folder, &template.example("*"), context)?;
        if !context.is_check() {
            log.create_lock()?;
        }
        Ok(Self {
            path: path.into(),
            folder,
            router: Router::new(template, escape::file_name, limit),
            log,
            lock,
            committed: None,
            open: Transaction::default(),
            line: Vec::new(),
        })
    }

    pub fn locks(&self) -> Vec<&Path> {
        vec![self.log.lock(), self.lock.path()]
    }

    pub fn write(&mut self, record: Record<'_>, encoder: &Encoder) -> Result<()> {
        self.line.clear();
        encoder.encode(record, &mut self.line)?;
        let (path, open) = (self.router.route(&record)?, &mut self.open);
        let place = match open.places.get(path) {
            Some(&place) => place,
            None => {
                names::admit(path, &self.folder)?;
                open.places.insert(path.to_owned(), open.entries.len());
                open.entries.push(Entry::new(path));
                open.lines.push(Vec::new());
                open.entries.len() - 1
            }
        };
        open.lines[place].extend_from_slice(&self.line);
        open.gathered += self.line.len();
        if open.gathered >= GATHER_BYTES {
            self.spill()?;
        }
        Ok(())
    }

    pub fn prepare(&mut self) -> Result<Vec<u8>> {
        let mut checkpoint = self.last_commit()?;
        let id = RandomState::new().hash_one(checkpoint.commits);
        if !self.open.entries.is_empty() {
            self.spill()?;
        }
        if let Some(file) = &mut self.open.log {
            // As late as can be, since a file may have been rotated meanwhile.
            for entry in &mut self.open.entries {
                entry.note_start()?;
            }
            checkpoint.end = self.log.seal(file, &self.open.entries, id)?;
            checkpoint.commits += 1;
        }
        self.open.prepared = Some(checkpoint);
        let mut token = Token::new(&self.path, id, checkpoint);
        token.writer = Some(self.log.writer);
        Ok(token.to_bytes())
    }

    pub fn commit(&mut self) -> Result<()> {
        let checkpoint = self.open.prepared.ok_or_else(unprepared)?;
        // From here on the log is not for `abort` to clear.
        let Transaction { entries, log, .. } = std::mem::take(&mut self.open);
        if let Some(mut file) = log {
            self.committed = None;
            self.log.note_commit(checkpoint)?;
            publish(&self.log, &mut file, &entries, Attempt::First)?;
        }
        self.committed = Some(checkpoint);
        Ok(())
    }

    pub fn abort(&mut self) -> Result<()> {
        match std::mem::take(&mut self.open).log {
            Some(file) => self.log.clear(&file),
            None => Ok(()),
        }
    }

    pub fn recover(&mut self, token: &[u8]) -> Result<bool> {
        let token = Token::parse(token, &self.path)?;
        // The pipeline may have been renamed since.
        let log = RedoLog::new(&self.folder, token.writer.unwrap_or_default());
        let (saved, mut last) = (token.checkpoint, log.last_commit()?.unwrap_or_default());
        if saved.commits > 0 && !log.exists()? {
            return Err(self.commits_are_lost());
        }
        let is_next = saved.commits == last.commits + 1;
        // The last run may have ended between the host's commit and the sink's.
        if is_next && log.read(saved.end)?.is_some() {
            log.note_commit(saved)?;
            last = saved;
        } else if is_next {
            return Ok(false);
        }
        finish(&log, last, Attempt::Recovery)?;
        self.compare(saved, last).map(|()| true)
    }

    pub fn verify(&mut self, token: &[u8]) -> Result<()> {
        let token = Token::parse(token, &self.path).ok();
        let own = token.filter(|token| token.writer == Some(self.log.writer));
        match own.zip(self.log.last_commit()?) {
            Some((token, last)) => self.compare(token.checkpoint, last),
            None => Ok(()),
        }
    }

    fn compare(&self, saved: Checkpoint, last: Checkpoint) -> Result<()> {
        if saved == last {
            Ok(())
        } else if saved.commits > last.commits {
            Err(self.commits_are_lost())
        } else {
            Err(state_is_behind(&self.path))
        }
    }

    fn commits_are_lost(&self) -> Error {
        let message = format!(
            "the folder of {:?} no longer shows this pipeline's last commit, as after it was \
             restored, or its hidden files were deleted; going on may leave lines missing",
            self.path
        );
        Error::fatal(code::HISTORY_LOST, message)
    }

    fn last_commit(&mut self) -> Result<Checkpoint> {
        if let Some(last) = self.committed {
            return Ok(last);
        }
        let last = self.log.last_commit()?.unwrap_or_default();
        // An operator may have chosen to go on with no recovery, and the log is about to be reused.
        finish(&self.log, last, Attempt::Forced)?;
        Ok(*self.committed.insert(last))
    }

    /// Moves the gathered lines to the log.
    fn spill(&mut self) -> Result<()> {
        self.last_commit()?;
        let open = &mut self.open;
        let file = match &mut open.log {
            Some(file) => file,
            none => none.insert(self.log.begin()?),
        };
        open.gathered = 0;
        let lines = open.lines.iter_mut().map(std::mem::take);
        self.log.add(file, open.entries.iter_mut().zip(lines))
    }
}

/// Appends what the files lack of the `last` commit, if it is still in the log.
fn finish(log: &RedoLog, last: Checkpoint, attempt: Attempt) -> Result<()> {
    match log.read(last.end)? {
        Some((mut file, entries)) => publish(log, &mut file, &entries, attempt),
        None => Ok(()),
    }
}
