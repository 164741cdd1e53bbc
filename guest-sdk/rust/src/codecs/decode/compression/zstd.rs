//! A zstd stream. ruzstd's own reader ends with the first frame, and compares no checksum.

use std::io::{self, ErrorKind, Read};

use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Holds any header, or any block with the checksum behind it.
const LONGEST_STEP: usize = (128 << 10) + 32;

/// A read is interrupted between two frames.
pub struct Frames<R> {
    packed: R,
    /// The decoder cannot take up a step again, so it is given the bytes for a whole one.
    input: Vec<u8>,
    used: usize,
    decoder: FrameDecoder,
    is_in_frame: bool,
    has_begun: bool,
    /// The text of this frame so far.
    length: u64,
    /// What is left of a skippable frame.
    skipped: usize,
}

impl<R: Read> Frames<R> {
    pub fn new(packed: R) -> Frames<R> {
        Frames {
            packed,
            input: Vec::new(),
            used: 0,
            decoder: FrameDecoder::new(),
            is_in_frame: false,
            has_begun: false,
            length: 0,
            skipped: 0,
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        if self.input.len() - self.used < LONGEST_STEP {
            self.input.drain(..std::mem::take(&mut self.used));
            let wanted = 2 * LONGEST_STEP - self.input.len();
            let mut packed = self.packed.by_ref().take(wanted as u64);
            packed.read_to_end(&mut self.input)?;
        }
        Ok(())
    }

    /// Takes in one header or block, and says whether there was any.
    fn step(&mut self) -> io::Result<bool> {
        self.fill()?;
        let mut rest = &self.input[self.used..];
        if rest.is_empty() {
            let is_whole = self.has_begun && !self.is_in_frame && self.skipped == 0;
            return (is_whole.then_some(false)).ok_or(ErrorKind::UnexpectedEof.into());
        }
        let outcome = if self.skipped > 0 {
            let count = self.skipped.min(rest.len());
            (self.skipped, rest) = (self.skipped - count, &rest[count..]);
            Ok(())
        } else if self.is_in_frame {
            let one = BlockDecodingStrategy::UptoBlocks(1);
            self.decoder.decode_blocks(&mut rest, one).map(drop)
        } else {
            let outcome = self.decoder.reset(&mut rest);
            (self.is_in_frame, self.has_begun, self.length) = (outcome.is_ok(), true, 0);
            outcome
        };
        self.used = self.input.len() - rest.len();
        match outcome {
            Ok(()) => {}
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => self.skipped = length as usize,
            Err(FrameDecoderError::WindowSizeTooBig { .. }) => {
                return Err(refused("a window of over 128 MiB", "`--long`"));
            }
            Err(FrameDecoderError::DictNotProvided { .. }) => {
                return Err(refused("a dictionary", "`-D`"));
            }
            Err(_) if rest.is_empty() => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) => return Err(io::Error::new(ErrorKind::InvalidData, error.to_string())),
        }
        Ok(true)
    }

    fn end_frame(&mut self) -> io::Result<()> {
        self.is_in_frame = false;
        let (stated, found) = (
            self.decoder.get_checksum_from_data(),
            self.decoder.get_calculated_checksum(),
        );
        let has_its_length = [0, self.length].contains(&self.decoder.content_size());
        if has_its_length && (stated.is_none() || stated == found) {
            return Ok(());
        }
        let message = "a frame fails its checksum, or has another length than it states";
        Err(io::Error::new(ErrorKind::InvalidData, message))
    }
}

impl<R: Read> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.is_in_frame && self.decoder.can_collect() > 0 {
                let count = self.decoder.read(buffer)?;
                self.length += count as u64;
                return Ok(count);
            }
            if self.is_in_frame && self.decoder.is_finished() {
                self.end_frame()?;
                return Err(ErrorKind::Interrupted.into());
            }
            if !self.step()? {
                return Ok(0);
            }
        }
    }
}

fn refused(what: &str, option: &str) -> io::Error {
    let message = format!("needs {what}; unpack it, or compress it again without {option}");
    io::Error::new(ErrorKind::Unsupported, message)
}
