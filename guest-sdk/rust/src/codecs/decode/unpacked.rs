//! Reads the text in a compressed input, a workbook, a Parquet or an Avro file from any offset.
//!
//! Checksums and footers come last, so the whole input is unpacked once, to verify it, before any
//! of it is delivered. A codec only goes forwards: the latest text is kept to go back to, and to
//! go back further it begins again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use super::codec::{Codec, Expansion, Flaw, Packed};
use super::compression::Compression;
#[cfg(feature = "containers")]
use super::containers::Container;
use super::input::{Extent, Input, Origin, ReadError, ReadResult};
use super::settings::Options;
use crate::{Error, code};

/// How much of the latest text is kept, in chunks: what a full queue holds. An input with no more
/// is unpacked only once.
const RECENT_CHUNKS: u64 = 16;

/// The text in a packed [`Input`], which can be read once it is verified.
///
/// The text of a Parquet or Avro file has a line of JSON for each row, and that of a workbook a line
/// of CSV. Ids are places in that text.
pub struct Unpacked<I> {
    name: String,
    stream: RefCell<Stream<I>>,
    origin: Origin,
    /// Of the text. Absent until that is verified.
    size: Option<u64>,
    /// The end of the text, which is asked for when the stream is elsewhere.
    tail: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Packing {
    Compressed(Compression),
    #[cfg(feature = "containers")]
    Container(Container),
}

struct Stream<I> {
    source: Rc<Source<I>>,
    packing: Packing,
    options: Options,
    /// Absent before the start and after the end.
    codec: Option<Box<dyn Codec>>,
    /// The latest text, in pieces, and the offsets between which it lies.
    recent: VecDeque<Vec<u8>>,
    start: u64,
    end: u64,
    spare: Vec<u8>,
}

/// The packed input, as it is shared with the codec.
struct Source<I> {
    input: RefCell<I>,
    /// How many bytes the codec has read.
    taken: Cell<u64>,
    /// A failure to read, which a library would pass off as damage.
    failure: Cell<Option<ReadError>>,
}

impl<I: Input + 'static> Unpacked<I> {
    /// Gives `None` for an input that is to be read as it is. Otherwise the size is 0 until it is
    /// verified.
    pub fn new(packed: I, options: &Options) -> ReadResult<Option<Unpacked<I>>> {
        let name = packed.name().to_owned();
        let start = packed.read(0, packed.size().min(Compression::SIGNATURE_BYTES))?;
        let packing = options.compression(&name, &start).map(Packing::Compressed);
        #[cfg(feature = "containers")]
        let packing = packing.or(Container::detect(&name, &start, options).map(Packing::Container));
        Ok(packing.map(|packing| Unpacked {
            name,
            stream: RefCell::new(Stream {
                source: Rc::new(Source {
                    input: RefCell::new(packed),
                    taken: Cell::new(0),
                    failure: Cell::new(None),
                }),
                packing,
                options: options.clone(),
                codec: None,
                recent: VecDeque::new(),
                start: 0,
                end: 0,
                spare: Vec::new(),
            }),
            origin: Origin::Text,
            size: None,
            tail: Vec::new(),
        }))
    }

    /// Verifies a little more, so that the work can be spread over turns. Call it until it gives
    /// `true`, which says that all is verified.
    pub fn verify_more(&mut self) -> ReadResult<bool> {
        let stream = self.stream.get_mut();
        if self.size.is_some() || stream.step()? {
            return Ok(self.size.is_some());
        }
        if let Some(codec) = stream.codec.take() {
            self.origin = codec.origin();
            if let Some(warning) = codec.warning() {
                eprintln!("warning: {:?}: {warning}", self.name);
            }
        }
        self.tail = vec![0; (stream.end - stream.start).min(I::CHUNK / 2) as usize];
        stream.read(stream.end - self.tail.len() as u64, &mut self.tail)?;
        self.size = Some(stream.end);
        Ok(true)
    }

    fn tail_start(&self) -> u64 {
        self.size() - self.tail.len() as u64
    }
}

impl<I: Input + 'static> Input for Unpacked<I> {
    const HOW_TO_SKIP: &str = I::HOW_TO_SKIP;

    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.size.unwrap_or(0)
    }

    fn extent(&self) -> Extent {
        Extent::Whole
    }

    fn origin(&self) -> Origin {
        self.origin.clone()
    }

    fn approach(&self, offset: u64) -> ReadResult<bool> {
        Ok(offset >= self.tail_start() || self.stream.borrow_mut().approach(offset)?)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> ReadResult<()> {
        if offset + buffer.len() as u64 > self.size() {
            return Err(ReadError::Changed);
        }
        let Some(index) = offset.checked_sub(self.tail_start()) else {
            return self.stream.borrow_mut().read(offset, buffer);
        };
        buffer.copy_from_slice(&self.tail[index as usize..][..buffer.len()]);
        Ok(())
    }

    fn check_unchanged(&mut self, _: u64, _: Option<u64>) -> ReadResult<()> {
        let source = &self.stream.get_mut().source;
        source.input.borrow_mut().check_unchanged(0, None)
    }
}

