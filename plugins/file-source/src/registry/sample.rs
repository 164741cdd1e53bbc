//! A few of a file's lines, by which an edit is told from a replacement once the old bytes are gone.

use std::collections::HashSet;

use penstock_sdk::codecs::decode::{Id, Input, Kind, ReadResult};
use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::open_file::OpenFile;

/// Lines are picked from this much at each end of the file, which is more than a banner takes.
const EDGE: u64 = 8 << 10;

/// Lines from each end.
const PICKS: usize = 8;

/// A line is known by this much of its start, so that the longest lines can be picked too.
const LINE_START: usize = 4 << 10;

/// How far an edit may have shifted the lines that were picked.
const DRIFT: u64 = 64 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// Of the text, which for an archive is not the file's size.
    pub length: u64,
    pub is_archive: bool,
    /// The text ends with a line end.
    pub is_ended: bool,
    /// There is no line end in it at all.
    pub is_one_line: bool,
    /// The [`rank`] of the position behind the last row.
    last: u64,
    lines: Vec<u32>,
}

impl Sample {
    /// With `has_header` the first line is left out, since other files of its kind have it too.
    pub fn take(opened: &OpenFile, has_header: bool) -> ReadResult<Sample> {
        let length = opened.stat.size;
        // An archive has just been checked to its end, so that is the nearer part.
        let tail_start = length.saturating_sub(EDGE);
        let tail = opened.read(tail_start, length)?;
        let mut lines = Vec::new();
        let mut pick = |bytes: &[u8], start: u64| {
            let found = hashes(bytes, start > 0 || has_header, start + EDGE < length);
            let step = found.len().div_ceil(PICKS).max(1);
            lines.extend(found.into_iter().step_by(step));
        };
        pick(&tail, tail_start);
        if tail_start > 0 {
            pick(&opened.read(0, EDGE)?, 0);
        }
        lines.sort_unstable();
        lines.dedup();
        let line_end = match tail[..] {
            [.., b'\r', b'\n'] => 2,
            [.., b'\r' | b'\n'] => 1,
            _ => 0,
        };
        Ok(Sample {
            length,
            is_archive: opened.is_archive(),
            is_ended: line_end > 0 || matches!(tail[..], [] | [.., b'\r' | b'\n', 0]),
            is_one_line: memchr::memchr2(b'\r', b'\n', &tail).is_none() && lines.len() <= 1,
            last: u64::from(length > 0) * ((length - line_end) * 2 + 1),
            lines,
        })
    }

    /// Whether no row lies behind this position.
    pub fn ends_at(&self, position: &Id) -> bool {
        rank(position) >= self.last
    }

    /// Reading has found no row behind this position.
    pub fn end_at(&mut self, position: &Id) {
        self.last = rank(position);
    }

    /// Whether this file has at least half of the lines.
    pub async fn resembles(&self, opened: &OpenFile, deadline: &Deadline) -> ReadResult<bool> {
        let size = opened.stat.size;
        let mut found = HashSet::new();
        for middle in [0, self.length.min(size), size] {
            let (start, end) = (middle.saturating_sub(DRIFT), size.min(middle + DRIFT));
            opened.reach(start, deadline).await?;
            found.extend(hashes(&opened.read(start, end)?, start > 0, end < size));
        }
        let kept = self.lines.iter().filter(|it| found.contains(it)).count();
        Ok(kept > 0 && 2 * kept >= self.lines.len())
    }
}

/// Orders positions within a file. A blank row ends where it starts, but comes after that. An
/// element of an array is never last for being at the end of the file, which is then cut short.
fn rank(position: &Id) -> u64 {
    position.end * 2 + u64::from(position.kind != Kind::Boundary && !position.is_in_array())
}

/// Of the lines that are not blank. The last of them may be cut off.
fn hashes(bytes: &[u8], skips_first: bool, is_cut: bool) -> Vec<u32> {
    let ends = memchr::memchr2_iter(b'\r', b'\n', bytes).chain([bytes.len()]);
    let mut start = 0;
    ends.filter_map(|end| {
        let (line, is_first) = (&bytes[start..end], start == 0);
        start = end + 1;
        let line = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        let is_short = is_cut && end == bytes.len() && line.len() < LINE_START;
        let is_blank = line.iter().all(|&byte| byte <= b' ');
        (!(is_short || is_blank || (is_first && skips_first)))
            .then(|| crc32fast::hash(&line[..line.len().min(LINE_START)]))
    })
    .collect()
}
