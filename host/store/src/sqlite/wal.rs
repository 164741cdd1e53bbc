//! Looks for damage in the write-ahead log. SQLite takes a bad frame for the log's end, and drops
//! every commit behind it without a word. The format is at <https://sqlite.org/fileformat2.html>.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::connection::PAGE_BYTES;

const HEADER_BYTES: usize = 32;

const FRAME_HEADER_BYTES: usize = 24;

/// The last bit says whether checksums take words as big-endian.
const MAGIC: u32 = 0x377f_0682;

/// The length of the whole part of the log, if commits were made after that.
pub fn damage(path: &Path) -> Option<u64> {
    // A writer may have been at work on that part.
    let first = scan(path).ok()??;
    (scan(path).ok()? == Some(first)).then_some(first)
}

fn scan(path: &Path) -> io::Result<Option<u64>> {
    // SQLite locks the database and the log's index, so this file is safe to close.
    let mut log = BufReader::new(File::open(path)?);
    let mut header = [0; HEADER_BYTES];
    let mut frame = vec![0; FRAME_HEADER_BYTES + PAGE_BYTES as usize];
    log.read_exact(&mut header)?;
    let big_endian = word(&header, 0) & 1 == 1;
    let mut sum = [word(&header, 24), word(&header, 28)];
    if word(&header, 0) & !1 != MAGIC || checksum([0, 0], &header[..24], big_endian) != sum {
        // The header reaches the disk before any frame is written.
        return Ok(log.read_exact(&mut frame).ok().map(|()| 0));
    } else if u64::from(word(&header, 8)) != PAGE_BYTES {
        return Ok(None);
    }
    let (mut at, mut first_bad, mut after_commit) = (HEADER_BYTES as u64, None, false);
    while log.read_exact(&mut frame).is_ok() {
        let (head, page) = frame.split_at(FRAME_HEADER_BYTES);
        // Frames with another salt are left over from before the log was last emptied.
        let is_current = head[8..16] == header[16..24];
        let before = std::mem::replace(&mut sum, [word(head, 16), word(head, 20)]);
        let due = || checksum(checksum(before, &head[..8], big_endian), page, big_endian);
        if !is_current || due() != sum {
            first_bad.get_or_insert(at);
        } else if first_bad.is_some() && after_commit {
            // A crash can tear only the last transaction, and this frame begins a later one.
            return Ok(first_bad);
        }
        after_commit = is_current && word(head, 4) != 0;
        at += frame.len() as u64;
    }
    Ok(None)
}

fn checksum([mut first, mut second]: [u32; 2], bytes: &[u8], big_endian: bool) -> [u32; 2] {
    for &pair in bytes.as_chunks().0 {
        let pair = match big_endian {
            true => u64::from_be_bytes(pair).rotate_left(32),
            false => u64::from_le_bytes(pair),
        };
        first = first.wrapping_add(pair as u32).wrapping_add(second);
        second = second.wrapping_add((pair >> 32) as u32).wrapping_add(first);
    }
    [first, second]
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}
