//! The redo log: a hidden file that holds a transaction's lines until their own files do.
//!
//! It is chunks of whole lines, then the entries as JSON, then two little-endian 64-bit words: the
//! token's id, and where the entries begin. So a mark at its end names one transaction. The last
//! commit is noted beside it before any line is appended, and the log is emptied once all are synced.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use penstock_sdk::{Error, Result};

use crate::destination::{
    Destination, HIDDEN, Mark, SLICE_BYTES, create_folder_of, sync_folder_of,
};
use crate::last_commit::{LastCommit, LastCommitFile};
use crate::token::Checkpoint;

const WORD_BYTES: u64 = size_of::<u64>() as u64;

/// What a transaction has for one file.
#[derive(serde::Deserialize, serde::Serialize)]
pub struct Entry {
    pub path: String,
    /// The end of the file when the transaction was prepared.
    pub start: Mark,
    /// Where its lines are in the log.
    pub chunks: Vec<Range<u64>>,
}

impl Entry {
    pub fn new(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            start: Mark::default(),
            chunks: Vec::new(),
        }
    }

    /// Opens the file as a commit will, so that a lack of permission shows while it can be aborted.
    pub fn note_start(&mut self) -> Result<()> {
        let opened = File::options().read(true).append(true).open(&self.path);
        self.start = match opened.and_then(|mut file| Mark::at_end(&mut file)) {
            Ok((end, _)) => end,
            Err(error) if error.kind() == ErrorKind::NotFound => Mark::default(),
            Err(error) => return Err(Destination::at(&self.path).error("open", &error)),
        };
        Ok(())
    }
}

pub struct RedoLog {
    /// A hash of the pipeline, its instance and its template.
    pub writer: u64,
    file: Destination,
    last_commit: LastCommitFile,
}

impl RedoLog {
    pub fn new(folder: &str, writer: u64) -> Self {
        let file = Destination::at(format!("{folder}{HIDDEN}{writer:016x}.redo"));
        Self {
            writer,
            last_commit: LastCommitFile::new(&file),
            file,
        }
    }

    /// The file that the host locks.
    pub fn lock(&self) -> &Path {
        self.last_commit.path()
    }

    pub fn create_lock(&self) -> Result<()> {
        let created = create_folder_of(self.lock()).and_then(|()| self.last_commit.create());
        (created.and_then(|_| sync_folder_of(self.lock()))).map_err(self.failed("open"))
    }

    /// The sink never deletes a log, so one that is gone may have held lines.
    pub fn exists(&self) -> Result<bool> {
        fs::exists(self.file.path()).map_err(self.failed("open"))
    }

    pub fn last_commit(&self) -> Result<Option<Checkpoint>> {
        let last = self.last_commit.read();
        let last = last.map_err(self.failed("read the last commit to"))?;
        Ok(last.map(|last| Checkpoint {
            end: last.end,
            commits: last.count,
        }))
    }

    pub fn note_commit(&self, checkpoint: Checkpoint) -> Result<()> {
        let noted = self.last_commit.write(&LastCommit {
            writer: self.writer,
            count: checkpoint.commits,
            end: checkpoint.end,
            since: 0,
        });
        (noted.and_then(|file| file.sync_data())).map_err(self.failed("note a commit to"))
    }

    /// Opens the log for a new transaction, and drops any that was never committed.
    pub fn begin(&self) -> Result<File> {
        let file = self.file.open().map_err(self.failed("open"))?;
        file.set_len(0).map_err(self.failed("write"))?;
        Ok(file)
    }

    pub fn add<'a>(
        &self,
        file: &mut File,
        lines: impl Iterator<Item = (&'a mut Entry, Vec<u8>)>,
    ) -> Result<()> {
        let add = || {
            let mut offset = file.metadata()?.len();
            let mut writer = BufWriter::with_capacity(SLICE_BYTES, file);
            for (entry, lines) in lines.filter(|(_, lines)| !lines.is_empty()) {
                writer.write_all(&lines)?;
                entry.chunks.push(offset..offset + lines.len() as u64);
                offset += lines.len() as u64;
            }
            writer.flush()
        };
        add().map_err(self.failed("write"))
    }

    /// Makes the transaction durable, and gives the mark that names it.
    pub fn seal(&self, file: &mut File, entries: &[Entry], id: u64) -> Result<Mark> {
        let mut seal = || {
            let mut bytes = serde_json::to_vec(entries)?;
            bytes.extend([id, file.metadata()?.len()].map(u64::to_le_bytes).concat());
            file.write_all(&bytes)?;
            file.sync_data()?;
            Mark::at_end(file).map(|(end, _)| end)
        };
        seal().map_err(self.failed("write"))
    }

    /// The transaction that was sealed with this mark, if the log holds it.
    pub fn read(&self, end: Mark) -> Result<Option<(File, Vec<Entry>)>> {
        let read = || {
            let mut file = self.file.open()?;
            if end.length < 2 * WORD_BYTES || !end.is_in(&mut file)? {
                return Ok(None);
            }
            let mut start = [0; WORD_BYTES as usize];
            file.seek(SeekFrom::Start(end.length - WORD_BYTES))?;
            file.read_exact(&mut start)?;
            let entries = u64::from_le_bytes(start)..end.length - 2 * WORD_BYTES;
            let entries = serde_json::from_slice(&read_range(&mut file, &entries)?)?;
            Ok(Some((file, entries)))
        };
        read().map_err(self.failed("read"))
    }

    /// Durably, or a power cut could bring back lines whose files have been moved since.
    pub fn clear(&self, file: &File) -> Result<()> {
        (file.set_len(0).and_then(|()| file.sync_data())).map_err(self.failed("write"))
    }

    fn failed(&self, action: &'static str) -> impl Fn(io::Error) -> Error {
        move |error| self.file.error(action, &error)
    }
}

pub fn read_range(log: &mut File, range: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    log.seek(SeekFrom::Start(range.start))?;
    log.read_exact(&mut bytes)?;
    Ok(bytes)
}
