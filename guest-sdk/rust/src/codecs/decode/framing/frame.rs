//! Finds where a row ends, however many turns and slides of the window that takes.

use super::nuls;
use super::window::Window;
use crate::codecs::decode::csv::{Dialect, Padding};
use crate::codecs::decode::encoding::{Encoding, Unit};

const CR: u16 = b'\r' as u16;
const LF: u16 = b'\n' as u16;
const QUOTE: u16 = b'"' as u16;
const BACKSLASH: u16 = b'\\' as u16;

/// How the lines of one input are written.
#[derive(Clone, Copy)]
pub struct Framing {
    pub encoding: Encoding,
    pub line_ends: LineEnds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineEnds {
    /// LF.
    Lf,
    /// LF or CRLF. A lone CR, as a progress bar writes it, is part of its line.
    LfOrCrLf,
    /// LF, CRLF or CR.
    Any,
}

/// A row whose end is being looked for.
#[derive(Default)]
pub struct Frame {
    pub start: u64,
    /// Everything before this has been looked at.
    pub scanned: u64,
    /// When a row is read again because it grew, its old end. It cannot end sooner now.
    floor: u64,
    /// Absent if quotes and escapes mean nothing here.
    dialect: Option<Dialect>,
    /// `start` has moved over NULs.
    pub is_behind_hole: bool,
    in_quotes: bool,
    breaks: u64,
    pub first_break: Option<End>,
    /// The first line end inside the quotes that are open.
    pub quoted_break: Option<End>,
    /// The row's beginning, once it is too long to be held.
    pub beginning: Option<Vec<u8>>,
}

/// Where a row ends, or would if a quote in it turned out to be unclosed.
#[derive(Clone, Copy)]
pub struct End {
    pub offset: u64,
    pub breaks: u64,
    /// There is no line end here, only the end of the input.
    pub is_open: bool,
    pub checksum: u64,
}

pub enum Scan {
    Row(End),
    /// A quote in the row never closes, so the row ends with that quote's line.
    Unclosed(End),
    NeedMore,
}

/// What comes after a row's text.
pub enum Behind {
    /// A line end, and then a row that starts here.
    Row(u64),
    Text,
    NeedMore,
}

impl Frame {
    #[inline]
    pub fn new(start: u64, floor: u64, dialect: Option<Dialect>) -> Frame {
        Frame {
            start,
            scanned: start,
            floor,
            dialect,
            ..Frame::default()
        }
    }

    /// With `is_last`, nothing will ever follow what is in the window.
    #[inline]
    pub fn scan(&mut self, window: &mut Window, framing: Framing, is_last: bool) -> Scan {
        let unit = framing.encoding.unit();
        let size = unit.size();
        if self.scanned == self.start
            && unit.first(window.from(self.start)) == Some(0)
            && framing.encoding != Encoding::Binary
            && !self.pass_hole(window, unit, is_last)
        {
            return Scan::NeedMore;
        }
        let (quoting, escapes) =
            (self.dialect).map_or((false, false), |it| (it.quoting, it.escapes));
        let has_cr = framing.line_ends != LineEnds::Lf;
        let if_wanted = |is_wanted: bool, byte: u8| if is_wanted { byte } else { b'\n' };
        let wanted = [b'\n', if_wanted(has_cr, b'\r'), if_wanted(quoting, b'"')];
        while let Some((index, found)) = unit.find(wanted, window.from(self.scanned)) {
            let at = self.scanned + index as u64;
            let next = unit.first(window.from(at + size));
            let is_escaped = escapes && ends_in_escape(self.before(window, unit, at));
            let needs_next = match found {
                b'"' => self.in_quotes,
                b'\r' => self.in_quotes || is_escaped || framing.line_ends != LineEnds::Any,
                _ => false,
            };
            if needs_next && next.is_none() && !is_last {
                self.scanned = at;
                return Scan::NeedMore;
            }
            self.scanned = at + size;
            match (found, next) {
                (b'"', _) if is_escaped => {}
                (b'"', _) if !self.in_quotes => {
                    self.in_quotes = self.starts_field(window, unit, at)
                }
                (b'"', Some(QUOTE)) => self.scanned += size,
                (b'"', next) => {
                    self.in_quotes = false;
                    // A quote with text behind it does not close ours: it opens a later row's.
                    let ends_field =
                        next.is_none_or(|next| matches!(next, CR | LF) || self.is_separator(next));
                    if let Some(end) = self.quoted_break.take().filter(|_| !ends_field) {
                        return Scan::Unclosed(end);
                    }
                }
                (b'\r', Some(next)) if next != LF && framing.line_ends != LineEnds::Any => {}
                _ if self.in_quotes || is_escaped || at < self.floor => {
                    if self.in_quotes && at >= self.floor && self.quoted_break.is_none() {
                        self.quoted_break = Some(self.end_at(window, at));
                        self.first_break = self.first_break.or(self.quoted_break);
                    }
                    self.breaks += 1;
                    self.scanned += size * u64::from(found == b'\r' && next == Some(LF));
                }
                _ => return Scan::Row(self.end_at(window, at)),
            }
        }
        self.scanned += (window.end() - self.scanned) / size * size;
        match self.quoted_break {
            _ if !is_last || window.end() == self.start => Scan::NeedMore,
            Some(end) if self.in_quotes => Scan::Unclosed(end),
            _ => Scan::Row(End {
                is_open: true,
                ..self.end_at(window, self.scanned)
            }),
        }
    }

