//! Compresses text a piece at a time. Each piece is a gzip member or a zstd frame, which readers
//! join, so a file that waits for more holds no compressor.

use std::borrow::Cow;
use std::io::Write;

use flate2::write::GzEncoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

/// Close to the size of the usual 6, at about twice its speed.
pub const GZIP_LEVEL: u32 = 3;

/// How a file is compressed. A Parquet file compresses its pages, and only it has `Snappy`.
#[allow(missing_docs, reason = "docs on the cases would change the schema")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Snappy,
}

impl Compression {
    /// What ends the name of a text file, if anything.
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::None | Self::Snappy => "",
        }
    }

    pub(super) fn of_path(path: &str) -> Option<Self> {
        let is_it = |it: &Self| path.ends_with(it.extension());
        [Self::Gzip, Self::Zstd].into_iter().find(is_it)
    }

    pub(super) fn compress(self, text: &[u8]) -> Cow<'_, [u8]> {
        match self {
            Self::Gzip => {
                let mut member = GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
                let written = member.write_all(text).and_then(|()| member.finish());
                written.expect("it writes to memory").into()
            }
            Self::Zstd => compress_to_vec(text, CompressionLevel::Fastest).into(),
            Self::None | Self::Snappy => text.into(),
        }
    }
}
