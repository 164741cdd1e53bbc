//! The `file-sink` plugin: appends each record to a file as a line, exactly once.
//!
//! Lines go straight into the file, and `prepare` makes them durable. Undoing them is a matter of
//! cutting the file back. Before each write, a journal beside the file notes hashes of the bytes,
//! so that an abort or a recovery can tell them from anything that someone else appended.

mod destination;
mod journal;
mod recovery;
mod tally;
#[cfg(test)]
mod tests;
mod token;
mod undo;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use penstock_sdk::codecs::lines::{Encoder, Format};
use penstock_sdk::{
    Context, Declaration, Error, Location, Record, Result, Sink, Size, TransactionalSink, code,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::destination::{Destination, Mark};
use crate::journal::{Header, Journal, Piece};
use crate::tally::{Commits, Tally};
use crate::token::Token;

/// The most that the host appends in one step. It would cut a longer write in mid-line.
const SLICE_BYTES: usize = 1 << 20;

/// Lines are gathered up to this size, which spreads the cost of a note in the journal thin, and
/// leaves room in a slice for the line that crosses it.
const WRITE_BYTES: usize = SLICE_BYTES - (64 << 10);

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The file to append to. It is created if it is missing, and so are its folders.
    path: PathBuf,
    /// "lines" writes the value alone; "envelope" writes key, value, headers and timestamp as JSON.
    #[serde(default)]
    format: Format,
    /// Rejects a record whose value is longer than this, such as 1024 or "1MiB".
    max_record_bytes: Option<Size>,
}

struct FileSink {
    encoder: Encoder,
    destination: Destination,
    journal: Journal,
    tally: Tally,
    /// A hash of the pipeline's instance, and how many commits with lines that has made.
    writer: u64,
    commits: u64,
    /// Lines that are not yet wholly in the file.
    lines: Vec<u8>,
    /// Set from a transaction's first write to the file until its end.
    transaction: Option<Transaction>,
    /// Awaits its commit.
    prepared: Option<Token>,
    /// Ids of tokens: the last committed, and one aborted since.
    committed: Option<u64>,
    aborted: Option<u64>,
}

struct Transaction {
    file: File,
    start: Mark,
    /// The file is at least this long, unless someone cut it.
    end: u64,
    pieces: Vec<Piece>,
    /// Where a write began that has not been seen to succeed.
    torn_at: Option<u64>,
    synced: bool,
}

impl Sink for FileSink {
    type Settings = Settings;

    fn writes(settings: &Settings) -> Vec<Location> {
        let (setting, uri) = ("path", format!("file:{}", settings.path.display()));
        vec![Location { setting, uri }]
    }

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let destination = Destination::new(&settings.path, context)?;
        let tally = Tally::new(&destination);
        if !context.is_check() {
            (destination.open().and_then(|_| tally.create()))
                .map_err(|error| destination.error("open", &error))?;
        }
        Ok(Self {
            encoder: Encoder::new(settings.format, settings.max_record_bytes),
            journal: Journal::new(&destination, &context.pipeline),
            destination,
            tally,
            writer: xxh3_64(context.instance.as_bytes()),
            commits: 0,
            lines: Vec::new(),
            transaction: None,
            committed: None,
            prepared: None,
            aborted: None,
        })
    }

    #[inline]
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        self.encoder.encode(record, &mut self.lines)?;
        if self.lines.len() >= WRITE_BYTES {
            self.append()
                .map_err(|error| self.destination.error("write", &error))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.sync()
            .map_err(|error| self.destination.error("write", &error))
    }

    /// The lock on the tally outlasts a rotation, and that on the file holds under any name.
    fn declare(&self) -> Declaration {
        let uri = |path: &Path| format!("file:{}", path.display());
        Declaration::appends()
            .exclusive(uri(self.destination.path()))
            .exclusive(uri(self.tally.path()))
    }

    fn close(mut self) {
        // If a token's fate is open, or this instance never got past recovery, the next one needs
        // the file and the journal as they are.
        if self.prepared.is_some() {
            return;
        }
        match self.abort() {
            Ok(()) if self.committed.is_some() && self.aborted.is_none() => self.journal.remove(),
            Ok(()) => {}
            Err(error) => eprintln!("warning: {}", error.message),
        }
    }
}

impl TransactionalSink for FileSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        let end = self
            .seal()
            .map_err(|error| self.destination.error("write", &error))?;
        let id = RandomState::new().hash_one(self.committed);
        if self.committed.is_none() {
            // The host may have no token, or an older one that an operator has chosen to go on from.
            let last = self
                .last_commits()?
                .filter(|last| last.writer == self.writer);
            self.commits = self.commits.max(last.map_or(0, |last| last.count));
        }
        let commits = self.commits + u64::from(self.transaction.is_some());
        let token = Token::new(self.destination.path(), id, end, commits);
        Ok(self.prepared.insert(token).to_bytes())
    }

    fn commit(&mut self) -> Result<()> {
        let unprepared = || Error::fatal(code::UNSUPPORTED, "a commit must follow a prepare");
        let token = self.prepared.as_ref().ok_or_else(unprepared)?;
        if let Some(transaction) = &self.transaction {
            self.count_commit(token, transaction.start.length)?;
        }
        (self.committed, self.commits) = (Some(token.id), token.commits);
        (self.prepared, self.aborted, self.transaction) = (None, None, None);
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        self.take_back()
            .map_err(|error| self.destination.error("undo a write to", &error))
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        self.recover_to(&Token::parse(token, self.destination.path())?)
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match Token::parse(token, self.destination.path()) {
            Ok(token) => self.verify_last(&token),
            Err(_) => Ok(()),
        }
    }
}

