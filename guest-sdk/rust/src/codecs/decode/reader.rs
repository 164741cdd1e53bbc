//! Reads the rows of one input from a position on.

use std::rc::Rc;
use std::time::Instant;

use super::bad_row;
use super::csv::Table;
use super::encoding::Encoding;
use super::fault::Fault;
use super::framing::{Behind, End, Frame, LineEnds, Scan, Window, nuls};
use super::id::{Id, Kind};
use super::input::{Extent, Input, ReadError, ReadResult};
use super::layout::Layout;
use super::output::Output;

/// In a growing input, a row that is over its limit and still in quotes after this many bytes is
/// taken to have an unclosed one.
const LONGEST_WAIT: u64 = 1 << 20;

/// Reads the rows of an [`Input`] in place, with no more in memory than a chunk and one row.
pub struct Reader<I> {
    pub(super) input: I,
    window: Window,
    layout: Rc<Layout>,
    position: Id,
    last_record: Option<Id>,
    /// The next row, once the line end before it has been seen.
    frame: Option<Frame>,
    /// The next row is the last one over again.
    is_repeat: bool,
    /// The bytes from the next row up to here are valid UTF-8.
    valid_to: u64,
    /// The guard of the position, while a long row has pushed that out of view.
    guard: Option<u64>,
    text: Vec<u8>,
    json: Vec<u8>,
}

/// Why [`Reader::read`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It is out of room or time.
    Paused,
    /// It has read all that the input has now, but for a last row that may still grow.
    AtEnd,
}

impl<I: Input> Reader<I> {
    /// A reader of the rows after `position`. It fails with [`ReadError::Changed`] if the input is
    /// shorter than that, or does not have this [`guard`](Input::guard) there.
    pub fn new(input: I, layout: Rc<Layout>, position: Id, guard: Option<u64>) -> ReadResult<Self> {
        if position.end > input.size() {
            return Err(ReadError::Changed);
        }
        let mut window = Window::new::<I>(longest_row(&layout));
        window.move_to(&input, &position)?;
        if guard.is_some() && guard != window.guard(position.end) {
            return Err(ReadError::Changed);
        }
        Ok(Reader {
            input,
            window,
            layout,
            position,
            last_record: None,
            frame: None,
            is_repeat: false,
            valid_to: 0,
            guard,
            text: Vec::new(),
            json: Vec::new(),
        })
    }

    /// What it reads.
    pub fn input(&self) -> &I {
        &self.input
    }

    /// How it reads. A later reader of the same input can share this.
    pub fn layout(&self) -> &Rc<Layout> {
        &self.layout
    }

    /// The last row that was read, which may be no record.
    pub fn position(&self) -> Id {
        self.position
    }

    /// The last record that this reader has delivered or failed.
    pub fn last_record(&self) -> Option<Id> {
        self.last_record
    }

    /// The [`guard`](Input::guard) of the position, as it was read.
    pub fn guard(&self) -> Option<u64> {
        self.window.guard(self.position.end).or(self.guard)
    }

    /// The offset of the first byte that is yet to be delivered.
    pub fn read_to(&self) -> u64 {
        match &self.frame {
            Some(frame) => frame.start,
            None if self.is_at_end() && matches!(self.behind_position(), Behind::NeedMore) => {
                self.window.end()
            }
            None => self.position.end,
        }
    }

    /// Reads for as long as `output` has room, and at most a chunk beyond `deadline`.
    pub fn read(&mut self, output: &mut impl Output, deadline: Instant) -> ReadResult<Status> {
        let layout = &*self.layout.clone();
        while output.has_room() {
            if self.frame.is_none() {
                self.frame = self.next_frame(output)?;
                if self.read_plain(layout, output) {
                    continue;
                }
            }
            let is_at_end = self.is_at_end();
            let is_last = is_at_end && self.input.extent() == Extent::Whole;
            let scan = match &mut self.frame {
                Some(frame) => frame.scan(&mut self.window, layout.framing, is_last),
                None => Scan::NeedMore,
            };
            match scan {
                Scan::Row(end) => self.deliver(layout, end, is_last, output)?,
                Scan::Unclosed(end) => {
                    self.give_up(end, output)?;
                    if Instant::now() >= deadline {
                        break;
                    }
                }
                Scan::NeedMore if !is_at_end => {
                    self.slide()?;
                    if Instant::now() >= deadline && !self.is_at_end() {
                        break;
                    }
                }
                Scan::NeedMore => match self.hopeless_quote() {
                    Some(end) if self.input.extent() != Extent::Part => {
                        self.give_up(end, output)?;
                    }
                    _ => return Ok(Status::AtEnd),
                },
            }
        }
        Ok(Status::Paused)
    }

