//! Decodes a stream, which unlike an [`Input`] can only be read forwards.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read};
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::checksum::WORD;
use super::codec::Expansion;
use super::compression::Compression;
use super::id::Id;
use super::input::{Extent, Input, ReadError, ReadResult};
use super::layout::Layout;
use super::output::{Output, QueueOutput};
use super::reader::{Reader, Status};
use super::settings::Options;
use crate::{Error, Progress, Queue, Result, code};

/// Leaves a margin below the 100 ms within which a turn should end.
const TURN: Duration = Duration::from_millis(50);

/// The most that WASI reads in one call.
const READ_BYTES: usize = 64 << 10;

/// How soon a stream that had nothing is read again.
const POLL: Duration = Duration::from_millis(10);

/// Beyond twice the longest value, this much is kept to go back to. Any header fits in it.
const SPARE_BYTES: usize = 2 << 20;

/// Decodes a stream into the queue. The [module's page](super) has an example.
///
/// A stream that blocks, such as an HTTP body, gives no record until it has sent 64 KiB or has
/// ended. A live one may fail with [`ErrorKind::WouldBlock`] instead, and is then read like a
/// followed file: a quote that is still open counts as unclosed if two whole rows follow its line.
///
/// Compressed rows are delivered as they are unpacked, so damage shows only once it is reached.
pub struct Decoder {
    topic: String,
    options: Options,
    stream: Box<dyn Read>,
    /// What the stream is read into.
    chunk: Vec<u8>,
    knows_compression: bool,
    /// How much of a compressed stream has been taken.
    packed: Option<Rc<Cell<u64>>>,
    layout: Option<Rc<Layout>>,
    /// Where reading is to begin.
    resume: Id,
    /// How far the stream has been passed over on the way there, and its checksum so far.
    passed: (u64, u64),
    /// The reader takes this over.
    buffer: Buffer,
    reader: Option<Reader<Buffer>>,
    failure: Option<Error>,
}

/// The latest bytes of a stream.
#[derive(Default)]
struct Buffer {
    name: String,
    /// The offset of the first of them.
    start: u64,
    bytes: Vec<u8>,
    most_bytes: usize,
    extent: Extent,
}

/// A stream that counts the bytes that it has given.
struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.update(|total| total + count as u64);
        Ok(count)
    }
}

impl Decoder {
    /// A decoder of the records after the id `after`, or of all. The extension of `topic` gives
    /// the format, unless the options do.
    ///
    /// `stream` must be at its start. What precedes `after` is passed over, and reading fails with
    /// `history-lost` if that is not what was read before.
    pub fn new(
        topic: &str,
        stream: impl Read + 'static,
        options: Options,
        after: Option<&[u8]>,
    ) -> Result<Decoder> {
        options.check_name(topic)?;
        let resume = after.map_or(Some(Id::start_of(0)), Id::parse);
        let foreign = || format!("the saved position of {topic:?} was made by another plugin");
        Ok(Decoder {
            topic: topic.to_owned(),
            stream: Box::new(stream),
            chunk: vec![0; READ_BYTES],
            knows_compression: false,
            packed: None,
            layout: None,
            resume: resume.ok_or_else(|| Error::fatal(code::INVALID_ID, foreign()))?,
            passed: (0, 0),
            buffer: Buffer {
                name: topic.to_owned(),
                most_bytes: 2 * options.max_record + SPARE_BYTES,
                ..Buffer::default()
            },
            options,
            reader: None,
            failure: None,
        })
    }

    /// The last row that was read.
    pub fn position(&self) -> Id {
        self.reader.as_ref().map_or(self.resume, Reader::position)
    }

    /// One turn, as of [`PushSource::push`](crate::PushSource::push). An error is final: to go on,
    /// open the stream again for a new decoder after [`position`](Decoder::position).
    pub fn read(&mut self, queue: &mut Queue) -> Result<Progress> {
        let deadline = Instant::now() + TURN;
        while self.failure.is_none() && queue.has_room() && Instant::now() < deadline {
            let topic = self.topic.clone();
            match self.step(&mut QueueOutput::new(queue, &topic), deadline) {
                Ok(None) => {}
                Ok(Some(progress)) => return Ok(progress),
                Err(error) => self.failure = Some(self.explain(error)),
            }
        }
        self.failure.clone().map_or(Ok(Progress::More), Err)
    }

    /// Reads all that is left of a stream that ends, such as a table to look values up in.
    pub fn read_to_end(mut self, output: &mut impl Output) -> Result<()> {
        loop {
            let progress = self.step(output, Instant::now() + TURN);
            if progress.map_err(|error| self.explain(error))? == Some(Progress::Finished) {
                return Ok(());
            }
        }
    }

    fn explain(&self, error: ReadError) -> Error {
        match error {
            ReadError::Changed => self.changed(),
            ReadError::Unfinished(error) | ReadError::Failed(error) => error,
        }
    }