impl<I: Input + 'static> Stream<I> {
    fn read(&mut self, mut offset: u64, mut buffer: &mut [u8]) -> ReadResult<()> {
        while !buffer.is_empty() {
            while !self.approach(offset)? {}
            let mut index = (offset - self.start) as usize;
            for piece in &self.recent {
                let text = piece.get(index..).unwrap_or_default();
                let count = text.len().min(buffer.len());
                buffer[..count].copy_from_slice(&text[..count]);
                (buffer, offset) = (&mut buffer[count..], offset + count as u64);
                index = index.saturating_sub(piece.len());
            }
        }
        Ok(())
    }

    /// Takes a step towards the byte at `offset`, unless that is at hand.
    fn approach(&mut self, offset: u64) -> ReadResult<bool> {
        if (self.start..self.end).contains(&offset) {
            return Ok(true);
        }
        if offset < self.start {
            self.codec = None;
        }
        if !self.step()? {
            self.codec = None;
            if offset >= self.end {
                return Err(ReadError::Changed);
            }
        }
        Ok(false)
    }

    /// Unpacks a piece, and says whether more may follow.
    fn step(&mut self) -> ReadResult<bool> {
        let outcome = self.unpack();
        let failure = self.source.failure.take();
        let outcome = failure.map_or_else(|| outcome.map_err(|it| self.explain(it)), Err);
        outcome.inspect_err(|_| self.codec = None)
    }

    fn unpack(&mut self) -> Result<bool, Flaw> {
        let mut codec = match self.codec.take() {
            Some(codec) => codec,
            None => self.begin()?,
        };
        let mut piece = std::mem::take(&mut self.spare);
        let has_more = codec.next(&mut piece, I::CHUNK as usize)?;
        self.codec = Some(codec);
        self.end += piece.len() as u64;
        (self.expansion().check(self.source.taken.get(), self.end)).map_err(Flaw::Refused)?;
        if piece.len() < piece.capacity() / 2 {
            piece.shrink_to_fit();
        }
        self.recent.extend(Some(piece).filter(|it| !it.is_empty()));
        while let Some(oldest) = self.recent.front()
            && self.end - self.start - oldest.len() as u64 >= RECENT_CHUNKS * I::CHUNK
        {
            self.start += oldest.len() as u64;
            self.spare = self.recent.pop_front().unwrap_or_default();
        }
        Ok(has_more)
    }

    fn begin(&mut self) -> Result<Box<dyn Codec>, Flaw> {
        (self.recent, self.start, self.end) = (VecDeque::new(), 0, 0);
        let source = self.source.clone();
        source.taken.set(0);
        let size = source.input.borrow().size();
        let packed = Packed::new(size, move |offset, buffer| {
            source.taken.update(|taken| taken + buffer.len() as u64);
            (source.input.borrow().read_at(offset, buffer)).map_err(|failure| {
                source.failure.set(Some(failure));
                io::ErrorKind::Other.into()
            })
        });
        match self.packing {
            Packing::Compressed(compression) => Ok(Box::new(compression.unpack(packed))),
            #[cfg(feature = "containers")]
            Packing::Container(container) => {
                container.open(packed, &self.options, self.expansion())
            }
        }
    }

    fn expansion(&self) -> Expansion {
        let factor = match self.packing {
            Packing::Compressed(_) => 1,
            #[cfg(feature = "containers")]
            Packing::Container(container) => container.expansion_factor(),
        };
        Expansion::new(self.options.max_expansion.saturating_mul(factor), I::CHUNK)
    }

    fn explain(&self, flaw: Flaw) -> ReadError {
        let name = format!("{:?}", self.source.input.borrow().name());
        let what = match self.packing {
            Packing::Compressed(compression) => &format!("compressed with {}", compression.name()),
            #[cfg(feature = "containers")]
            Packing::Container(container) => container.name(),
        };
        let unsupported = |message| Error::fatal(code::UNSUPPORTED, message);
        let broken = |how: &str| {
            unsupported(format!(
                "{name} is {what}, and is {how}, so it is not read; replace it with a whole copy, or move it away"
            ))
        };
        match flaw {
            Flaw::Cut => ReadError::Unfinished(broken("cut short")),
            Flaw::Damaged(why) => broken(&format!("damaged ({})", why.escape_debug())).into(),
            Flaw::Refused(why) => unsupported(format!("{name} {why}")).into(),
            Flaw::Ambiguous(why) => Error::invalid_config(format!("{name} {why}")).into(),
        }
    }
}
