//! Reads the text in a gzip input from any offset.
//!
//! A member's checksum comes at its end, so the whole input is checked before any of it is
//! delivered. That pass also leaves copies of the decoder's state to start from later, which the
//! stock gzip readers cannot do.

use std::cell::RefCell;
use std::collections::VecDeque;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};

use crate::codecs::decode::input::{Extent, Input, ReadError, ReadResult};
use crate::{Error, code};

pub const MAGIC: &[u8] = b"\x1f\x8b";

const DEFLATE: u64 = 8;

/// The flags of a member's header (RFC 1952).
const HAS_CHECKSUM: u64 = 2;
const HAS_EXTRA: u64 = 4;
const HAS_NAME: u64 = 8;
const HAS_COMMENT: u64 = 16;
const RESERVED: u64 = 0xe0;

/// No name or comment in a header comes near this.
const LONGEST_TEXT: usize = 64 << 10;

/// Each copy of the decoder takes 43 KiB. With more than this, every other one is dropped.
const MOST_MARKS: usize = 128;

/// Readers mostly go back only a little, so the latest few copies are kept as well.
const RECENT_MARKS: usize = 3;

/// The text in a gzip [`Input`], which can be read once it is verified.
pub struct Gzip<I> {
    stream: RefCell<Stream<I>>,
    name: String,
    /// Of the text.
    size: u64,
    marks: Vec<Cursor>,
    /// The text between two marks.
    spacing: u64,
    /// Absent once the last member is verified.
    check: Option<Check>,
}

/// The member that is being verified.
#[derive(Default)]
struct Check {
    checksum: crc32fast::Hasher,
    member_start: u64,
    text: Vec<u8>,
}

#[derive(Clone, Default)]
struct Cursor {
    /// The offsets in the input and in the text.
    taken: u64,
    given: u64,
    /// Absent between members.
    member: Option<Box<InflateState>>,
}

struct Stream<I> {
    packed: I,
    input: Vec<u8>,
    input_offset: u64,
    cursor: Cursor,
    recent: VecDeque<Cursor>,
}

impl<I: Input> Gzip<I> {
    /// Reads nothing yet, and has a size of 0 until it is verified.
    pub fn new(packed: I) -> Gzip<I> {
        Gzip {
            name: packed.name().to_owned(),
            stream: RefCell::new(Stream {
                packed,
                input: Vec::new(),
                input_offset: 0,
                cursor: Cursor::default(),
                recent: VecDeque::new(),
            }),
            size: 0,
            marks: vec![Cursor::default()],
            spacing: Stream::<I>::SPACING,
            check: Some(Check::default()),
        }
    }

    /// Verifies a little more, so that the work can be spread over turns. Call it until it gives
    /// `true`, which says that all is verified.
    pub fn verify_more(&mut self) -> ReadResult<bool> {
        let stream = self.stream.get_mut();
        let Some(check) = &mut self.check else {
            let has_ended = stream.skip_padding()?;
            self.size = if has_ended { stream.cursor.given } else { 0 };
            return Ok(has_ended);
        };
        check.text.resize(Stream::<I>::STEP as usize, 0);
        let (count, trailer) = stream.step(&mut check.text)?;
        check.checksum.update(&check.text[..count]);
        let given = stream.cursor.given;
        if let Some(trailer) = trailer {
            let found = u64::from(std::mem::take(&mut check.checksum).finalize());
            if trailer != (given - check.member_start) << 32 | found {
                return Err(stream.damaged("fails its checksum"));
            }
            check.member_start = given;
            if matches!(stream.input()?, [] | [0, ..]) {
                self.check = None;
                return self.verify_more();
            }
        }
        if given >= self.marks.len() as u64 * self.spacing {
            self.marks.push(stream.cursor.clone());
        }
        if self.marks.len() > MOST_MARKS {
            self.marks = self.marks.drain(..).step_by(2).collect();
            self.spacing *= 2;
        }
        Ok(false)
    }
}

