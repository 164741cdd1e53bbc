//! Tells how an input is compressed, and unpacks it.

mod gzip;
mod zstd;

use std::io::{BufReader, ErrorKind, Read};

use bzip2::bufread::MultiBzDecoder;

use super::codec::{Codec, Flaw};

const EXTENSIONS: [(&str, Compression); 4] = [
    ("gz", Compression::Gzip),
    ("zst", Compression::Zstd),
    ("zstd", Compression::Zstd),
    ("bz2", Compression::Bzip2),
];

/// The most that WASI reads in one call.
const READ_BYTES: usize = 64 << 10;

/// A piece ends after this many members, so that a run of empty ones cannot hold up a turn.
const MOST_MEMBERS: usize = 1024;

/// Each may have several members, as when files are concatenated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    /// This many of an input's first bytes tell its compression.
    pub const SIGNATURE_BYTES: u64 = 8;

    const ALL: [Compression; 3] = [Compression::Gzip, Compression::Zstd, Compression::Bzip2];

    /// Binary data may start with any bytes, so there the name has to agree.
    pub fn detect(name: &str, start: &[u8], is_binary: bool) -> Option<Compression> {
        let named = split(name).map(|(_, compression)| compression);
        Compression::ALL
            .into_iter()
            .find(|&it| match it.starts(start) {
                Some(has_signature) => has_signature && (named.is_some() || !is_binary),
                // It is cut short within its signature.
                None => named == Some(it),
            })
    }

    /// Whether more bytes could change what [`detect`](Compression::detect) says.
    pub fn is_undecided(start: &[u8]) -> bool {
        Compression::ALL.iter().any(|it| it.starts(start).is_none())
    }

    /// Gives `None` if `start` is too short to tell.
    fn starts(self, start: &[u8]) -> Option<bool> {
        // In a signature, `?` stands for any byte.
        let signatures: &[&[u8]] = match self {
            Compression::Gzip => &[b"\x1f\x8b"],
            Compression::Zstd => &[b"\x28\xb5\x2f\xfd", b"?\x2a\x4d\x18"],
            Compression::Bzip2 => &[b"BZh?1AY&", b"BZh?\x17rE8"],
        };
        let agrees = |it: &&&[u8]| it.iter().zip(start).all(|(a, b)| a == b || *a == b'?');
        let signature = signatures.iter().find(agrees);
        signature.map_or(Some(false), |it| (start.len() >= it.len()).then_some(true))
    }

    pub fn name(self) -> &'static str {
        match self {
            Compression::Gzip => "gzip",
            Compression::Zstd => "zstd",
            Compression::Bzip2 => "bzip2",
        }
    }

    /// Unpacks a stream in one pass. Damage shows as an error where it is met.
    pub fn unpack<'a>(self, packed: impl Read + 'a) -> Box<dyn Read + 'a> {
        let packed: Box<dyn Read + 'a> = Box::new(packed);
        let buffered = |packed| BufReader::with_capacity(READ_BYTES, packed);
        match self {
            Compression::Gzip => Box::new(gzip::Members::new(buffered(packed))),
            Compression::Zstd => Box::new(zstd::Frames::new(packed)),
            Compression::Bzip2 => Box::new(MultiBzDecoder::new(buffered(packed))),
        }
    }
}

impl Codec for Box<dyn Read> {
    fn next(&mut self, text: &mut Vec<u8>, wanted: usize) -> Result<bool, Flaw> {
        text.resize(wanted, 0);
        let (mut length, mut members, mut has_more) = (0, 0, true);
        while has_more && length < wanted && members < MOST_MEMBERS {
            match self.read(&mut text[length..]) {
                Ok(count) => (length, has_more) = (length + count, count > 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => members += 1,
                Err(error) => return Err(error.into()),
            }
        }
        text.truncate(length);
        Ok(has_more)
    }
}

fn split(name: &str) -> Option<(&str, Compression)> {
    let (plain, extension) = name.rsplit_once('.')?;
    let is_it = |(known, _): &(&str, _)| known.eq_ignore_ascii_case(extension);
    Some((plain, EXTENSIONS.into_iter().find(is_it)?.1))
}

/// A name without the extension of a compression: `a.csv` for `a.csv.gz`.
pub fn plain_name(name: &str) -> &str {
    split(name).map_or(name, |(plain, _)| plain)
}

/// Whether a name has the extension of a compression.
pub fn is_archive_name(name: &str) -> bool {
    split(name).is_some()
}