impl FileSink {
    fn last_commits(&self) -> Result<Option<Commits>> {
        (self.tally.read()).map_err(|error| self.destination.error("read the tally of", &error))
    }

    /// Notes a commit with lines, the first of them at `start`.
    fn count_commit(&self, token: &Token, start: u64) -> Result<()> {
        let own = self
            .last_commits()?
            .filter(|last| last.writer == self.writer);
        let commits = Commits {
            writer: self.writer,
            count: token.commits,
            end: token.end,
            since: own.map_or(start, |own| own.since.min(start)),
        };
        (self.tally.write(&commits)).map_err(|error| self.destination.error("write", &error))
    }

    /// Opens the path anew, so that a file that was rotated away is left alone.
    fn begin(&mut self) -> io::Result<Transaction> {
        let mut file = self.destination.open()?;
        let (start, ends_a_line) = Mark::at_end(&mut file)?;
        self.journal.begin(&self.header(start))?;
        if !ends_a_line {
            self.lines.insert(0, b'\n');
        }
        let end = start.length;
        Ok(Transaction {
            file,
            start,
            end,
            pieces: Vec::new(),
            torn_at: None,
            synced: false,
        })
    }

    fn header(&self, start: Mark) -> Header {
        Header {
            follows: self.committed,
            aborted: self.aborted,
            start,
        }
    }

    fn append(&mut self) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let transaction = match self.transaction.take() {
            Some(transaction) => transaction,
            None => self.begin()?,
        };
        let transaction = self.transaction.insert(transaction);
        let offset = transaction.checked_length()?;
        let pieces = Piece::cover(offset, slices(&self.lines));
        self.journal.note(&pieces)?;
        transaction.synced = false;
        transaction.torn_at = Some(offset);
        slices(&self.lines).try_for_each(|slice| transaction.file.write_all(slice))?;
        transaction.torn_at = None;
        transaction.end = offset + self.lines.len() as u64;
        transaction.pieces.extend(pieces);
        self.lines.clear();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.append()?;
        if let Some(transaction) = self.transaction.as_mut().filter(|open| !open.synced) {
            transaction.file.sync_data()?;
            transaction.synced = true;
        }
        Ok(())
    }

    /// Makes the transaction durable, and says where it ends.
    fn seal(&mut self) -> io::Result<Mark> {
        self.sync()?;
        let Some(transaction) = &mut self.transaction else {
            self.journal.create()?;
            let mut file = self.destination.open()?;
            let (end, _) = Mark::at_end(&mut file)?;
            // The token vouches for what is already there, which someone else may not have synced.
            file.sync_data()?;
            return Ok(end);
        };
        // Not `end`: another writer's lines may have pushed the last of ours beyond it.
        let length = transaction.checked_length()?;
        Mark::at(&mut transaction.file, length)
    }

    fn take_back(&mut self) -> io::Result<()> {
        if let Some(start) = self
            .transaction
            .as_ref()
            .map(|transaction| transaction.start)
            && self.prepared.is_some()
        {
            // The host may have saved the token, and `recover` must then disown it.
            self.aborted = self.prepared.as_ref().map(|token| token.id);
            self.journal.amend(&self.header(start))?;
        }
        if let Some(Transaction {
            file,
            start,
            pieces,
            torn_at,
            ..
        }) = &mut self.transaction
        {
            if let Some(offset) = torn_at.take() {
                let landed = file.metadata()?.len().saturating_sub(offset);
                let landed = landed.min(self.lines.len() as u64) as usize;
                pieces.extend(Piece::cover(offset, slices(&self.lines[..landed])));
            }
            if start.is_in(file)? {
                undo::cut_back(&self.destination, file, start.length, pieces)?;
            } else if file.metadata()?.len() > 0 {
                // Recovery then finds the file changed, and says how to go on.
                return Err(io::Error::other(
                    "it was cut or edited during a transaction",
                ));
            }
        }
        self.lines.clear();
        self.transaction = None;
        self.prepared = None;
        Ok(())
    }
}

impl Transaction {
    /// The file's length, unless the transaction is past saving and has to be sent again.
    fn checked_length(&self) -> io::Result<u64> {
        let length = self.file.metadata()?.len();
        if self.torn_at.is_some() {
            Err(io::Error::other(
                "an earlier write of this transaction failed",
            ))
        } else if length < self.end {
            Err(io::Error::other(
                "something else cut it short during a transaction",
            ))
        } else {
            Ok(length)
        }
    }
}

/// Cuts lines into writes that end with a line, unless one is too long for that, so that neither a
/// kill nor another writer is likely to come between the parts of a line.
fn slices(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match lines.get(..SLICE_BYTES) {
            Some(most) => memchr::memrchr(b'\n', most).map_or(SLICE_BYTES, |last| last + 1),
            None => lines.len(),
        };
        lines.split_off(..length).filter(|slice| !slice.is_empty())
    })
}

penstock_sdk::export_transactional_sink!(FileSink);
