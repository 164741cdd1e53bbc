//! Lines and rows that need no framing, which nearly all are.

use super::Reader;
use crate::codecs::decode::csv::Table;
use crate::codecs::decode::encoding::Encoding;
use crate::codecs::decode::framing::{LineEnds, nuls};
use crate::codecs::decode::id::{Id, Kind};
use crate::codecs::decode::input::Input;
use crate::codecs::decode::layout::{Layout, Rows};
use crate::codecs::decode::output::Output;

impl<I: Input> Reader<I> {
    /// The hot paths: delivers the good UTF-8 or binary rows that come next in the window, with no
    /// framing. Says whether there were any.
    #[inline]
    pub(super) fn read_plain(&mut self, layout: &Layout, output: &mut impl Output) -> bool {
        let encoding = layout.framing.encoding;
        let is_plain = match &layout.table {
            _ if !matches!(layout.rows, Rows::Lines) => false,
            None => layout.framing.line_ends != LineEnds::Any,
            Some(table) => table.is_plain() && self.position.next_line() > table.first_line,
        };
        let first = match &self.frame {
            _ if matches!(encoding, Encoding::Other(_)) => return false,
            Some(frame) if is_plain && !self.is_repeat => frame.start,
            _ => return false,
        };
        if self.valid_to <= first {
            let rest = self.window.from(first);
            let valid = match encoding {
                Encoding::Utf8 => nuls::plain_length(rest),
                _ => rest.len(),
            };
            self.valid_to = first + valid as u64;
        }
        let before = Id {
            kind: Kind::Record,
            line: self.position.next_line() - 1,
            breaks: 0,
            is_open: false,
            ..self.position
        };
        let last = match &layout.table {
            None => self.read_plain_lines(first, before, output),
            Some(table) => self.read_plain_rows(table, first, before, output),
        };
        if last.line > before.line {
            self.move_to(last);
        }
        last.line > before.line
    }

    /// Gives the last id. Apart from its caller, so that its values stay in registers.
    #[inline(never)]
    fn read_plain_lines(&mut self, first: u64, mut id: Id, output: &mut impl Output) -> Id {
        let strips_cr = self.layout.framing.line_ends == LineEnds::LfOrCrLf;
        let limit = self.layout.limit;
        let (span, window_checksum) = self.window.parts();
        let mut checksum = *window_checksum;
        let text =
            &span.bytes[(first - span.offset) as usize..(self.valid_to - span.offset) as usize];
        let mut start = 0;
        for line_end in memchr::memchr_iter(b'\n', text) {
            let line = match &text[start..line_end] {
                [line @ .., b'\r'] if strips_cr => line,
                line => line,
            };
            if line.len() > limit || !output.has_room() {
                break;
            }
            id.end = first + (start + line.len()) as u64;
            id.length = line.len() as u64;
            id.line += 1;
            id.checksum = checksum.at(span, id.end);
            output.record(&id, line);
            start = line_end + 1;
        }
        *window_checksum = checksum;
        id
    }

    /// The same for CSV, in which a lone CR ends a row too.
    #[inline(never)]
    fn read_plain_rows(
        &mut self,
        table: &Table,
        first: u64,
        mut id: Id,
        output: &mut impl Output,
    ) -> Id {
        let limit = self.layout.limit;
        let (span, checksum) = self.window.parts();
        let text =
            &span.bytes[(first - span.offset) as usize..(self.valid_to - span.offset) as usize];
        let mut rest = text;
        while let Some(length) = memchr::memchr2(b'\r', b'\n', rest)
            && length <= limit
            && output.has_room()
            && let Some(json) = table.plain_record(&rest[..length], limit, &mut self.json)
        {
            id.end = first + (text.len() - rest.len() + length) as u64;
            id.length = length as u64;
            id.line += 1;
            id.checksum = checksum.at(span, id.end);
            output.record(&id, json);
            rest = match &rest[length..] {
                [b'\r', b'\n', rest @ ..] => rest,
                line_end => &line_end[1..],
            };
        }
        id
    }
}
