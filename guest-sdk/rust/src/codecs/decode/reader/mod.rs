//! Reads the rows of one input from a position on.

mod json;
mod plain;

use std::rc::Rc;
use std::time::Instant;

use super::bad_row;
use super::encoding::Encoding;
use super::fault::Fault;
use super::framing::{Behind, End, Frame, Scan, Window, with_line_feeds};
use super::id::{Id, Kind};
use super::input::{Extent, Input, ReadError, ReadResult};
use super::json::Elements;
use super::layout::{Layout, Rows};
use super::output::Output;
use super::rejected;
use crate::{Error, code};

/// In a growing input, a row that is over its limit and still in quotes after this many bytes is
/// taken to have an unclosed one.
const LONGEST_WAIT: u64 = 1 << 20;

/// Reads the rows of an [`Input`] in place, with no more in memory than a chunk and one row.
pub struct Reader<I> {
    pub(super) input: I,
    window: Window,
    /// The window is at the position. In a packed input it can take many turns to get there.
    is_placed: bool,
    layout: Rc<Layout>,
    /// For JSON, which has no frames.
    elements: Option<Box<Elements>>,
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
    /// A reader of the rows after `position`. It or its reading fails with [`ReadError::Changed`] if the
    /// input is shorter than that, or does not have this [`guard`](Input::guard) there.
    pub fn new(input: I, layout: Rc<Layout>, position: Id, guard: Option<u64>) -> ReadResult<Self> {
        if position.end > input.size() {
            return Err(ReadError::Changed);
        }
        let elements = match &layout.rows {
            Rows::Json(pointer) => Some(Box::new(Elements::new(
                &position,
                layout.start,
                pointer.clone(),
                layout.framing.encoding,
                (layout.limit, longest_row(&layout)),
            ))),
            _ => None,
        };
        let mut reader = Reader {
            input,
            window: Window::new::<I>(longest_row(&layout)),
            is_placed: false,
            layout,
            elements,
            position,
            last_record: None,
            frame: None,
            is_repeat: false,
            valid_to: 0,
            guard,
            text: Vec::new(),
            json: Vec::new(),
        };
        reader.place(Instant::now())?;
        Ok(reader)
    }

    /// Takes the window to the position, and says whether that was done in time.
    fn place(&mut self, deadline: Instant) -> ReadResult<bool> {
        let end = self.position.end;
        while !self.window.shows(end) && !self.input.approach(self.window.guard_start(end))? {
            if Instant::now() >= deadline {
                return Ok(false);
            }
        }
        self.window.move_to(&self.input, &self.position)?;
        self.valid_to = self.valid_to.min(self.window.end());
        if self.guard.is_some() && self.guard != self.window.guard(end) {
            return Err(ReadError::Changed);
        }
        self.is_placed = true;
        Ok(true)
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
        let size = self.input.size();
        match (&self.frame, &self.elements) {
            _ if !self.is_placed => self.position.end,
            (_, Some(elements)) if elements.is_outside() => elements.held().min(size),
            // At least a bracket is to come.
            (_, Some(_)) => self.position.end.min(size.saturating_sub(1)),
            (Some(frame), _) => frame.start,
            _ if self.is_at_end() && matches!(self.behind_position(), Behind::NeedMore) => {
                self.window.end()
            }
            _ => self.position.end,
        }
    }

    /// Reads for as long as `output` has room, and at most a chunk beyond `deadline`.
    pub fn read(&mut self, output: &mut impl Output, deadline: Instant) -> ReadResult<Status> {
        let layout = &*self.layout.clone();
        while output.has_room() && (self.is_placed || self.place(deadline)?) {
            if self.elements.is_some() {
                return self.read_json(output, deadline);
            }
            if self.frame.is_none() {
                self.frame = self.next_frame(output)?;
                if self.read_plain(layout, output) {
                    continue;
                }
            }
            let is_at_end = self.is_at_end();
            let is_last = is_at_end && self.input.extent() == Extent::Whole;
            let Some(scan) = self.scan(layout, is_last) else {
                continue;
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
                    self.slide(output.room())?;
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

    /// Gives `None` if the row goes on with another line.
    #[inline]
    fn scan(&mut self, layout: &Layout, is_last: bool) -> Option<Scan> {
        let Some(frame) = &mut self.frame else {
            return Some(Scan::NeedMore);
        };
        match (
            frame.scan(&mut self.window, layout.framing, is_last),
            &layout.rows,
        ) {
            (Scan::Row(end), Rows::Entries(multiline)) if !end.is_open => {
                match multiline.ends(frame, end, &self.window, layout.framing, is_last) {
                    Some(ends) => ends.then_some(Scan::Row(end)),
                    None => Some(Scan::NeedMore),
                }
            }
            (scan, _) => Some(scan),
        }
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

    fn slide(&mut self, room: usize) -> ReadResult<()> {
        let Some(frame) = &mut self.frame else {
            return self.window.slide(&mut self.input, self.position.end, room);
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
        self.window.slide(&mut self.input, keep, room)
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
                    None if matches!(layout.rows, Rows::Entries(_)) => {
                        Ok(Some(with_line_feeds(text, &mut self.json)))
                    }
                    None => Ok(Some(text)),
                    Some(table) => table.record(text, limit, &mut self.json),
                })
            }
        };
        match outcome {
            Ok(Some(line))
                if matches!(layout.rows, Rows::Converted)
                    && let Some((value, why)) = rejected::parse(line) =>
            {
                let error = Error::bad_record(code::MALFORMED_RECORD, format!("{id}: {why}"));
                output.failure(&id, error, &value);
            }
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
        self.is_placed = false;
        self.place(Instant::now()).map(drop)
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
            depth: None,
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
