//! Writes one file, and prepares, commits or aborts its part of a transaction.

use std::fs::File;
use std::io;
use std::path::Path;

use penstock_sdk::{Context, Error, Result, code};
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::{Destination, Mark, SLICE_BYTES, append, length_of, reuse, slices};
use crate::journal::{Header, Journal, Piece, TokenIds};
use crate::last_commit::{LastCommit, LastCommitFile};
use crate::token::Checkpoint;
use crate::undo;

/// Lines are gathered up to this size, which spreads the cost of a note in the journal thin, and
/// leaves room in a slice for the line that crosses it.
pub const WRITE_BYTES: usize = SLICE_BYTES - (64 << 10);

/// Where memory is short the host sends small batches, and then so many are gathered at most.
const GATHERED_BATCHES: usize = 2;
const LEAST_WRITE_BYTES: usize = 64 << 10;

pub const OTHERS_BEHIND: &str = "another pipeline has committed lines behind them";

pub struct FileWriter {
    pub destination: Destination,
    pub journal: Journal,
    pub last_commit: LastCommitFile,
    /// A hash of the pipeline's instance, and how many commits with lines that has made.
    pub writer: u64,
    pub commits: u64,
    /// Lines that are not yet wholly in the file.
    pub lines: Vec<u8>,
    /// Set from a transaction's first write to the file until its end.
    pub uncommitted: Option<Uncommitted>,
    /// The output between transactions, for as long as they keep coming.
    kept: Option<File>,
    /// The length of `lines` after the last batch, and the most that a batch has added.
    gathered: usize,
    largest_batch: usize,
}

/// What the open transaction has written.
pub struct Uncommitted {
    pub file: File,
    start: Mark,
    /// The file is at least this long, unless someone cut it.
    end: u64,
    pieces: Vec<Piece>,
    /// Where a write began that has not been seen to succeed.
    torn_at: Option<u64>,
    synced: bool,
}

impl FileWriter {
    pub fn open(path: &Path, context: &Context) -> Result<Self> {
        let destination = Destination::new(path, context)?;
        let last_commit = LastCommitFile::new(&destination);
        if !context.is_check() {
            (destination.open().and_then(|_| last_commit.create()))
                .map_err(|error| destination.error("open", &error))?;
        }
        Ok(Self {
            journal: Journal::new(&destination, &context.pipeline),
            destination,
            last_commit,
            writer: xxh3_64(context.instance.as_bytes()),
            commits: 0,
            lines: Vec::new(),
            uncommitted: None,
            kept: None,
            gathered: 0,
            largest_batch: 0,
        })
    }

    #[inline]
    pub fn write_if_full(&mut self, ids: &TokenIds) -> Result<()> {
        if self.lines.len() < WRITE_BYTES {
            return Ok(());
        }
        (self.append(ids)).map_err(|error| self.destination.error("write", &error))
    }

    pub fn end_batch(&mut self, ids: &TokenIds) -> Result<()> {
        let added = self.lines.len().saturating_sub(self.gathered);
        (self.gathered, self.largest_batch) = (self.lines.len(), self.largest_batch.max(added));
        if self.gathered < LEAST_WRITE_BYTES.max(GATHERED_BATCHES * self.largest_batch) {
            return Ok(());
        }
        (self.append(ids)).map_err(|error| self.destination.error("write", &error))
    }

    pub fn flush(&mut self, ids: &TokenIds) -> Result<()> {
        if self.lines.is_empty() {
            // An idle sink would keep the space of a deleted file in use.
            self.kept = None;
        }
        (self.sync(ids)).map_err(|error| self.destination.error("write", &error))
    }

    pub fn has_written(&self) -> bool {
        self.uncommitted.is_some()
    }

    /// Makes the lines durable, and says where the file stands if they are committed.
    pub fn prepare(&mut self, ids: &TokenIds) -> Result<Checkpoint> {
        let end = (self.seal(ids)).map_err(|error| self.destination.error("write", &error))?;
        if ids.committed.is_none() {
            // The host may have no token, or an older one that an operator has chosen to go on from.
            let own = (self.read_last_commit()?).filter(|last| last.writer == self.writer);
            self.commits = self.commits.max(own.map_or(0, |own| own.count));
        }
        let commits = self.commits + u64::from(self.has_written());
        Ok(Checkpoint { end, commits })
    }

    pub fn commit(&mut self, checkpoint: Checkpoint) -> Result<()> {
        if let Some(uncommitted) = &self.uncommitted {
            self.count_commit(checkpoint, uncommitted.start.length)?;
        }
        self.commits = checkpoint.commits;
        self.kept = self.uncommitted.take().map(|it| it.file);
        Ok(())
    }

    /// Durably notes that a prepared token is aborted, before its lines are cut.
    pub fn note_abort(&mut self, ids: &TokenIds) -> Result<()> {
        let Some(Uncommitted { start, .. }) = self.uncommitted else {
            return Ok(());
        };
        (self.journal.amend(&Header { ids: *ids, start }))
            .map_err(|error| self.destination.error("undo a write to", &error))
    }

