//! Decides whether a file is whole, so that its last row needs no line end.

use std::time::Duration;

use crate::disk::{self, Stat};
use crate::open_file::OpenFile;
use crate::registry::{Content, Place};
use crate::settings::Config;

/// A writer that opens the file for each write is taken to be done after this long.
pub const PAUSE: Duration = Duration::from_secs(2);

/// The same for a file that has been deleted, or whose successor is in use.
const ROTATED_PAUSE: Duration = Duration::from_secs(1);

/// A followed file may be a log, in which half a line can wait for a buffer to fill. One that was
/// written in one go is more likely an upload.
pub const UPLOAD_PAUSE: Duration = Duration::from_secs(10);
const LOG_PAUSE: Duration = Duration::from_secs(5 * 60);

pub enum LastLine {
    Whole,
    /// It is whole if it stays as it is for this much longer.
    Fresh(Duration),
    /// Some process has it open for writing.
    Written,
}

/// `is_superseded` says that a later content of its topic is not empty.
pub fn judge(content: &Content, file: &OpenFile, is_superseded: bool, config: &Config) -> LastLine {
    let Some(sample) = content.sample.as_ref().filter(|it| !it.is_archive) else {
        return LastLine::Whole;
    };
    let is_passed_over = content.skip_to.is_some() && !config.follow;
    let (clock, quiet) = (content.clock, content.clock.quiet());
    let is_settled = config.settle.is_some_and(|settle| quiet >= settle);
    if is_passed_over || (is_settled && content.place == Place::Named) {
        return LastLine::Whole;
    }
    let after = |pause: Duration| pause.saturating_sub(quiet);
    // The next line may yet belong to the last entry. A logger keeps its file open between entries.
    if let Some(timeout) = config.decode.entry_timeout().filter(|_| sample.is_ended) {
        return match after(timeout) {
            Duration::ZERO => LastLine::Whole,
            wait => LastLine::Fresh(wait),
        };
    }
    let is_upload = is_upload(&file.stat);
    let has_passed_on = is_superseded || content.place == Place::Detached;
    let wait = match config.follow {
        false if sample.is_ended => Duration::ZERO,
        false => after(patience(config)),
        _ if has_passed_on => after(config.settle.unwrap_or_default().max(ROTATED_PAUSE)),
        _ if is_upload && sample.is_one_line => after(PAUSE),
        _ if is_upload => after(LOG_PAUSE).min(UPLOAD_PAUSE.saturating_sub(clock.watched())),
        _ => after(LOG_PAUSE),
    };
    // Only in CSV and JSON can a record go on behind a line end.
    let spans_lines = config.decode.is_csv(&content.name) || content.position.depth.is_some();
    let may_be_half = !sample.is_ended || (spans_lines && quiet < LOG_PAUSE);
    if !wait.is_zero() && (sample.is_ended || quiet < PAUSE) {
        LastLine::Fresh(wait)
    } else if may_be_half && disk::has_writer(&file.file) {
        LastLine::Written
    } else if wait.is_zero() || content.was_written {
        LastLine::Whole
    } else {
        LastLine::Fresh(wait)
    }
}

/// Whether a file was written in one go.
pub fn is_upload(stat: &Stat) -> bool {
    stat.created != 0 && Duration::from_nanos(stat.modified.saturating_sub(stat.created)) < PAUSE
}

/// How long a file that seems cut off must be quiet before it is taken as it is.
pub fn patience(config: &Config) -> Duration {
    match config.follow {
        true => UPLOAD_PAUSE,
        // These tests read thousands of files that they have just written.
        false if cfg!(test) => Duration::ZERO,
        false => PAUSE,
    }
}
