//! The hidden file beside the output that says who committed to it last, and how far.
//!
//! It outlives a clean stop, since nothing else could tell a restored state folder from a file that
//! its user appended to. It is not synced at each commit: one that a power cut has set back or
//! damaged only knows of fewer commits.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use penstock_sdk::{Error, code};

use crate::destination::{Destination, Mark, reuse};

/// It is written in place, as the host holds a lock on it, so each version fills this many bytes.
const WIDTH: usize = 256;

#[derive(Clone, Copy, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct LastCommit {
    /// A hash of the pipeline's instance.
    pub writer: u64,
    /// How many commits with lines it has made.
    pub count: u64,
    /// The end of the last of them.
    pub end: Mark,
    /// The file's length when this writer took it over from another.
    pub since: u64,
}

pub struct LastCommitFile {
    path: PathBuf,
    kept: Option<File>,
}

impl LastCommitFile {
    pub fn new(destination: &Destination) -> Self {
        Self {
            path: destination.hidden_file("", "commits"),
            kept: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn create(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        options.open(&self.path)
    }

    pub fn read(&self) -> io::Result<Option<LastCommit>> {
        match fs::read(&self.path) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Gives the file, for a caller that has to sync it.
    pub fn write(&self, last: &LastCommit) -> io::Result<File> {
        let mut file = self.create()?;
        file.write_all(&last.to_bytes()?)?;
        Ok(file)
    }

    /// Reads and writes in one go, and keeps the file open for the next time.
    pub fn update(
        &mut self,
        next: impl FnOnce(Option<LastCommit>) -> LastCommit,
    ) -> io::Result<()> {
        let mut file = reuse(&mut self.kept, &self.path).map_or_else(|| self.create(), Ok)?;
        let mut bytes = Vec::with_capacity(WIDTH);
        file.rewind()?;
        (&file).take(WIDTH as u64).read_to_end(&mut bytes)?;
        file.rewind()?;
        file.write_all(&next(serde_json::from_slice(&bytes).ok()).to_bytes()?)?;
        self.kept = Some(file);
        Ok(())
    }
}

impl LastCommit {
    fn to_bytes(self) -> io::Result<Vec<u8>> {
        Ok(format!("{:WIDTH$}\n", serde_json::to_string(&self)?).into())
    }
}

pub fn state_is_behind(path: &Path) -> Error {
    let message = format!(
        "this pipeline has committed more to {path:?} than its state knows of, as after a restore \
         of the state folder; those lines stay, and going on would write them again"
    );
    Error::fatal(code::HISTORY_LOST, message)
}