impl<I: Input> Input for Gzip<I> {
    const HOW_TO_SKIP: &str = I::HOW_TO_SKIP;

    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn extent(&self) -> Extent {
        Extent::Whole
    }

    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> ReadResult<()> {
        if offset + buffer.len() as u64 > self.size {
            return Err(ReadError::Changed);
        }
        let stream = &mut *self.stream.borrow_mut();
        let here = Some(stream.cursor.given).filter(|&given| given <= offset);
        let nearer = (self.marks.iter().chain(&stream.recent))
            .filter(|mark| mark.given <= offset && Some(mark.given) > here)
            .max_by_key(|mark| mark.given);
        if let Some(mark) = nearer {
            stream.cursor = mark.clone();
        }
        let mut passed = vec![0; (offset - stream.cursor.given).min(Stream::<I>::STEP) as usize];
        while let distance @ 1.. = offset - stream.cursor.given {
            stream.step(&mut passed[..distance.min(Stream::<I>::STEP) as usize])?;
        }
        while !buffer.is_empty() {
            let (count, _) = stream.step(buffer)?;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    fn check_unchanged(&mut self, _: u64, _: Option<u64>) -> ReadResult<()> {
        self.stream.get_mut().packed.check_unchanged(0, None)
    }
}

impl<I: Input> Stream<I> {
    /// Read or unpacked at a time.
    const STEP: u64 = I::CHUNK / 2;

    /// The least text between two copies of the decoder.
    const SPACING: u64 = I::CHUNK * 4;

    /// Tapes and some tools pad the last block with zeros. Says whether the input has ended.
    fn skip_padding(&mut self) -> ReadResult<bool> {
        let padding = self.input()?;
        let count = padding.len() as u64;
        if padding.iter().any(|&byte| byte != 0) {
            return Err(self.damaged("has other bytes behind its end"));
        }
        self.cursor.taken += count;
        Ok(count == 0)
    }

    /// Unpacks some text. Gives its length, and the member's trailer if the member has ended.
    fn step(&mut self, text: &mut [u8]) -> ReadResult<(usize, Option<u64>)> {
        let given = self.cursor.given;
        let is_far = |mark: &Cursor| mark.given.abs_diff(given) >= Self::SPACING;
        if given >= Self::SPACING && self.recent.iter().all(is_far) {
            self.recent.truncate(RECENT_MARKS - 1);
            self.recent.push_front(self.cursor.clone());
        }
        let mut member = match self.cursor.member.take() {
            Some(member) => member,
            None => self.header()?,
        };
        let result = inflate(&mut member, self.input()?, text, MZFlush::None);
        self.cursor.taken += result.bytes_consumed as u64;
        self.cursor.given += result.bytes_written as u64;
        match result.status {
            Ok(MZStatus::StreamEnd) => Ok((result.bytes_written, Some(self.number(8)?))),
            Ok(_) => {
                self.cursor.member = Some(member);
                Ok((result.bytes_written, None))
            }
            Err(MZError::Buf) => Err(self.cut()),
            Err(_) => Err(self.damaged("is damaged")),
        }
    }

    fn header(&mut self) -> ReadResult<Box<InflateState>> {
        for expected in MAGIC.iter().map(|&byte| u64::from(byte)).chain([DEFLATE]) {
            if self.number(1)? != expected {
                return Err(self.damaged("has other bytes where a member should begin"));
            }
        }
        let flags = self.number(1)?;
        if flags & RESERVED != 0 {
            return Err(self.damaged("has a damaged header"));
        }
        // The time, and notes on the compressor and the operating system.
        self.number(6)?;
        if flags & HAS_EXTRA != 0 {
            self.cursor.taken += self.number(2)?;
        }
        for _ in 0..(flags & (HAS_NAME | HAS_COMMENT)).count_ones() {
            let end = self.cursor.taken + LONGEST_TEXT as u64;
            while self.number(1)? != 0 {
                if self.cursor.taken > end {
                    return Err(self.damaged("has a damaged header"));
                }
            }
        }
        if flags & HAS_CHECKSUM != 0 {
            self.number(2)?;
        }
        Ok(InflateState::new_boxed(DataFormat::Raw))
    }

    /// Little-endian, of this many bytes.
    fn number(&mut self, bytes: u32) -> ReadResult<u64> {
        (0..bytes).try_fold(0, |number, index| {
            let byte = self.input()?.first().copied().ok_or_else(|| self.cut())?;
            self.cursor.taken += 1;
            Ok(number | u64::from(byte) << (8 * index))
        })
    }

    /// The bytes at the cursor, which are none only at the end of the input.
    fn input(&mut self) -> ReadResult<&[u8]> {
        let at = self.cursor.taken;
        if !(self.input_offset..self.input_offset + self.input.len() as u64).contains(&at) {
            let mut input = std::mem::take(&mut self.input);
            let length = self.packed.size().saturating_sub(at).min(Self::STEP);
            input.resize(length as usize, 0);
            if length > 0 {
                self.packed.read_at(at, &mut input)?;
            }
            (self.input, self.input_offset) = (input, at);
        }
        Ok(&self.input[(at - self.input_offset) as usize..])
    }

    fn cut(&self) -> ReadError {
        ReadError::Unfinished(self.error("is cut short"))
    }

    fn damaged(&self, fault: &str) -> ReadError {
        ReadError::Failed(self.error(fault))
    }

    fn error(&self, fault: &str) -> Error {
        let name = self.packed.name();
        let offset = self.cursor.taken.min(self.packed.size());
        let message = format!(
            "{name:?} is compressed with gzip, and {fault} at byte {offset}, so it is not read; replace it with a whole copy, or move it away"
        );
        Error::fatal(code::UNSUPPORTED, message)
    }
}
