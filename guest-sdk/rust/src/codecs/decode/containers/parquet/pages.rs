//! The pages of one column in one row group.
//!
//! gzip, zstd and Brotli are unpacked here. The `parquet` crate would link their encoders too, and
//! for zstd needs C.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parquet::basic::Compression as Codec;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use send_wrapper::SendWrapper;

use crate::codecs::decode::codec::Packed;
use crate::codecs::decode::compression::Compression;
use crate::codecs::decode::containers::block;

/// Most writers make pages of 1 MiB, but DuckDB goes up to 100 MB.
const LARGEST_PAGE: usize = 128 << 20;

/// Holds most page headers.
const HEADER_BYTES: usize = 512;

const BROTLI_BUFFER: usize = 4 << 10;

pub struct Pages {
    pages: SerializedPageReader<Chunk>,
    /// Absent if the crate unpacks them.
    codec: Option<Codec>,
    page_size: Arc<AtomicUsize>,
}

/// The file, for the crate, which would share it between threads if there were any.
struct Chunk {
    file: SendWrapper<Packed>,
    /// What the latest header says that its page unpacks to.
    page_size: Arc<AtomicUsize>,
}

/// Reads a page's header, and checks the size in it before the crate allocates that.
struct Header {
    file: Packed,
    page_size: Option<Arc<AtomicUsize>>,
}

impl Pages {
    pub fn new(file: &Packed, column: &ColumnChunkMetaData, rows: usize) -> Result<Pages> {
        let start = column.dictionary_page_offset();
        if start.unwrap_or(column.data_page_offset()) < 0 || column.compressed_size() < 0 {
            return Err(damaged("a column has a negative offset"));
        }
        let is_ours = |it: &Codec| matches!(it, Codec::GZIP(_) | Codec::ZSTD(_) | Codec::BROTLI(_));
        let codec = Some(column.compression()).filter(is_ours);
        let left = codec.map_or(column.compression(), |_| Codec::UNCOMPRESSED);
        let column = (column.clone().into_builder().set_compression(left)).build()?;
        let page_size = Arc::<AtomicUsize>::default();
        let chunk = Arc::new(Chunk {
            file: SendWrapper::new(file.clone()),
            page_size: page_size.clone(),
        });
        Ok(Pages {
            pages: SerializedPageReader::new(chunk, &column, rows, None)?,
            codec,
            page_size,
        })
    }

    fn unpack(&self, codec: Codec, page: &mut Page) -> Result<()> {
        let (bytes, levels) = match page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
            Page::DataPageV2 {
                buf,
                is_compressed: true,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            } => (
                buf,
                def_levels_byte_len.saturating_add(*rep_levels_byte_len),
            ),
            Page::DataPageV2 { .. } => return Ok(()),
        };
        let size = self.page_size.load(Relaxed);
        let wrong_size = || damaged("a page has another size than it states");
        let (levels, packed) = (bytes.split_at_checked(levels as usize)).ok_or_else(wrong_size)?;
        let mut text = Vec::with_capacity(size + 1);
        text.extend_from_slice(levels);
        if size > levels.len() {
            let reader = match codec {
                Codec::GZIP(_) => Compression::Gzip.unpack(packed),
                Codec::ZSTD(_) => Compression::Zstd.unpack(packed),
                _ => Box::new(brotli_decompressor::Decompressor::new(
                    packed,
                    BROTLI_BUFFER,
                )),
            };
            block::expand(reader, size - levels.len(), &mut text)?;
        }
        if text.len() != size {
            return Err(wrong_size());
        }
        *bytes = text.into();
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.pages.get_next_page()?;
        if let (Some(codec), Some(page)) = (self.codec, &mut page) {
            self.unpack(codec, page)?;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.file.size
    }
}

impl ChunkReader for Chunk {
    type T = BufReader<Header>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let (file, page_size) = (at(&self.file, start), Some(self.page_size.clone()));
        let header = Header { file, page_size };
        Ok(BufReader::with_capacity(HEADER_BYTES, header))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(read(&self.file, start, length)?.into())
    }
}

impl Read for Header {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        if let Some(page_size) = self.page_size.take() {
            match stated_size(&buffer[..count]) {
                Some(size) if size <= LARGEST_PAGE as u64 => {
                    page_size.store(size as usize, Relaxed)
                }
                Some(_) => return Err(block::too_large("page", LARGEST_PAGE)),
                None => return Err(io::Error::other("a page has no header")),
            }
        }
        Ok(count)
    }
}

/// In Thrift's compact protocol, a header starts with two numbers: its type, and this size.
fn stated_size(header: &[u8]) -> Option<u64> {
    let [0x15, _, 0x15, rest @ ..] = header else {
        return None;
    };
    let last = rest.iter().take(5).position(|&byte| byte < 0x80)?;
    let append = |number, byte: &u8| number << 7 | u64::from(byte & 0x7f);
    Some(rest[..=last].iter().rfold(0, append) >> 1)
}

fn at(file: &Packed, offset: u64) -> Packed {
    let mut file = file.clone();
    file.offset = offset;
    file
}

/// Bytes that the file's own numbers point at.
pub fn read(file: &Packed, start: u64, length: usize) -> io::Result<Vec<u8>> {
    if start.saturating_add(length as u64) > file.size {
        return Err(io::Error::other("it points beyond its end"));
    }
    if length > LARGEST_PAGE {
        return Err(block::too_large("page", LARGEST_PAGE));
    }
    let mut bytes = vec![0; length];
    at(file, start).read_exact(&mut bytes).map(|()| bytes)
}

pub fn damaged(why: &str) -> ParquetError {
    ParquetError::General(why.into())
}