    /// Makes the line that starts at `start` part of the row.
    pub fn join(&mut self, start: u64) {
        (self.scanned, self.breaks) = (start, self.breaks + 1);
    }

    /// Moves the row's start over the NULs in view. Says whether the scan can go on.
    #[cold]
    fn pass_hole(&mut self, window: &Window, unit: Unit, is_last: bool) -> bool {
        let rest = window.from(self.start);
        if !self.is_behind_hole && unit == Unit::Byte {
            match nuls::is_framing(rest) {
                Some(true) => return true,
                None if !is_last => return false,
                _ => {}
            }
        }
        self.start += nuls::length(rest) as u64 / unit.size() * unit.size();
        (self.scanned, self.is_behind_hole) = (self.start, true);
        true
    }

    #[inline]
    fn end_at(&self, window: &mut Window, offset: u64) -> End {
        End {
            offset,
            breaks: self.breaks,
            is_open: false,
            checksum: window.checksum_at(offset),
        }
    }

    fn is_separator(&self, character: u16) -> bool {
        self.dialect
            .is_some_and(|dialect| character == u16::from(dialect.separator))
    }

    /// A quote elsewhere in a field, as in `5" disk`, is ordinary text.
    fn starts_field(&self, window: &Window, unit: Unit, at: u64) -> bool {
        let pads = |before: u16| {
            let dialect = self.dialect.filter(|it| it.padding != Padding::Nowhere);
            dialect.is_some_and(|it| u8::try_from(before).is_ok_and(|byte| it.is_padding(byte)))
        };
        let mut before = self.before(window, unit, at).skip_while(|&it| pads(it));
        before.next().is_none_or(|last| {
            self.is_separator(last)
                && !(self.dialect.is_some_and(|it| it.escapes) && ends_in_escape(before))
        })
    }

    /// The row's code units before `at`, last first, as far back as is always in view.
    fn before(&self, window: &Window, unit: Unit, at: u64) -> impl Iterator<Item = u16> {
        let bytes = window.before(self.start, at);
        (bytes.rchunks_exact(unit.size() as usize)).filter_map(move |bytes| unit.first(bytes))
    }
}

fn ends_in_escape(last_first: impl Iterator<Item = u16>) -> bool {
    last_first.take_while(|&it| it == BACKSLASH).count() % 2 == 1
}

impl Framing {
    /// Looks at what follows a row's text, which ends at `end`.
    #[inline]
    pub fn behind(self, window: &Window, end: u64) -> Behind {
        let unit = self.encoding.unit();
        let size = unit.size();
        match unit.first(window.from(end)) {
            None => Behind::NeedMore,
            Some(LF) => Behind::Row(end + size),
            Some(CR) if self.line_ends != LineEnds::Lf => match unit.first(window.from(end + size))
            {
                None => Behind::NeedMore,
                Some(LF) => Behind::Row(end + 2 * size),
                Some(_) if self.line_ends == LineEnds::Any => Behind::Row(end + size),
                Some(_) => Behind::Text,
            },
            Some(_) => Behind::Text,
        }
    }
}
