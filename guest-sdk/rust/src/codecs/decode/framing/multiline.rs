//! Joins the lines of one log entry, such as a message and its stack trace.

use regex_lite::Regex;

use super::frame::{Behind, End, Frame, Framing};
use super::window::Window;
use crate::codecs::decode::encoding::Encoding;

/// A line is judged by this much of its start, so that none has to be held to tell.
const LINE_START: usize = 4 << 10;

/// What the first line of an entry matches.
#[derive(Clone)]
pub struct Multiline(pub Regex);

impl Multiline {
    /// Whether the entry in `frame` ends with the line that ends at `end`. If not, the frame goes on
    /// with the next line. Gives `None` if more of that is needed, and `end` is then found again.
    pub fn ends(
        &self,
        frame: &mut Frame,
        end: End,
        window: &Window,
        framing: Framing,
        is_last: bool,
    ) -> Option<bool> {
        frame.scanned = end.offset;
        let Behind::Row(start) = framing.behind(window, end.offset) else {
            return is_last.then_some(true);
        };
        let rest = window.from(start);
        let rest = &rest[..rest.len().min(LINE_START)];
        let line = match framing.encoding.unit().find(*b"\r\n\n", rest) {
            Some((length, _)) => &rest[..length],
            None if rest.is_empty() => return is_last.then_some(true),
            None if is_last || rest.len() == LINE_START => rest,
            None => return None,
        };
        // What lies behind a hole was written after a truncation or a crash.
        let is_start = |line: &str| line.starts_with('\0') || self.0.is_match(line);
        let is_start = match framing.encoding {
            Encoding::Other(_) => is_start(&framing.encoding.decode_lossily(line)),
            _ => is_start(&String::from_utf8_lossy(line)),
        };
        if !is_start {
            frame.join(start);
        }
        Some(is_start)
    }
}

/// An entry's text with LF between its lines, whatever the file has.
pub fn with_line_feeds<'a>(entry: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr::memmem::find(entry, b"\r\n").is_none() {
        return entry;
    }
    scratch.clear();
    for line in entry.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\r\n") {
            Some(text) => scratch.extend(text.iter().chain(b"\n")),
            None => scratch.extend(line),
        }
    }
    scratch
}
