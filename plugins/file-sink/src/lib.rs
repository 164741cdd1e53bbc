//! The `file-sink` plugin: appends each record to a file as a line, exactly once.
//!
//! This file holds the two-phase commit, and [`writer`] all that it does to one file. Lines go
//! straight into the file, and `prepare` makes them durable. Undoing them is a matter of cutting
//! the file back. Before each write, a journal beside the file notes hashes of the bytes, so that
//! an abort or a recovery can tell them from anything that someone else appended.

mod destination;
mod journal;
mod last_commit;
mod recovery;
#[cfg(test)]
mod tests;
mod token;
mod undo;
mod writer;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use penstock_sdk::codecs::lines::{Encoder, Format};
use penstock_sdk::{
    Context, Declaration, Error, Location, Record, Result, Sink, Size, TransactionalSink, code,
};

use crate::journal::TokenIds;
use crate::token::Token;
use crate::writer::FileWriter;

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
    file: FileWriter,
    ids: TokenIds,
    /// Awaits its commit.
    prepared: Option<Token>,
}

impl Sink for FileSink {
    type Settings = Settings;

    fn writes(settings: &Settings) -> Vec<Location> {
        let (setting, uri) = ("path", format!("file:{}", settings.path.display()));
        vec![Location { setting, uri }]
    }

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        Ok(Self {
            encoder: Encoder::new(settings.format, settings.max_record_bytes),
            file: FileWriter::open(&settings.path, context)?,
            ids: TokenIds::default(),
            prepared: None,
        })
    }

    #[inline]
    fn write(&mut self, record: Record<'_>) -> Result<()> {
        self.encoder.encode(record, &mut self.file.lines)?;
        self.file.write_if_full(&self.ids)
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush(&self.ids)
    }

    /// The lock on the hidden file outlasts a rotation, and that on the output holds under any name.
    fn declare(&self) -> Declaration {
        Declaration::appends()
            .exclusive(format!("file:{}", self.file.destination.path().display()))
            .exclusive(format!("file:{}", self.file.last_commit.path().display()))
    }

    fn close(mut self) {
        // If a token's fate is open, or this instance never got past recovery, the next one needs
        // the file and the journal as they are.
        if self.prepared.is_some() {
            return;
        }
        match self.abort() {
            Ok(()) if self.ids.committed.is_some() && self.ids.aborted.is_none() => {
                self.file.journal.remove()
            }
            Ok(()) => {}
            Err(error) => eprintln!("warning: {}", error.message),
        }
    }
}

impl TransactionalSink for FileSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        let checkpoint = self.file.prepare(&self.ids)?;
        let id = RandomState::new().hash_one(self.ids.committed);
        let token = Token::new(self.file.destination.path(), id, checkpoint);
        Ok(self.prepared.insert(token).to_bytes())
    }

    fn commit(&mut self) -> Result<()> {
        let unprepared = || Error::fatal(code::UNSUPPORTED, "a commit must follow a prepare");
        let token = self.prepared.as_ref().ok_or_else(unprepared)?;
        self.file.commit(token.checkpoint)?;
        (self.ids.committed, self.ids.aborted) = (Some(token.id), None);
        self.prepared = None;
        Ok(())
    }

    fn abort(&mut self) -> Result<()> {
        if let Some(token) = self.prepared.as_ref().filter(|_| self.file.has_written()) {
            // The host may have saved the token, and `recover` must then disown it.
            self.ids.aborted = Some(token.id);
            self.file.note_abort(&self.ids)?;
        }
        self.file.abort()?;
        self.prepared = None;
        Ok(())
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        let token = Token::parse(token, self.file.destination.path())?;
        self.file.recover(token.id, token.checkpoint)
    }

    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match Token::parse(token, self.file.destination.path()) {
            Ok(token) => self.file.verify(token.checkpoint),
            Err(_) => Ok(()),
        }
    }
}

penstock_sdk::export_transactional_sink!(FileSink);