    /// Uses up the bytes at hand, and then fetches more.
    fn step(
        &mut self,
        output: &mut impl Output,
        deadline: Instant,
    ) -> ReadResult<Option<Progress>> {
        if self.reader.is_none() {
            self.begin()?;
        }
        let mut buffer = &mut self.buffer;
        if let Some(reader) = &mut self.reader {
            if reader.read(output, deadline)? == Status::Paused {
                return Ok(Some(Progress::More));
            }
            let keep = reader.position().row_start();
            buffer = &mut reader.input;
            buffer.drop_before(keep);
        }
        match buffer.extent {
            Extent::Whole => Ok(Some(Progress::Finished)),
            Extent::Part => {
                let count = self.stream.read(&mut self.chunk);
                buffer.add(count.map(|count| &self.chunk[..count]))?;
                if let Some(packed) = &self.packed {
                    let expansion = Expansion::new(self.options.max_expansion, Buffer::CHUNK);
                    (expansion.check(packed.get(), buffer.size())).map_err(|why| {
                        Error::fatal(code::UNSUPPORTED, format!("{:?} {why}", self.topic))
                    })?;
                }
                Ok(None)
            }
            Extent::Growing => {
                buffer.extent = Extent::Part;
                Ok(Some(Progress::Idle(POLL)))
            }
        }
    }

    /// Gets as far towards a reader as the bytes at hand allow.
    fn begin(&mut self) -> ReadResult<()> {
        let (buffer, resume) = (&mut self.buffer, self.resume);
        let is_whole = buffer.extent == Extent::Whole;
        if !self.knows_compression {
            self.knows_compression = is_whole || !Compression::is_undecided(&buffer.bytes);
            if !self.knows_compression {
                return Ok(());
            }
            if let Some(compression) = self.options.compression(&self.topic, &buffer.bytes) {
                let start = io::Cursor::new(mem::take(&mut buffer.bytes));
                let rest = mem::replace(&mut self.stream, Box::new(io::empty()));
                let count = self.packed.insert(Rc::default()).clone();
                self.stream = compression.unpack(Counted(start.chain(rest), count));
                buffer.extent = Extent::Part;
                return Ok(());
            }
        }
        // The layout is chosen once, so it waits to see how the first line ends.
        let is_early = || buffer.extent == Extent::Growing && !buffer.bytes.contains(&b'\n');
        if self.layout.is_none() && !is_early() {
            self.layout = Layout::detect(buffer, &self.topic, &self.options, &resume)?.map(Rc::new);
        }
        if self.layout.is_none() && !is_whole {
            if buffer.bytes.len() > buffer.most_bytes {
                let message = format!("{:?} starts with NUL bytes, and no text", self.topic);
                return Err(Error::fatal(code::UNSUPPORTED, message).into());
            }
            return Ok(());
        }
        let ((start, checksum), end) = (self.passed, resume.end.min(buffer.size()));
        self.passed = (end, checksum.wrapping_add(buffer.checksum(start, end)?));
        if end < resume.end && !is_whole {
            buffer.drop_before(resume.row_start().min(end));
        } else if self.passed != (resume.end, resume.checksum) {
            return Err(ReadError::Changed);
        } else if let Some(layout) = self.layout.take() {
            self.reader = Some(Reader::new(mem::take(buffer), layout, resume, None)?);
        }
        Ok(())
    }

    fn changed(&self) -> Error {
        let message = format!(
            "{:?} no longer starts with what was read from it, up to {}; restore it, or read it again from its start",
            self.topic, self.resume
        );
        Error::fatal(code::HISTORY_LOST, message)
    }
}

impl Buffer {
    fn add(&mut self, result: io::Result<&[u8]>) -> ReadResult<()> {
        self.bytes
            .extend_from_slice(result.as_deref().unwrap_or_default());
        let message = |error| format!("cannot read {:?}: {error}", self.name);
        self.extent = match result {
            Ok([]) => Extent::Whole,
            Ok(_) => Extent::Part,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => Extent::Part,
                ErrorKind::WouldBlock => Extent::Growing,
                ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                    return Err(Error::fatal(code::UNSUPPORTED, message(error)).into());
                }
                _ => return Err(Error::transient(code::UNAVAILABLE, message(error)).into()),
            },
        };
        Ok(())
    }

    /// Drops what lies well before `keep`, or nearly all if a row is too long to be kept.
    fn drop_before(&mut self, keep: u64) {
        let is_full = self.bytes.len() > self.most_bytes;
        let keep = if is_full { self.size() } else { keep };
        let count = keep.saturating_sub(self.start + Self::LOOKBACK + WORD);
        self.bytes.drain(..count as usize);
        self.start += count;
    }
}

impl Input for Buffer {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn extent(&self) -> Extent {
        self.extent
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> ReadResult<()> {
        let Some(index) = offset.checked_sub(self.start) else {
            let message = format!(
                "{:?} has to be read again, to go back over a row that is longer than `max_record_bytes`",
                self.name
            );
            return Err(Error::transient(code::UNAVAILABLE, message).into());
        };
        buffer.copy_from_slice(&self.bytes[index as usize..][..buffer.len()]);
        Ok(())
    }
}
