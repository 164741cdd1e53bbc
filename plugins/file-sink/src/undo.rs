//! Cuts the file back without destroying anything that the sink cannot show it wrote.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use crate::destination::{Destination, sync_folder_of};
use crate::journal::Piece;

/// The most that WASI reads in one call.
pub const READ_BYTES: usize = 64 << 10;

/// Copying stops chasing a file that keeps growing after this many rounds, and reports it.
const MOST_ROUNDS: usize = 100;

/// Cuts the file to `length`. What lies beyond, and is not one of `pieces`, is first set aside.
pub fn cut_back(
    destination: &Destination,
    file: &mut File,
    length: u64,
    pieces: &[Piece],
) -> io::Result<()> {
    let mut end = file.metadata()?.len();
    if end <= length {
        return Ok(());
    }
    let mut foreign = foreign_ranges(file, length..end, pieces)?;
    for _ in 0..MOST_ROUNDS {
        if !foreign.is_empty() {
            set_aside(destination, file, &foreign)?;
        }
        // WASI has no file locks, so the best guard against another writer is a last look.
        let now = file.metadata()?.len();
        if now <= end {
            file.set_len(length)?;
            return file.sync_data();
        }
        foreign.clear();
        foreign.push(end..now);
        end = now;
    }
    Err(io::Error::other("something else keeps appending to it"))
}

fn foreign_ranges(
    file: &mut File,
    tail: Range<u64>,
    pieces: &[Piece],
) -> io::Result<Vec<Range<u64>>> {
    let mut reader = BufReader::with_capacity(READ_BYTES, file);
    let mut position = reader.seek(SeekFrom::Start(tail.start))?;
    let mut accounted_for = tail.start;
    let mut foreign = Vec::new();
    let mut bytes = Vec::new();
    for piece in pieces {
        let end = piece.offset.saturating_add(piece.length);
        if piece.offset < position || end > tail.end || piece.length > Piece::LONGEST {
            continue;
        }
        if piece.offset > position {
            reader.seek(SeekFrom::Start(piece.offset))?;
        }
        bytes.resize(piece.length as usize, 0);
        reader.read_exact(&mut bytes)?;
        position = end;
        if xxh3_64(&bytes) == piece.hash {
            foreign.push(accounted_for..piece.offset);
            accounted_for = end;
        }
    }
    foreign.push(accounted_for..tail.end);
    foreign.retain(|range| !range.is_empty());
    Ok(foreign)
}

fn set_aside(destination: &Destination, file: &mut File, ranges: &[Range<u64>]) -> io::Result<()> {
    let (path, mut aside) = create_aside(destination)?;
    let mut copy = || {
        let mut count = 0;
        for range in ranges {
            file.seek(SeekFrom::Start(range.start))?;
            let part = (&mut *file).take(range.end - range.start);
            count += io::copy(&mut BufReader::with_capacity(READ_BYTES, part), &mut aside)?;
        }
        aside.sync_data()?;
        sync_folder_of(&path)?;
        io::Result::Ok(count)
    };
    // On failure the output is untouched, and each retry would leave another partial copy.
    let count = copy().inspect_err(|_| drop(fs::remove_file(&path)))?;
    eprintln!(
        "warning: {:?} had {count} bytes after its last commit that this pipeline cannot show it \
         wrote; they were set aside in {path:?}",
        destination.path()
    );
    Ok(())
}

fn create_aside(destination: &Destination) -> io::Result<(PathBuf, File)> {
    let mut number = 1_u64;
    loop {
        let path = destination
            .path()
            .with_added_extension(format!("set-aside-{number}"));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return Ok((path, created?)),
        }
    }
}
