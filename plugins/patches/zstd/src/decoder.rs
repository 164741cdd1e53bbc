use std::io::{self, BufRead, Read};
use std::marker::PhantomData;

use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

/// Decompresses frames, one after another, until its input ends.
pub struct Decoder<'a, R: BufRead> {
    /// `None` once the start of a frame has been refused.
    frame: Option<StreamingDecoder<R, FrameDecoder>>,
    dictionary: PhantomData<&'a ()>,
}

impl<R: BufRead> Decoder<'_, R> {
    pub fn with_buffer(input: R) -> io::Result<Self> {
        Ok(Self {
            frame: Some(StreamingDecoder::new(input).map_err(io::Error::other)?),
            dictionary: PhantomData,
        })
    }
}

impl<R: BufRead> Read for Decoder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let frame = self.frame.as_mut().ok_or(io::ErrorKind::InvalidData)?;
            let count = frame.read(buffer)?;
            if count > 0 || buffer.is_empty() || frame.get_mut().fill_buf()?.is_empty() {
                return Ok(count);
            }
            if let Some(ended) = self.frame.take() {
                *self = Self::with_buffer(ended.into_inner())?;
            }
        }
    }
}
