//! The two-phase commit for a plain `path`.
//!
//! Lines go straight into the file, and `prepare` makes them durable. Undoing them is a matter of
//! cutting the file back. Before each write, a journal beside the file notes hashes of the bytes, so
//! that an abort or a recovery can tell them from anything that someone else appended.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use penstock_sdk::{Context, Result};

use crate::journal::TokenIds;
use crate::token::{Token, unprepared};
use crate::writer::FileWriter;

pub struct SingleFile {
    pub file: FileWriter,
    ids: TokenIds,
    /// Awaits its commit.
    prepared: Option<Token>,
}

impl SingleFile {
    pub fn open(path: &Path, context: &Context) -> Result<Self> {
        Ok(Self {
            file: FileWriter::open(path, context)?,
            ids: TokenIds::default(),
            prepared: None,
        })
    }

    /// The lock on the hidden file outlasts a rotation, and that on the output holds under any name.
    pub fn locks(&self) -> Vec<&Path> {
        vec![self.file.destination.path(), self.file.last_commit.path()]
    }

    #[inline(always)]
    pub fn write(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        encode(&mut self.file.lines)?;
        self.file.write_if_full(&self.ids)
    }

    pub fn end_batch(&mut self) -> Result<()> {
        self.file.end_batch(&self.ids)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.flush(&self.ids)
    }

    pub fn prepare(&mut self) -> Result<Vec<u8>> {
        let checkpoint = self.file.prepare(&self.ids)?;
        let id = RandomState::new().hash_one(self.ids.committed);
        let token = Token::new(self.file.destination.path(), id, checkpoint);
        Ok(self.prepared.insert(token).to_bytes())
    }

    pub fn commit(&mut self) -> Result<()> {
        let token = self.prepared.as_ref().ok_or_else(unprepared)?;
        self.file.commit(token.checkpoint)?;
        (self.ids.committed, self.ids.aborted) = (Some(token.id), None);
        self.prepared = None;
        Ok(())
    }

    pub fn abort(&mut self) -> Result<()> {
        if let Some(token) = self.prepared.as_ref().filter(|_| self.file.has_written()) {
            // The host may have saved the token, and `recover` must then disown it.
            self.ids.aborted = Some(token.id);
            self.file.note_abort(&self.ids)?;
        }
        self.file.abort()?;
        self.prepared = None;
        Ok(())
    }

    pub fn recover(&mut self, token: &[u8]) -> Result<bool> {
        let token = Token::parse(token, self.file.destination.path())?;
        self.file.recover(token.id, token.checkpoint)
    }

    pub fn verify(&mut self, token: &[u8]) -> Result<()> {
        match Token::parse(token, self.file.destination.path()) {
            Ok(token) => self.file.verify(token.checkpoint),
            Err(_) => Ok(()),
        }
    }

    pub fn close(mut self) {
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
