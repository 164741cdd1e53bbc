//! The file system of native tests.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use super::stat::{Entry, Stat};

pub fn look(path: &str) -> io::Result<Entry> {
    Ok(match std::fs::symlink_metadata(path)? {
        metadata if metadata.is_file() => Entry::File(convert(&metadata)),
        metadata if metadata.is_dir() => Entry::Folder,
        metadata if metadata.is_symlink() => Entry::Link,
        _ => Entry::Special,
    })
}

pub fn stat(file: &File) -> io::Result<Stat> {
    Ok(convert(&file.metadata()?))
}

pub fn list(folder: &str) -> io::Result<impl Iterator<Item = io::Result<(String, bool)>> + use<>> {
    Ok(std::fs::read_dir(folder)?.map(|entry| {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        Ok((name, entry.file_type()?.is_dir()))
    }))
}

/// Only the host can tell.
pub fn has_writer(_: &File) -> bool {
    false
}

fn convert(metadata: &Metadata) -> Stat {
    let [modified, created] = [metadata.modified(), metadata.created()].map(|time| {
        let since = time.unwrap_or(UNIX_EPOCH).duration_since(UNIX_EPOCH);
        since.unwrap_or_default().as_nanos() as u64
    });
    Stat::new(
        metadata.ino(),
        metadata.len(),
        modified,
        created,
        metadata.nlink(),
    )
}
