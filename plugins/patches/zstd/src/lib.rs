//! As much of the `zstd` crate as `mysql_common`, `parquet` and the plugins use.
//!
//! The real one wraps a C library, which would need a C compiler for WebAssembly.

pub mod bulk;
mod decoder;

pub use self::decoder::Decoder;

pub mod stream {
    use std::io::{self, BufReader, Read, Write};

    pub fn copy_decode(input: impl Read, mut output: impl Write) -> io::Result<()> {
        let mut decoder = super::Decoder::with_buffer(BufReader::new(input))?;
        io::copy(&mut decoder, &mut output).map(drop)
    }
}

pub mod zstd_safe {
    use ruzstd::decoding::FrameDecoder;
    use ruzstd::decoding::errors::FrameDecoderError;

    /// Only a hint here, since the compressor's target grows.
    pub fn compress_bound(len: usize) -> usize {
        len
    }

    pub fn get_frame_content_size(frame: &[u8]) -> Result<Option<u64>, FrameDecoderError> {
        let mut decoder = FrameDecoder::new();
        decoder.init(frame)?;
        Ok(Some(decoder.content_size()).filter(|&size| size > 0))
    }
}
