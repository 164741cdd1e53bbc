//! The hidden file beside the output that says what the open transaction has written.
//!
//! It is a header and then pieces, all in little-endian 64-bit words. It is not synced as it
//! grows: a piece counts only if the output still hashes to it, so a journal that a power cut
//! damaged makes recovery set more aside, and never destroy more.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use crate::destination::{Destination, Mark, reuse, sync_folder_of};

const MAGIC: u64 = u64::from_le_bytes(*b"pnsundo1");
const HEADER_BYTES: usize = 6 * size_of::<u64>();

/// A write that is killed midway ends on a page boundary, so pieces end there too.
const PAGE_BYTES: u64 = 4096;

/// A write is not split so near its ends: someone else's line could match so short a piece.
const SHORTEST_PIECE: u64 = 128;

/// Where a transaction stands among the pipeline's tokens.
#[derive(Clone, Copy, Default)]
pub struct TokenIds {
    /// Of the token that was committed last before it.
    pub committed: Option<u64>,
    /// Of a token that was prepared and aborted since.
    pub aborted: Option<u64>,
}

pub struct Header {
    pub ids: TokenIds,
    /// The end of the file before this transaction.
    pub start: Mark,
}

/// Some bytes that the sink wrote, or was about to.
#[derive(Clone, Copy)]
pub struct Piece {
    pub offset: u64,
    pub length: u64,
    pub hash: u64,
}

impl Piece {
    pub const LONGEST: u64 = PAGE_BYTES + 2 * SHORTEST_PIECE;

    /// The pieces of consecutive writes that start at `offset`.
    pub fn cover<'a>(mut offset: u64, writes: impl Iterator<Item = &'a [u8]>) -> Vec<Self> {
        let mut pieces = Vec::new();
        for mut bytes in writes {
            while !bytes.is_empty() {
                let mut length = (offset + SHORTEST_PIECE).next_multiple_of(PAGE_BYTES) - offset;
                if length + SHORTEST_PIECE > bytes.len() as u64 {
                    length = bytes.len() as u64;
                }
                let (piece, rest) = bytes.split_at(length as usize);
                pieces.push(Self {
                    offset,
                    length,
                    hash: xxh3_64(piece),
                });
                (offset, bytes) = (offset + length, rest);
            }
        }
        pieces
    }
}

/// What a journal says, if it has a whole header.
pub type Contents = Option<(Header, Vec<Piece>)>;

pub struct Journal {
    path: PathBuf,
    file: Option<File>,
    /// No piece in the file ends beyond this.
    reach: u64,
    /// Goes into the file with the first pieces.
    header: Option<Header>,
}

impl Journal {
    pub fn new(destination: &Destination, pipeline: &str) -> Self {
        let path = destination.hidden_file(pipeline, "undo");
        Self {
            path,
            file: None,
            reach: u64::MAX,
            header: None,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes sure that there is a journal, and leaves what it says.
    pub fn create(&mut self) -> io::Result<&mut File> {
        if let Some(file) = reuse(&mut self.file, &self.path) {
            return Ok(self.file.insert(file));
        }
        self.reach = u64::MAX;
        let mut options = File::options();
        let file = match options.write(true).open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let file = options.create(true).open(&self.path)?;
                sync_folder_of(&self.path)?;
                file
            }
            opened => opened?,
        };
        Ok(self.file.insert(file))
    }

    pub fn begin(&mut self, header: Header) -> io::Result<()> {
        self.create()?;
        // Old pieces can stay if they lie before the start, where nothing is ever cut.
        if self.reach > header.start.length {
            self.file()?.set_len(HEADER_BYTES as u64)?;
            self.reach = 0;
        }
        self.header = Some(header);
        Ok(())
    }

    /// Durably replaces the header, and keeps the pieces. No more follow before the next `begin`.
    pub fn amend(&mut self, header: &Header) -> io::Result<()> {
        let file = self.create()?;
        file.rewind()?;
        file.write_all(&header.to_bytes())?;
        file.sync_data()
    }

    pub fn note(&mut self, pieces: &[Piece]) -> io::Result<()> {
        let mut bytes = Vec::new();
        if let Some(header) = &self.header {
            bytes = header.to_bytes();
            self.file()?.rewind()?;
        }
        for piece in pieces {
            self.reach = self.reach.max(piece.offset + piece.length);
            let words = [piece.offset, piece.length, piece.hash];
            bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
        }
        self.file()?.write_all(&bytes)?;
        self.header = None;
        Ok(())
    }

    fn file(&mut self) -> io::Result<&mut File> {
        Ok(self.file.as_mut().ok_or(ErrorKind::NotFound)?)
    }

    /// `None` if there is no journal.
    pub fn read(&self) -> io::Result<Option<Contents>> {
        match fs::read(&self.path) {
            Ok(bytes) => Ok(Some(parse(&bytes))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn remove(self) {
        drop(self.file);
        // One that stays does no harm: no later token matches its header.
        let _ = fs::remove_file(&self.path);
    }
}

impl Header {
    fn to_bytes(&self) -> Vec<u8> {
        let [follows, aborted] = [self.ids.committed, self.ids.aborted].map(|id| id.unwrap_or(0));
        let words = [MAGIC, follows, aborted, self.start.length, self.start.hash];
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }
}

fn parse(bytes: &[u8]) -> Contents {
    let words = bytes.as_chunks().0.iter().copied();
    let words: Vec<u64> = words.map(u64::from_le_bytes).collect();
    let (&[_, follows, aborted, length, hash, _], pieces) = words.split_first_chunk()?;
    let [committed, aborted] = [follows, aborted].map(|id| (id != 0).then_some(id));
    let header = Header {
        ids: TokenIds { committed, aborted },
        start: Mark { length, hash },
    };
    let pieces = pieces.as_chunks().0.iter();
    let pieces = pieces
        .map(|&[offset, length, hash]| Piece {
            offset,
            length,
            hash,
        })
        .collect();
    bytes
        .starts_with(&header.to_bytes())
        .then_some((header, pieces))
}