    pub fn abort(&mut self) -> Result<()> {
        if let Some(uncommitted) = &mut self.uncommitted {
            let failed = |error| self.destination.error("undo a write to", &error);
            // A pipeline with a template holds no lock on the file.
            if let Some(last) = self.last_commit.read().map_err(failed)?
                && last.writer != self.writer
                && last.since > uncommitted.start.length
                && last.end.is_in(&mut uncommitted.file).map_err(failed)?
            {
                return Err(self.cannot_undo(OTHERS_BEHIND));
            }
            (uncommitted.undo(&self.destination, &self.lines)).map_err(failed)?;
        }
        self.lines.clear();
        (self.uncommitted, self.gathered) = (None, 0);
        Ok(())
    }

    pub fn cannot_undo(&self, why: &str) -> Error {
        let message = format!(
            "{:?} has lines after this pipeline's last saved commit, which may be its own, and \
             {why}; they stay, and going on may write them again",
            self.destination.path()
        );
        Error::fatal(code::HISTORY_LOST, message)
    }

    pub fn read_last_commit(&self) -> Result<Option<LastCommit>> {
        (self.last_commit.read())
            .map_err(|error| self.destination.error("read the last commit to", &error))
    }

    /// Notes a commit with lines, the first of them at `start`.
    pub fn count_commit(&mut self, checkpoint: Checkpoint, start: u64) -> Result<()> {
        let writer = self.writer;
        let next = |last: Option<LastCommit>| LastCommit {
            writer,
            count: checkpoint.commits,
            end: checkpoint.end,
            since: (last.filter(|it| it.writer == writer))
                .map_or(start, |own| own.since.min(start)),
        };
        (self.last_commit.update(next)).map_err(|error| self.destination.error("write", &error))
    }

    /// Goes by the path anew, so that a file that was rotated away is left alone.
    fn begin(&mut self, ids: &TokenIds) -> io::Result<Uncommitted> {
        let kept = reuse(&mut self.kept, self.destination.path());
        let mut file = kept.map_or_else(|| self.destination.open(), Ok)?;
        let (start, ends_a_line) = Mark::at_end(&mut file)?;
        self.journal.begin(Header { ids: *ids, start })?;
        if !ends_a_line {
            self.lines.insert(0, b'\n');
        }
        Ok(Uncommitted {
            file,
            start,
            end: start.length,
            pieces: Vec::new(),
            torn_at: None,
            synced: false,
        })
    }

    fn append(&mut self, ids: &TokenIds) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let uncommitted = match self.uncommitted.take() {
            Some(uncommitted) => uncommitted,
            None => self.begin(ids)?,
        };
        let uncommitted = self.uncommitted.insert(uncommitted);
        let offset = uncommitted.checked_length()?;
        let pieces = Piece::cover(offset, slices(&self.lines));
        self.journal.note(&pieces)?;
        uncommitted.synced = false;
        uncommitted.torn_at = Some(offset);
        append(&mut uncommitted.file, &self.lines)?;
        uncommitted.torn_at = None;
        uncommitted.end = offset + self.lines.len() as u64;
        uncommitted.pieces.extend(pieces);
        self.lines.clear();
        self.gathered = 0;
        Ok(())
    }

    fn sync(&mut self, ids: &TokenIds) -> io::Result<()> {
        self.append(ids)?;
        if let Some(uncommitted) = self.uncommitted.as_mut().filter(|open| !open.synced) {
            uncommitted.file.sync_data()?;
            uncommitted.synced = true;
        }
        Ok(())
    }

    /// Makes the transaction durable, and says where it ends.
    fn seal(&mut self, ids: &TokenIds) -> io::Result<Mark> {
        self.sync(ids)?;
        let Some(uncommitted) = &mut self.uncommitted else {
            self.journal.create()?;
            let mut file = self.destination.open()?;
            let (end, _) = Mark::at_end(&mut file)?;
            // The token vouches for what is already there, which someone else may not have synced.
            file.sync_data()?;
            return Ok(end);
        };
        // Not `end`: another writer's lines may have pushed the last of ours beyond it.
        let length = uncommitted.checked_length()?;
        Mark::at(&mut uncommitted.file, length)
    }
}

impl Uncommitted {
    /// `lines` are those of the last write, if that failed.
    fn undo(&mut self, destination: &Destination, lines: &[u8]) -> io::Result<()> {
        if let Some(offset) = self.torn_at.take() {
            let landed = self.file.metadata()?.len().saturating_sub(offset);
            let landed = &lines[..landed.min(lines.len() as u64) as usize];
            self.pieces.extend(Piece::cover(offset, slices(landed)));
        }
        if self.start.is_in(&mut self.file)? {
            undo::cut_back(destination, &mut self.file, self.start.length, &self.pieces)?;
        } else if self.file.metadata()?.len() > 0 {
            // Recovery then finds the file changed, and says how to go on.
            let why = "it was cut or edited during a transaction";
            return Err(io::Error::other(why));
        }
        Ok(())
    }

    /// The file's length, unless the transaction is past saving and has to be sent again.
    fn checked_length(&self) -> io::Result<u64> {
        let length = length_of(&self.file)?;
        let why = match self.torn_at {
            Some(_) => "an earlier write of this transaction failed",
            None if length < self.end => "something else cut it short during a transaction",
            None => return Ok(length),
        };
        Err(io::Error::other(why))
    }
}
