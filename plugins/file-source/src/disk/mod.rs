//! What the plugin asks of the file system.

mod stat;
#[cfg_attr(target_os = "wasi", path = "wasi.rs")]
#[cfg_attr(unix, path = "unix.rs")]
mod system;

use std::fs::File;
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied, UnexpectedEof};
use std::io::{self, Read, Seek, SeekFrom};

use penstock_sdk::codecs::decode::ReadError;
use penstock_sdk::{Error, code};

pub use self::stat::{Clock, Entry, FRESH, Stat, age, now};
pub use self::system::{has_writer, list, stat};

/// Does not follow a symbolic link at the end of the path.
pub fn look(path: &str) -> io::Result<Entry> {
    match system::look(path) {
        Err(error) if is_missing(&error) => Ok(Entry::Missing),
        result => result,
    }
}

/// The path of a folder that is given as what its files' paths start with.
pub fn folder_path(prefix: &str) -> &str {
    match prefix {
        "" => ".",
        "/" => "/",
        _ => prefix.trim_end_matches('/'),
    }
}

pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), NotFound | NotADirectory)
}

/// Fills `buffer`. It always seeks: under WASI a file that once gave its end gives nothing more
/// without that.
pub fn read_at(mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(buffer)
}

/// For an operation on a file that was there, and long enough, a moment ago. If it has changed
/// since, the next scan will sort that out.
pub fn read_error(path: &str, error: io::Error) -> ReadError {
    match error.kind() {
        UnexpectedEof | NotFound => ReadError::Changed,
        _ => ReadError::Failed(cannot_read(path, &error)),
    }
}

pub fn cannot_read(path: &str, error: &io::Error) -> Error {
    let message = format!("cannot read {path:?}: {error}");
    #[cfg(target_os = "wasi")]
    if error.raw_os_error() == Some(rustix::io::Errno::ILSEQ.raw_os_error()) {
        let message = format!("cannot list {path:?}: a name in it is not UTF-8");
        let advice = "rename that file, or move it away";
        return Error::fatal(code::UNSUPPORTED, message).with_advice(advice);
    }
    if error.kind() == PermissionDenied {
        return Error::fatal(code::UNAUTHORIZED, message).with_advice("check its permissions");
    }
    Error::transient(code::UNAVAILABLE, message)
}
