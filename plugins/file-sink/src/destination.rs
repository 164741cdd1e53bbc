//! An output file: opening it, appending to it, and recognising it later.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use penstock_sdk::{Cause, Context, Error, Result, code};
use xxhash_rust::xxh3::xxh3_64;

/// A mark hashes this many bytes before it: one read, and dozens of typical lines.
const MARK_BYTES: u64 = 4096;

/// The C library reports a failed write with this number, whatever the reason was.
const WASI_EIO: i32 = 29;

/// The most that the host appends in one step. It would cut a longer write in mid-line.
pub const SLICE_BYTES: usize = 1 << 20;

/// How the names of the sink's own files begin.
pub const HIDDEN: &str = ".penstock-";

pub struct Destination {
    path: PathBuf,
}

impl Destination {
    /// Checks the setting, and changes nothing.
    pub fn new(path: &Path, context: &Context) -> Result<Self> {
        let not_a_file = |what: &str| {
            Error::invalid_config(format!("`path` must name a file, but {path:?} {what}"))
        };
        if path.file_name().is_none() || path.to_string_lossy().ends_with('/') {
            return Err(not_a_file("has no file name"));
        }
        context.require_write(path)?;
        let destination = Self::at(path);
        match fs::metadata(&destination.path) {
            Ok(found) if found.is_file() => Ok(destination),
            Ok(found) if found.is_dir() => Err(not_a_file("is a folder")),
            Ok(_) => Err(not_a_file(
                "is a pipe or a device; stdout-sink can feed one",
            )),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(destination),
            Err(error) => Err(destination.error("open", &error)),
        }
    }

    /// For a path that is known to be allowed.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let parts = path.as_ref().components();
        let path = parts.filter(|part| *part != Component::CurDir).collect();
        Self { path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A file of the sink's own beside the output, one for each `owner`.
    pub fn hidden_file(&self, owner: &str, extension: &str) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let hash = xxh3_64(format!("{owner}/{name}").as_bytes());
        (self.path).with_file_name(format!("{HIDDEN}{hash:016x}.{extension}"))
    }

    /// Opens the file to read and append. If it has to be created, its name is made durable.
    pub fn open(&self) -> io::Result<File> {
        let (file, is_new) = self.open_unsynced()?;
        if is_new {
            sync_folder_of(&self.path)?;
        }
        Ok(file)
    }

    /// Also says whether the file was created, in which case its folder has yet to be synced.
    pub fn open_unsynced(&self) -> io::Result<(File, bool)> {
        let mut options = File::options();
        options.read(true).append(true);
        match options.open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create_folder_of(&self.path)?;
                Ok((options.create(true).open(&self.path)?, true))
            }
            opened => Ok((opened?, false)),
        }
    }

    /// No record is ever to blame. A fault is transient unless it is known to need a person.
    pub fn error(&self, action: &str, error: &io::Error) -> Error {
        let (cause, code) = match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                (Cause::Fatal, code::UNAUTHORIZED)
            }
            ErrorKind::NotADirectory | ErrorKind::IsADirectory | ErrorKind::InvalidFilename => {
                (Cause::Fatal, code::INVALID_CONFIG)
            }
            ErrorKind::FileTooLarge => (Cause::Fatal, code::UNAVAILABLE),
            _ => (Cause::Transient, code::UNAVAILABLE),
        };
        let vague = cfg!(target_os = "wasi") && error.raw_os_error() == Some(WASI_EIO);
        let hint = if vague { "; is the disk full?" } else { "" };
        Error::new(
            cause,
            code,
            format!("cannot {action} {:?}: {error}{hint}", self.path),
        )
    }
}

/// Takes a file that was kept open, unless its path has come to lead elsewhere. Opening it anew
/// would cost a trickle more than writing its lines.
pub fn reuse(kept: &mut Option<File>, path: &Path) -> Option<File> {
    let key = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino, stat.st_size);
    kept.take().filter(|file| {
        let held = rustix::fs::fstat(file).map(key);
        held.is_ok() && held == rustix::fs::stat(path).map(key)
    })
}

/// In the sandbox, `metadata` takes twice the calls.
pub fn length_of(mut file: &File) -> io::Result<u64> {
    file.seek(SeekFrom::End(0))
}

pub fn append(file: &mut File, lines: &[u8]) -> io::Result<()> {
    slices(lines).try_for_each(|slice| file.write_all(slice))
}

/// Cuts lines into writes that end with a line, unless one is too long for that, so that neither a
/// kill nor another writer is likely to come between the parts of a line.
pub fn slices(mut lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = match lines.get(..SLICE_BYTES) {
            Some(most) => memchr::memrchr(b'\n', most).map_or(SLICE_BYTES, |last| last + 1),
            None => lines.len(),
        };
        lines.split_off(..length).filter(|slice| !slice.is_empty())
    })
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

pub fn create_folder_of(path: &Path) -> io::Result<()> {
    let folder = folder_of(path);
    if folder.file_name().is_none() || folder.is_dir() {
        return Ok(());
    }
    create_folder_of(folder)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder_of(folder),
    }
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    match File::open(folder_of(path))?.sync_all() {
        // Some network file systems cannot sync a folder.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::Unsupported | ErrorKind::InvalidInput
            ) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// A place in the file, with a hash of what precedes it. WASI has no lasting identity for a file.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Mark {
    pub length: u64,
    pub hash: u64,
}

impl Mark {
    pub fn at(file: &mut File, length: u64) -> io::Result<Self> {
        Ok(Self {
            length,
            hash: xxh3_64(&bytes_before(file, length)?),
        })
    }

    /// Also says whether a new line can start there.
    pub fn at_end(file: &mut File) -> io::Result<(Self, bool)> {
        let length = length_of(file)?;
        let bytes = bytes_before(file, length)?;
        let ends_a_line = bytes.last().is_none_or(|&last| last == b'\n');
        Ok((
            Self {
                length,
                hash: xxh3_64(&bytes),
            },
            ends_a_line,
        ))
    }

    pub fn is_in(self, file: &mut File) -> io::Result<bool> {
        Ok(file.metadata()?.len() >= self.length && Self::at(file, self.length)? == self)
    }
}

fn bytes_before(file: &mut File, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.min(MARK_BYTES) as usize];
    file.seek(SeekFrom::Start(end - bytes.len() as u64))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
