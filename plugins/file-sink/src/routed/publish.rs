//! Appends a committed transaction from the redo log to its files.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use penstock_sdk::{Error, Result, code};

use super::log::{Entry, RedoLog, read_range};
use crate::destination::{Destination, Mark, append, sync_folder_of};
use crate::last_commit::{LastCommit, LastCommitFile};
use crate::undo::READ_BYTES;

/// So many files are written and then synced, which lets the file system share work between them.
const MAX_OPEN_FILES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    /// No line has been appended.
    First,
    /// Some may have been. It stops at a file that has changed, which no longer shows how many.
    Recovery,
    /// Such a file gets all its lines.
    Forced,
}

/// Makes the lines durable in their files, and then empties the log, which is open as `lines`.
pub fn publish(log: &RedoLog, lines: &mut File, entries: &[Entry], attempt: Attempt) -> Result<()> {
    for entries in entries.chunks(MAX_OPEN_FILES) {
        let mut written = Vec::new();
        for entry in entries {
            let destination = Destination::at(&entry.path);
            let failed = |error| destination.error("write", &error);
            let (mut file, is_new) = destination.open_unsynced().map_err(failed)?;
            let resumes =
                attempt != Attempt::First && is_intact(entry, &mut file).map_err(failed)?;
            if attempt == Attempt::Recovery && !resumes {
                return Err(changed(entry));
            }
            let start = append_entry(entry, lines, &mut file, resumes).map_err(failed)?;
            tell_plain_sink(&destination, &mut file, log.writer, start).map_err(failed)?;
            // An earlier attempt may have created it.
            written.push((destination, file, is_new || attempt != Attempt::First));
        }
        let mut synced_folders = HashSet::<Option<&Path>>::new();
        for (destination, file, is_new) in &written {
            let failed = |error| destination.error("write", &error);
            file.sync_data().map_err(failed)?;
            if *is_new && synced_folders.insert(destination.path().parent()) {
                sync_folder_of(destination.path()).map_err(failed)?;
            }
        }
    }
    log.clear(lines)
}

fn is_intact(entry: &Entry, file: &mut File) -> io::Result<bool> {
    Ok(entry.start.length == 0 || entry.start.is_in(file)?)
}

/// Appends the lines that the file lacks, and gives its length before that.
fn append_entry(entry: &Entry, log: &mut File, file: &mut File, resumes: bool) -> io::Result<u64> {
    let (end, mut ends_a_line) = Mark::at_end(file)?;
    let mut chunks = entry.chunks.iter().map(|chunk| read_range(log, chunk));
    let mut first = None;
    if resumes {
        // The line that was last before the transaction may have been ended since.
        file.seek(SeekFrom::Start(entry.start.length.saturating_sub(1)))?;
        let mut tail = BufReader::with_capacity(READ_BYTES, &mut *file);
        if entry.start.length > 0 {
            tail.skip_until(b'\n')?;
        }
        for lines in chunks.by_ref() {
            let mut lines = lines?;
            let landed = landed(&mut tail, &lines)?;
            if landed < lines.len() {
                // A line of ours that was torn goes on where it stopped.
                ends_a_line |= lines[..landed].last().is_some_and(|&last| last != b'\n');
                first = Some(Ok(lines.split_off(landed)));
                break;
            }
        }
    }
    for lines in first.into_iter().chain(chunks) {
        let mut lines = lines?;
        if !std::mem::replace(&mut ends_a_line, true) {
            lines.insert(0, b'\n');
        }
        append(file, &lines)?;
    }
    Ok(end.length)
}

/// How many bytes of `lines` are in `tail`, in order, maybe with other writers' lines between them.
fn landed(tail: &mut impl BufRead, lines: &[u8]) -> io::Result<usize> {
    let (mut rest, mut found) = (lines, Vec::new());
    while (tail.by_ref().take(rest.len() as u64)).read_until(b'\n', &mut found)? > 0 {
        match rest.strip_prefix(&found[..]) {
            Some(after) => rest = after,
            None if found.ends_with(b"\n") => {}
            None => _ = tail.skip_until(b'\n')?,
        }
        found.clear();
    }
    Ok(lines.len() - rest.len())
}

/// A sink that has this file as its plain `path` cuts it back, but not past another's commit.
fn tell_plain_sink(
    destination: &Destination,
    file: &mut File,
    writer: u64,
    start: u64,
) -> io::Result<()> {
    let last_commit = LastCommitFile::new(destination);
    if !last_commit.path().exists() {
        return Ok(());
    }
    let (end, _) = Mark::at_end(file)?;
    let adjoins = |last: &LastCommit| last.writer == writer && last.end.length == start;
    let since = (last_commit.read()?.filter(adjoins)).map_or(start, |own| own.since);
    let last = LastCommit {
        writer,
        count: 0,
        end,
        since,
    };
    last_commit.write(&last).map(drop)
}

fn changed(entry: &Entry) -> Error {
    let message = format!(
        "{:?} was moved, cut or edited after the last run ended in the middle of a commit, so it \
         does not show which of that commit's lines it got; going on appends them all",
        entry.path
    );
    Error::fatal(code::HISTORY_LOST, message)
}
