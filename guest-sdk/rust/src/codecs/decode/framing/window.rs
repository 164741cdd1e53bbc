//! The part of an input that is in memory, which slides forward as rows are read.

use crate::codecs::decode::checksum::{self, Checksum, Span, WORD, align};
use crate::codecs::decode::encoding::grow;
use crate::codecs::decode::id::Id;
use crate::codecs::decode::input::{Input, ReadResult};

/// A smaller read costs more than it saves.
const LEAST_READ: u64 = 16 << 10;

#[derive(Default)]
pub struct Window {
    buffer: Vec<u8>,
    /// The offsets in the input of the buffer's first byte, and of the byte after its last.
    base: u64,
    end: u64,
    /// Beyond this the buffer grows only as needed.
    capacity: usize,
    lookback: u64,
    checksum: Checksum,
}

impl Window {
    pub fn new<I: Input>(longest_row: u64) -> Window {
        Window {
            capacity: (longest_row + 2 * (I::CHUNK + I::LOOKBACK)) as usize,
            lookback: I::LOOKBACK,
            ..Window::default()
        }
    }

    /// Takes the window and its checksum to `position`.
    pub fn move_to(&mut self, input: &impl Input, position: &Id) -> ReadResult<()> {
        self.show(input, position.end)?;
        self.checksum = Checksum::resume(position.checksum, position.end, self.span());
        Ok(())
    }

    /// Brings the bytes just before `offset` into view, and leaves the checksum where it is.
    pub fn show(&mut self, input: &impl Input, offset: u64) -> ReadResult<()> {
        let base = self.guard_start(offset);
        if !self.shows(offset) {
            let length = (offset - base) as usize;
            grow(&mut self.buffer, length);
            input.read_at(base, &mut self.buffer[..length])?;
            (self.base, self.end) = (base, offset);
        }
        Ok(())
    }

    /// Whether the bytes just before `offset` are in view.
    pub fn shows(&self, offset: u64) -> bool {
        self.base <= self.guard_start(offset) && offset <= self.end
    }

    /// Reads on by about `room` bytes or a chunk, dropping what lies well before `keep`.
    pub fn slide<I: Input>(&mut self, input: &mut I, keep: u64, room: usize) -> ReadResult<()> {
        // A line end may lie between the last position and `keep`.
        let base = self.guard_start(keep.saturating_sub(WORD)).max(self.base);
        let guard = self.guard(self.end);
        if base > self.base {
            let (span, checksum) = self.parts();
            checksum.advance(span, base);
            let kept = self.index(base)..self.index(self.end);
            self.buffer.copy_within(kept, 0);
            self.base = base;
        }
        let step = (room as u64).max(LEAST_READ).min(I::CHUNK);
        let end = input.size().min(self.end + step);
        let added = self.index(self.end)..self.index(end);
        if added.end > self.buffer.len() {
            let doubled = self.capacity.min(2 * self.buffer.len());
            grow(&mut self.buffer, added.end.max(doubled));
        }
        input.read_at(self.end, &mut self.buffer[added])?;
        input.check_unchanged(self.end, guard)?;
        self.end = end;
        Ok(())
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn from(&self, offset: u64) -> &[u8] {
        self.bytes(offset, self.end)
    }

    #[inline]
    pub fn bytes(&self, start: u64, end: u64) -> &[u8] {
        &self.buffer[self.index(start)..self.index(end)]
    }

    /// As much from `start` up to `end` as is always in view.
    #[inline]
    pub fn before(&self, start: u64, end: u64) -> &[u8] {
        let start = start.max(end.saturating_sub(self.lookback));
        self.bytes(start.max(self.base), end)
    }

    #[inline]
    pub fn checksum_at(&mut self, end: u64) -> u64 {
        let (span, checksum) = self.parts();
        checksum.at(span, end)
    }

    #[inline]
    pub fn parts(&mut self) -> (Span<'_>, &mut Checksum) {
        let (offset, bytes) = (self.base, &self.buffer[..self.index(self.end)]);
        (Span { offset, bytes }, &mut self.checksum)
    }

    /// The same as [`Input::guard`], if those bytes are in view.
    pub fn guard(&self, end: u64) -> Option<u64> {
        (self.shows(end)).then(|| checksum::between(self.span(), self.guard_start(end), end))
    }

    /// The first byte that is in view at `end`.
    pub fn guard_start(&self, end: u64) -> u64 {
        align(end.saturating_sub(self.lookback))
    }

    fn span(&self) -> Span<'_> {
        let (offset, bytes) = (self.base, self.from(self.base));
        Span { offset, bytes }
    }

    #[inline]
    fn index(&self, offset: u64) -> usize {
        (offset - self.base) as usize
    }
}
