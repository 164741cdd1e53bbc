//! The codecs, in the framings that Pulsar's own clients use.

use std::io::{self, Read};

use schemars::JsonSchema;
use serde::Deserialize;

use super::proto::CompressionType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Zlib,
    Zstd,
    Snappy,
}

impl Compression {
    /// `None` if that would save nothing.
    pub fn compress(self, data: &[u8]) -> Option<(CompressionType, Vec<u8>)> {
        let (kind, packed) = match self {
            Self::None => return None,
            Self::Lz4 => (
                CompressionType::Lz4,
                lz4::block::compress(data, None, false).ok()?,
            ),
            Self::Zlib => {
                let encoder = flate2::bufread::ZlibEncoder::new(data, Default::default());
                (CompressionType::Zlib, read(encoder, data.len()).ok()?)
            }
            Self::Zstd => (CompressionType::Zstd, zstd::bulk::compress(data, 0).ok()?),
            Self::Snappy => (
                CompressionType::Snappy,
                snap::raw::Encoder::new().compress_vec(data).ok()?,
            ),
        };
        (packed.len() < data.len()).then_some((kind, packed))
    }
}

/// Makes no more than the `size` that the producer gave, which the caller has bounded.
pub fn decompress(kind: CompressionType, data: &[u8], size: usize) -> io::Result<Vec<u8>> {
    let plain = match kind {
        CompressionType::None => data.to_vec(),
        CompressionType::Lz4 => lz4::block::decompress(data, Some(size as i32))?,
        // The Java client flushes its stream and never ends it, so nothing is read past `size`.
        CompressionType::Zlib => read(flate2::bufread::ZlibDecoder::new(data), size)?,
        CompressionType::Zstd => zstd::bulk::decompress(data, size)?,
        CompressionType::Snappy => {
            let mut plain = vec![0; size];
            let written = snap::raw::Decoder::new().decompress(data, &mut plain)?;
            plain.truncate(written);
            plain
        }
    };
    match plain.len() == size {
        true => Ok(plain),
        false => Err(io::Error::other("it is not of the size that it claims")),
    }
}

fn read(reader: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(most as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
