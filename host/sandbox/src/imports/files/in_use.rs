//! Tells a reader that a file is still open for writing, and so may end in half a line.
//!
//! WASI has no call for that. But the advice that nothing from the file's end on will be needed has
//! no other use, so it fails with `busy` while more may come.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, StatxFlags, makedev, statx};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p2::bindings::filesystem::types::{Advice, ErrorCode, HostDescriptor as _};
use wasmtime_wasi::runtime::spawn_blocking;

use super::view::{Answer, Files, Handle, answer};

/// One look at all processes serves for this long, or for longer where it would take more than one
/// part in so many of the time.
const KEPT: Duration = Duration::from_millis(500);
const SHARE: u32 = 20;

/// A device, and a file on it.
type Inode = (u64, u64);

pub async fn advise(
    Files { mut wasi, .. }: Files<'_>,
    (file, offset, length, advice): (Handle, u64, u64, Advice),
) -> Answer<()> {
    if let (Advice::NoReuse, 0, Descriptor::File(open)) = (advice, length, wasi.table.get(&file)?) {
        let open = open.file.clone();
        if spawn_blocking(move || may_grow(&open, offset)).await {
            return Ok((Err(ErrorCode::Busy),));
        }
    }
    answer(wasi.advise(file, offset, length, advice).await)
}

fn may_grow(file: &File, end: u64) -> bool {
    static WRITTEN: Mutex<Option<(Instant, HashSet<Inode>)>> = Mutex::new(None);
    let Some(found) = file.metadata().ok().filter(|found| found.len() <= end) else {
        return false;
    };
    let mut written = WRITTEN.lock();
    written.take_if(|(expiry, _)| *expiry <= Instant::now());
    let (_, files) = written.get_or_insert_with(|| {
        let began = Instant::now();
        let files = open_for_writing();
        (Instant::now() + KEPT.max(began.elapsed() * SHARE), files)
    });
    files.contains(&(found.dev(), found.ino()))
}

/// By the processes that this one may look at.
fn open_for_writing() -> HashSet<Inode> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_process =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    let processes = entries(Path::new("/proc")).filter(is_process);
    let descriptors = processes.flat_map(|process| entries(&process.path().join("fd")));
    let inode = |descriptor: fs::DirEntry| {
        // The link's own mode says how the file was opened.
        let mode = Mode::from_raw_mode(descriptor.metadata().ok()?.mode());
        mode.contains(Mode::WUSR).then_some(())?;
        // A file server that is down must not be asked.
        let flags = AtFlags::STATX_DONT_SYNC;
        let found = statx(CWD, descriptor.path(), flags, StatxFlags::INO).ok()?;
        let device = makedev(found.stx_dev_major, found.stx_dev_minor);
        Some((device, found.stx_ino))
    };
    descriptors.filter_map(inode).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_is_open_for_writing_is_found() {
        let written = tempfile::tempfile().unwrap();
        let read = File::open(std::env::current_exe().unwrap()).unwrap();
        let open = open_for_writing();
        let found = [written, read].map(|file| file.metadata().unwrap());
        assert_eq!(
            found.map(|it| open.contains(&(it.dev(), it.ino()))),
            [true, false]
        );
    }
}
