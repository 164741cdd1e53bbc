//! Brings one file back to a checkpoint, unless that would cut what anyone has committed.

use std::fs::File;
use std::io;

use penstock_sdk::{Error, Result};

use crate::last_commit::{LastCommit, state_is_behind};
use crate::token::Checkpoint;
use crate::undo;
use crate::writer::{FileWriter, OTHERS_BEHIND};

/// The file no longer holds what the sink left in it.
pub const FILE_CHANGED: &str = "file-changed";

impl FileWriter {
    pub fn verify(&mut self, saved: Checkpoint) -> Result<()> {
        self.commits = saved.commits;
        match self.read_last_commit()? {
            Some(last) if self.is_ahead(&last, saved) => {
                Err(state_is_behind(self.destination.path()))
            }
            _ => Ok(()),
        }
    }

    /// Says whether the token with this id, which holds `saved`, stands.
    pub fn recover(&mut self, id: u64, saved: Checkpoint) -> Result<bool> {
        let failed = |error| self.destination.error("recover", &error);
        let mut file = self.destination.open().map_err(failed)?;
        let journal = self.journal.read().map_err(failed)?;
        let has_journal = journal.is_some();
        let (journal, last) = (journal.flatten(), self.read_last_commit()?);

        if let Some(last) = last.filter(|last| self.is_ahead(last, saved)) {
            // What follows the newest commit is uncommitted all the same.
            if let Some((header, pieces)) = &journal
                && header.start.length >= last.end.length
                && header.start.is_in(&mut file).map_err(failed)?
            {
                let start = header.start.length;
                undo::cut_back(&self.destination, &mut file, start, pieces).map_err(failed)?;
            }
            return Err(state_is_behind(self.destination.path()));
        }

        // The token's lines were durable before it was made, so they stand unless it was aborted.
        let start = journal.as_ref().map(|(header, _)| header.start);
        let (end, pieces, stands) = match journal {
            Some((header, pieces)) if header.ids.aborted == Some(id) => {
                (header.start, pieces, false)
            }
            Some((header, pieces)) if header.ids.committed == Some(id) => {
                (header.start, pieces, true)
            }
            // Its transaction began beyond the token, and follows another.
            Some((header, _))
                if header.start.length > saved.end.length
                    && header.start.is_in(&mut file).map_err(failed)?
                    && last.is_none() =>
            {
                return Err(state_is_behind(self.destination.path()));
            }
            _ => (saved.end, Vec::new(), true),
        };
        if !end.is_in(&mut file).map_err(failed)? {
            if has_journal {
                return Err(self.file_changed(end.length));
            }
            // The user has deleted the journal, as that error advises.
        } else if let Some(other) = self
            .others_beyond(last, end.length, &mut file)
            .map_err(failed)?
        {
            if other.since > end.length {
                return Err(self.cannot_undo(OTHERS_BEHIND));
            }
        } else if has_journal {
            undo::cut_back(&self.destination, &mut file, end.length, &pieces).map_err(failed)?;
        } else if file.metadata().map_err(failed)?.len() > end.length {
            return Err(self.cannot_undo("the journal that would tell is gone"));
        }
        // The last run may have ended between the host's commit and the sink's.
        if let Some(start) = start
            && stands
            && start.length < saved.end.length
            && last.is_none_or(|last| last.end.length <= start.length)
        {
            self.count_commit(saved, start.length)?;
        }
        self.commits = saved.commits - u64::from(!stands).min(saved.commits);
        Ok(stands)
    }

    fn is_ahead(&self, last: &LastCommit, saved: Checkpoint) -> bool {
        last.writer == self.writer && last.count > saved.commits
    }

    /// The commits of another pipeline that end beyond `length`.
    fn others_beyond(
        &self,
        last: Option<LastCommit>,
        length: u64,
        file: &mut File,
    ) -> io::Result<Option<LastCommit>> {
        match last.filter(|last| last.writer != self.writer && last.end.length > length) {
            Some(other) => Ok(other.end.is_in(file)?.then_some(other)),
            None => Ok(None),
        }
    }

    fn file_changed(&self, length: u64) -> Error {
        let message = format!(
            "{:?} was moved, cut or edited after the last run ended uncleanly: it no longer holds \
             the {length} bytes that were committed. Put it back, or delete {:?} to append to it \
             as it is; lines that the last run wrote but did not commit may then appear twice",
            self.destination.path(),
            self.journal.path(),
        );
        Error::fatal(FILE_CHANGED, message)
    }
}
