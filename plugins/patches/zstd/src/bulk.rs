//! Whole buffers, as the pages of a Parquet file are.

use std::io::{self, Cursor, Read, Write};
use std::marker::PhantomData;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::decoder::Decoder;

type Target<'a> = Cursor<&'a mut Vec<u8>>;

pub struct Compressor<'a>(PhantomData<&'a ()>);

impl Compressor<'_> {
    /// `ruzstd` has only one level, which is about zstd's 1.
    pub fn new(_level: i32) -> io::Result<Self> {
        Ok(Self(PhantomData))
    }

    pub fn compress_to_buffer(&mut self, input: &[u8], target: &mut Target) -> io::Result<usize> {
        let frame = compress_to_vec(input, CompressionLevel::Fastest);
        target.write_all(&frame).map(|()| frame.len())
    }
}

pub struct Decompressor<'a>(PhantomData<&'a ()>);

impl Decompressor<'_> {
    pub fn new() -> io::Result<Self> {
        Ok(Self(PhantomData))
    }

    /// Like the real one, it never grows the target.
    pub fn decompress_to_buffer(&mut self, input: &[u8], target: &mut Target) -> io::Result<usize> {
        let room = (target.get_ref().capacity() as u64).saturating_sub(target.position());
        let mut decoder = Decoder::with_buffer(input)?;
        let written = io::copy(&mut decoder.by_ref().take(room), target)?;
        match decoder.read(&mut [0])? {
            0 => Ok(written as usize),
            _ => Err(io::Error::other("it expands past the size that it states")),
        }
    }
}
