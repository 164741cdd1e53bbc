//! An Avro object container file: a header with the schema, and then blocks of rows.

use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;

use super::block;
use crate::codecs::avro::Avro;
use crate::codecs::decode::codec::{Codec, Flaw, Packed};
use crate::codecs::decode::compression::Compression;
use crate::codecs::decode::input::Origin;
use crate::codecs::decode::rejected;

/// Blocks are about 64 KiB unless one row is longer. A packed and an unpacked one of this size
/// fit a plugin's default memory.
const LARGEST_BLOCK: usize = 48 << 20;

/// What `xz -9` needs, in KiB.
const XZ_MEMORY: u32 = 66 << 10;

/// The most that WASI reads in one call.
const READ_BYTES: usize = 64 << 10;

/// A piece ends after this many blocks, so that a run of empty ones cannot hold up a turn.
const MOST_BLOCKS: usize = 1024;

pub struct Rows {
    file: File,
    avro: Avro,
    codec: String,
    /// What follows every block.
    marker: [u8; 16],
    block: Vec<u8>,
    /// How many bytes of the block are read, and how many rows are left in it.
    used: usize,
    left: u64,
}

struct File(BufReader<Packed>);

impl Rows {
    pub fn new(packed: Packed) -> Result<Rows, Flaw> {
        let mut file = File(BufReader::with_capacity(READ_BYTES, packed));
        let (_signature, mut schema, mut codec) = (file.array::<4>()?, Vec::new(), b"null".into());
        while let Some(count) = Some(file.long()?).filter(|&count| count != 0) {
            if count < 0 {
                let _size = file.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                match (&file.bytes()?[..], file.bytes()?) {
                    (b"avro.schema", value) => schema = value,
                    (b"avro.codec", value) => codec = value,
                    _ => {}
                }
            }
        }
        let avro = Avro::parse(&String::from_utf8_lossy(&schema), &[]);
        Ok(Rows {
            marker: file.array()?,
            file,
            avro: avro.map_err(|why| Flaw::damaged(format!("its schema: {why}")))?,
            codec: String::from_utf8_lossy(&codec).into_owned(),
            block: Vec::new(),
            used: 0,
            left: 0,
        })
    }

    /// Says whether there was another block.
    fn next_block(&mut self) -> Result<bool, Flaw> {
        if self.used < self.block.len() {
            return Err(Flaw::damaged("a block has more bytes than rows"));
        }
        if self.file.0.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (count, packed) = (self.file.long()?, self.file.bytes()?);
        if self.file.array()? != self.marker || count < 0 {
            return Err(Flaw::damaged("a block does not end with the sync marker"));
        }
        (self.used, self.left) = (0, count.unsigned_abs());
        self.block.clear();
        let text: Box<dyn Read> = match self.codec.as_str() {
            "null" => Box::new(&packed[..]),
            "deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&packed[..])),
            "snappy" => Box::new(io::Cursor::new(snappy(&packed)?)),
            "zstandard" => Compression::Zstd.unpack(&packed[..]),
            "bzip2" => Compression::Bzip2.unpack(&packed[..]),
            "xz" => Box::new(lzma_rust2::XzReader::new_mem_limit(
                &packed[..],
                false,
                XZ_MEMORY,
            )),
            other => {
                return Err(Flaw::Refused(format!(
                    "has the Avro codec {other:?}; write it again with null, deflate, snappy, zstandard, bzip2 or xz"
                )));
            }
        };
        match block::expand(text, LARGEST_BLOCK, &mut self.block)? {
            true => Ok(true),
            false => Err(too_large()),
        }
    }

    fn write_row(&mut self, text: &mut Vec<u8>) -> Result<(), Flaw> {
        let rest = &self.block[self.used..];
        self.used += match self.avro.decode(rest, text) {
            Ok(length) => length,
            Err(error) => {
                let length =
                    (self.avro.length(rest)).ok_or_else(|| Flaw::damaged(&error.message))?;
                rejected::write(&rest[..length], &error.message, text);
                length
            }
        };
        self.left -= 1;
        text.push(b'\n');
        Ok(())
    }
}

impl Codec for Rows {
    fn next(&mut self, text: &mut Vec<u8>, wanted: usize) -> Result<bool, Flaw> {
        text.clear();
        let mut blocks = 0;
        while text.len() < wanted && blocks < MOST_BLOCKS {
            if self.left > 0 {
                self.write_row(text)?;
            } else if self.next_block()? {
                blocks += 1;
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn origin(&self) -> Origin {
        Origin::Rows(self.avro.schema().map(Rc::new))
    }
}

impl File {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn long(&mut self) -> Result<i64, Flaw> {
        let mut zigzag = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(Flaw::damaged("a number does not end"))
    }

    fn bytes(&mut self) -> Result<Vec<u8>, Flaw> {
        let length = u64::try_from(self.long()?).map_err(|_| Flaw::damaged("a negative length"))?;
        if length > self.0.get_ref().size {
            return Err(Flaw::Cut);
        }
        if length > LARGEST_BLOCK as u64 {
            return Err(too_large());
        }
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// A block in Snappy ends with the checksum of its text.
fn snappy(packed: &[u8]) -> Result<Vec<u8>, Flaw> {
    let failed = || Flaw::damaged("a block fails its checksum");
    let (packed, checksum) = packed.split_last_chunk().ok_or_else(failed)?;
    if snap::raw::decompress_len(packed).map_err(Flaw::damaged)? > LARGEST_BLOCK {
        return Err(too_large());
    }
    let text = (snap::raw::Decoder::new().decompress_vec(packed)).map_err(Flaw::damaged)?;
    let is_sound = crc32fast::hash(&text).to_be_bytes() == *checksum;
    is_sound.then_some(text).ok_or_else(failed)
}

fn too_large() -> Flaw {
    block::too_large("block", LARGEST_BLOCK).into()
}