    fn is_at_end(&self) -> bool {
        self.window.end() == self.input.size()
    }

    #[inline]
    fn behind_position(&self) -> Behind {
        match self.position.kind {
            Kind::Boundary => Behind::Row(self.position.end.max(self.layout.start)),
            _ => self.layout.framing.behind(&self.window, self.position.end),
        }
    }

    /// Steps over the line end behind the position.
    fn next_frame(&mut self, output: &mut impl Output) -> ReadResult<Option<Frame>> {
        let position = self.position;
        let (start, line) = match self.behind_position() {
            Behind::Row(start) if start <= self.window.end() => (start, position.next_line()),
            Behind::Row(_) | Behind::NeedMore => return Ok(None),
            Behind::Text => {
                if position.kind == Kind::Record {
                    output.warn(&format!(
                        "{position} had no line end when it was read and has grown since, so it is read again, whole"
                    ));
                }
                (self.is_repeat, self.guard) = (true, self.guard());
                self.window.show(&self.input, position.row_start())?;
                (position.row_start(), position.line)
            }
        };
        let table = (self.layout.table.as_ref()).filter(|table| line >= table.first_line);
        let dialect = table.map(|table| table.dialect);
        Ok(Some(Frame::new(start, position.end, dialect)))
    }

    /// The hot paths: delivers the good UTF-8 or binary rows that come next in the window, with no
    /// framing. Says whether there were any.
    #[inline]
    fn read_plain(&mut self, layout: &Layout, output: &mut impl Output) -> bool {
        let encoding = layout.framing.encoding;
        let is_plain = match &layout.table {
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

    fn slide(&mut self) -> ReadResult<()> {
        let Some(frame) = &mut self.frame else {
            return self.window.slide(&mut self.input, self.position.end);
        };
        let is_too_long =
            frame.beginning.is_none() && frame.scanned - frame.start > longest_row(&self.layout);
        if frame.is_behind_hole || is_too_long {
            self.guard = self.window.guard(self.position.end).or(self.guard);
        }
        if is_too_long {
            let row = self.window.from(frame.start);
            let length = bad_row::beginning_length(self.layout.limit);
            frame.beginning = Some(row[..row.len().min(length)].to_vec());
        }
        let keep = match frame.beginning {
            Some(_) => frame.scanned,
            None => frame.start,
        };
        self.window.slide(&mut self.input, keep)
    }

    #[inline]
    fn deliver(
        &mut self,
        layout: &Layout,
        end: End,
        is_last: bool,
        output: &mut impl Output,
    ) -> ReadResult<()> {
        let mut id = self.id(end);
        let (encoding, limit) = (layout.framing.encoding, layout.limit);
        let outcome = match &layout.table {
            Some(table) if id.line < table.first_line || id.line == table.header_line => {
                if table.is_titled && id.line == table.header_line {
                    output.warn(&format!(
                        "{id} is taken for the header, and the text above it for a title; set `header_line` to confirm or correct that"
                    ));
                }
                Ok(None)
            }
            _ if id.length > longest_row(layout) => Err(Fault::TooLarge),
            // Half a UTF-16 code unit ends the input.
            _ if is_last && self.window.end() - id.end == 1 && encoding.unit().size() == 2 => {
                Err(Fault::NotText)
            }
            table => {
                let raw = self.window.bytes(id.row_start(), id.end);
                (encoding.decode(raw, limit, &mut self.text)).and_then(|text| match table {
                    None => Ok(Some(text)),
                    Some(table) => table.record(text, limit, &mut self.json),
                })
            }
        };
        match outcome {
            Ok(Some(value)) => output.record(&id, value),
            Ok(None) => id.kind = Kind::Skipped,
            Err(fault) => {
                if let Some(error) = fault.stop(&id, self.input.name(), layout) {
                    return Err(error.into());
                }
                // A stray quote in a later row may have closed an unclosed one by chance.
                let first_break = self.frame.as_ref().and_then(|frame| frame.first_break);
                if let (Fault::Width(_) | Fault::Quote(_), Some(end)) = (&fault, first_break)
                    && self.row_behind(end.offset).is_some()
                {
                    return self.give_up(end, output);
                }
                self.fail(&id, fault, output);
            }
        }
        self.move_to(id);
        Ok(())
    }

    /// Fails the row up to the end of the line with its unclosed quote, and goes on behind that.
    fn give_up(&mut self, end: End, output: &mut impl Output) -> ReadResult<()> {
        let mut id = self.id(end);
        match &self.layout.table {
            Some(table) if id.line == table.header_line => id.kind = Kind::Skipped,
            _ => self.fail(&id, Fault::Unclosed, output),
        }
        self.move_to(id);
        self.window.move_to(&self.input, &id)?;
        self.valid_to = self.valid_to.min(self.window.end());
        Ok(())
    }

    /// A quote that is open at the end of a growing input may be of a half-written row. But waiting
    /// for one that will never close would hold back every later row.
    fn hopeless_quote(&self) -> Option<End> {
        let frame = self.frame.as_ref()?;
        frame.quoted_break.filter(|end| match frame.beginning {
            Some(_) => self.window.end() - frame.start > LONGEST_WAIT,
            None => (self.row_behind(end.offset)).is_some_and(|end| self.row_behind(end).is_some()),
        })
    }

    /// Where the line after `end` ends, if it is there in full and would be a good row on its own.
    fn row_behind(&self, end: u64) -> Option<u64> {
        let (framing, table) = (self.layout.framing, self.layout.table.as_ref()?);
        if self.frame.as_ref()?.beginning.is_some() {
            return None;
        }
        let Behind::Row(start) = framing.behind(&self.window, end) else {
            return None;
        };
        let (rest, mut scratch) = (self.window.from(start), Vec::new());
        let (length, _) = framing.encoding.unit().find(*b"\r\n\n", rest)?;
        let line = (framing.encoding).decode(&rest[..length], self.layout.limit, &mut scratch);
        table.fits(line.ok()?).then_some(start + length as u64)
    }

    fn fail(&self, id: &Id, fault: Fault, output: &mut impl Output) {
        let raw = match self.frame.as_ref().and_then(|it| it.beginning.as_ref()) {
            Some(beginning) => &beginning[..id.length.min(beginning.len() as u64) as usize],
            None => self.window.bytes(id.row_start(), id.end),
        };
        let (error, value) = fault.report(id, raw, &self.layout);
        output.failure(id, error, &value);
    }

    #[inline]
    fn id(&self, end: End) -> Id {
        Id {
            generation: self.position.generation,
            end: end.offset,
            kind: Kind::Record,
            length: end.offset - self.frame.as_ref().map_or(end.offset, |frame| frame.start),
            line: match self.is_repeat {
                true => self.position.line,
                false => self.position.next_line(),
            },
            breaks: end.breaks,
            is_open: end.is_open,
            checksum: end.checksum,
        }
    }

    #[inline]
    fn move_to(&mut self, id: Id) {
        (self.position, self.frame, self.is_repeat, self.guard) = (id, None, false, None);
        if id.kind == Kind::Record {
            self.last_record = Some(id);
        }
    }
}

/// No row that takes more bytes in the input can be within the limit as UTF-8. Up to its excerpt's
/// size a row is held in any case.
#[inline]
fn longest_row(layout: &Layout) -> u64 {
    let longest = match layout.framing.encoding {
        Encoding::Other(_) => 2 * layout.limit,
        _ => layout.limit,
    };
    longest.max(bad_row::beginning_length(layout.limit)) as u64
}
