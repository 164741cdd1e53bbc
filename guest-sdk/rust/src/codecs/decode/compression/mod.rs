//! Tells how an input is compressed, and unpacks it.

mod gzip;

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

pub use gzip::Gzip;

/// How an input is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// gzip, in one member or several.
    Gzip,
}

impl Compression {
    /// This many of an input's first bytes tell its compression.
    pub const SIGNATURE_BYTES: u64 = gzip::MAGIC.len() as u64;

    /// Binary data may start with any bytes, so there the name has to agree.
    pub(super) fn detect(name: &str, start: &[u8], is_binary: bool) -> Option<Compression> {
        let is_named = is_archive_name(name);
        let has_signature = start.starts_with(gzip::MAGIC) && (is_named || !is_binary);
        let is_cut = is_named && gzip::MAGIC.starts_with(start);
        (has_signature || is_cut).then_some(Compression::Gzip)
    }

    /// Unpacks a stream in one pass. Damage shows as an error where it is met.
    pub(super) fn unpack(self, packed: impl Read + 'static) -> Box<dyn Read> {
        match self {
            Compression::Gzip => Box::new(Members(Some(GzDecoder::new(BufReader::new(packed))))),
        }
    }
}

/// A gzip stream. flate2's own reader of several members fails on zeros that pad the last.
struct Members<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            match member.get_mut().fill_buf()? {
                [] => break,
                [0, ..] => member.get_mut().consume(1),
                _ => self.0 = self.0.take().map(|it| GzDecoder::new(it.into_inner())),
            }
        }
        Ok(0)
    }
}

/// A name without the extension of a compression: `a.csv` for `a.csv.gz`.
pub fn plain_name(name: &str) -> &str {
    (name.strip_suffix(".gz").or(name.strip_suffix(".GZ"))).unwrap_or(name)
}

/// Whether a name has the extension of a compression.
pub fn is_archive_name(name: &str) -> bool {
    plain_name(name) != name
}
