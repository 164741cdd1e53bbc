//! The file system in the sandbox, where the standard library gives no inode number.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Advice, FileType};
use rustix::io::Errno;
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{DescriptorFlags, DescriptorType, ErrorCode, OpenFlags, PathFlags};

use super::stat::{Entry, Stat};

pub fn look(path: &str) -> io::Result<Entry> {
    let stat = rustix::fs::lstat(path)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Entry::File(convert(&stat)),
        FileType::Directory => Entry::Folder,
        FileType::Symlink => Entry::Link,
        _ => Entry::Special,
    })
}

pub fn stat(file: &File) -> io::Result<Stat> {
    Ok(convert(&rustix::fs::fstat(file)?))
}

/// The names in a folder, each with whether it is a folder. The standard library's list ends at
/// the first file that is deleted meanwhile, and costs another call for each name.
pub fn list(folder: &str) -> io::Result<impl Iterator<Item = io::Result<(String, bool)>> + use<>> {
    fn bare(path: &str) -> &Path {
        let path = Path::new(path);
        (path.strip_prefix("/").or(path.strip_prefix("."))).unwrap_or(path)
    }
    let (grant, rest) = (get_directories().into_iter())
        .filter_map(|(grant, name)| Some((grant, bare(folder).strip_prefix(bare(&name)).ok()?)))
        .min_by_key(|(_, rest)| rest.as_os_str().len())
        .ok_or(Errno::NOENT)?;
    let (rest, follow) = (format!("./{}", rest.display()), PathFlags::SYMLINK_FOLLOW);
    let opened = grant.open_at(follow, &rest, OpenFlags::DIRECTORY, DescriptorFlags::READ);
    let stream = opened.and_then(|it| it.read_directory()).map_err(failure)?;
    let entries = std::iter::from_fn(move || stream.read_directory_entry().transpose());
    Ok(entries.map(|entry| {
        let entry = entry.map_err(failure)?;
        Ok((entry.name, entry.type_ == DescriptorType::Directory))
    }))
}

fn failure(code: ErrorCode) -> io::Error {
    match code {
        ErrorCode::NoEntry | ErrorCode::NotDirectory => Errno::NOENT.into(),
        ErrorCode::Access | ErrorCode::NotPermitted => Errno::ACCESS.into(),
        ErrorCode::IllegalByteSequence => Errno::ILSEQ.into(),
        _ => io::Error::other(code.name()),
    }
}

/// Whether some process is known to have the file open for writing. The host says so when it
/// is advised that nothing from the file's end on will be needed.
pub fn has_writer(file: &File) -> bool {
    let advise = |end| rustix::fs::fadvise(file, end, None, Advice::NoReuse);
    stat(file).is_ok_and(|stat| advise(stat.size) == Err(Errno::BUSY))
}

/// wasmtime gives the time of creation as the time of the last status change.
fn convert(stat: &rustix::fs::Stat) -> Stat {
    let [modified, created] = [stat.st_mtim, stat.st_ctim].map(|time| {
        (time.tv_sec as u64)
            .wrapping_mul(1_000_000_000)
            .wrapping_add(time.tv_nsec as u64)
    });
    Stat::new(
        stat.st_ino,
        stat.st_size as u64,
        modified,
        created,
        stat.st_nlink,
    )
}
