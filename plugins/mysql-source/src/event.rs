//! One event of the log, and the ways in which events are compressed.

use std::io::{self, BufRead, BufReader, Read};
use std::rc::Rc;
use std::sync::LazyLock;

use mysql_common::binlog::BinlogCtx;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::FormatDescriptionEvent;
use mysql_common::io::ParseBuf;
use mysql_common::proto::MyDeserialize;

use crate::cursor::{Cursor, ensure};
use crate::id::{FileIdentity, Fingerprint};

/// Types of event. Those from 160 on are MariaDB's, which `mysql_common` does not have.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const COMPRESSED_QUERY: u8 = 165;

    /// Each begins a transaction, or a statement that is logged on its own.
    pub const GTIDS: [u8; 4] = [GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID];

    /// Each can end one.
    pub const ENDINGS: [u8; 5] = [
        XID,
        XA_PREPARE,
        QUERY,
        COMPRESSED_QUERY,
        TRANSACTION_PAYLOAD,
    ];

    /// Those that change no data: a stop, a format description (15), the surroundings of a statement
    /// (5 to 17), the text of one beside its rows (29, 160), and the bookkeeping of replication.
    pub const REMARKS: [u8; 17] = [
        3, 5, 9, 11, 13, 14, 15, 17, 28, 29, 35, 36, 37, 160, 161, 163, 164,
    ];
}

const HEADER_BYTES: usize = 19;

/// A fingerprint covers no more, so that it does not depend on whether the event was cut.
const FINGERPRINT_BYTES: usize = KEPT_BYTES / 2;

/// The flag by which a server says that a reader may pass over a type that it does not know.
const IGNORABLE: u64 = 0x80;

/// Every server that is new enough has the same lengths of header.
static FORMAT: LazyLock<FormatDescriptionEvent<'static>> =
    LazyLock::new(|| FormatDescriptionEvent::new(BinlogVersion::Version4));

/// How much is kept of what is over the limit: enough to tell its table.
pub const KEPT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Packet {
    /// Only the first [`KEPT_BYTES`], if it is over the limit.
    pub bytes: Vec<u8>,
    pub size: u64,
}

#[derive(Default)]
pub struct LogFile {
    pub name: String,
    pub number: u32,
    pub identity: FileIdentity,
    /// Of the server that wrote it, which may since have been upgraded.
    pub version: (u8, u8, u8),
}

impl LogFile {
    /// The position behind a file's magic number.
    pub const FIRST_EVENT: u32 = 4;
}

pub struct Event {
    pub file: Rc<LogFile>,
    /// In seconds since the Unix epoch.
    pub timestamp: u32,
    pub kind: u8,
    pub server_id: u32,
    /// Its end in the file, modulo 4 GiB, or 0 if the server does not say.
    pub end: u32,
    pub is_ignorable: bool,
    pub is_damaged: bool,
    pub size: u64,
    /// As it was sent, or only its start if it is over the limit.
    pub bytes: Vec<u8>,
    body_end: usize,
}

impl Event {
    pub fn new(Packet { bytes, size }: Packet, file: Rc<LogFile>) -> io::Result<Self> {
        let mut header = Cursor(&bytes);
        let mut next = |size| header.little_endian(size);
        let (timestamp, kind, server_id) = (next(4)?, next(1)?, next(4)?);
        let (_size, end, flags) = (next(4)?, next(4)?, next(2)?);
        Ok(Self {
            file,
            timestamp: timestamp as u32,
            kind: kind as u8,
            server_id: server_id as u32,
            end: end as u32,
            is_ignorable: flags & IGNORABLE != 0,
            is_damaged: false,
            size,
            body_end: bytes.len(),
            bytes,
        })
    }

    pub fn is_cut(&self) -> bool {
        self.size > self.bytes.len() as u64
    }

    /// For an event that ends with a checksum.
    pub fn verify(&mut self) {
        if let (false, Some((rest, sum))) = (self.is_cut(), self.bytes.split_last_chunk()) {
            self.is_damaged = crc32fast::hash(rest) != u32::from_le_bytes(*sum);
            self.body_end = rest.len().max(HEADER_BYTES);
        }
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..self.body_end]
    }

    /// Unless the server does not say where it is.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        Some(Fingerprint {
            position: self.end.checked_sub(u32::try_from(self.size).ok()?)?,
            sum: crc32fast::hash(&self.bytes[..self.body_end.min(FINGERPRINT_BYTES)]),
        })
    }

    pub fn parse<'a, T: MyDeserialize<'a, Ctx = BinlogCtx<'a>>>(&'a self) -> io::Result<T> {
        let context = BinlogCtx::new(self.bytes.len(), &FORMAT, self.kind);
        ParseBuf(self.body()).parse(context)
    }
}

/// The events of a transaction that MySQL compressed. They are unpacked one at a time.
pub struct Payload {
    reader: Box<dyn BufRead>,
    /// The event that holds them.
    pub outer: Rc<Event>,
}

impl Payload {
    /// `mysql_common` panics on a field or a compression that it does not know.
    pub fn new(outer: Rc<Event>) -> io::Result<Self> {
        const END: usize = 0;
        const SIZE: usize = 1;
        const COMPRESSION: usize = 2;
        const ZSTD: usize = 0;
        const NONE: usize = 255;

        let (mut body, mut size, mut compression) = (Cursor(outer.body()), None, None);
        loop {
            match body.packed()? {
                END => break,
                SIZE => size = Some(Cursor(body.string()?).packed()?),
                COMPRESSION => compression = Some(Cursor(body.string()?).packed()?),
                _ => _ = body.string()?,
            }
        }
        let size = size.ok_or_else(|| io::Error::other("its size is missing"))?;
        let bytes = io::Cursor::new(body.take(size)?.to_vec());
        let reader: Box<dyn BufRead> = match compression {
            Some(NONE) => Box::new(bytes),
            Some(ZSTD) => Box::new(BufReader::new(zstd::Decoder::with_buffer(bytes)?)),
            _ => return Err(io::Error::other("it is compressed in an unknown way")),
        };
        Ok(Self { reader, outer })
    }

    pub fn next(&mut self, limit: usize) -> io::Result<Option<Event>> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut bytes = vec![0; HEADER_BYTES];
        self.reader.read_exact(&mut bytes)?;
        let stated = Cursor(&bytes[9..]).little_endian(4)?;
        let size = stated.max(HEADER_BYTES as u64);
        let is_cut = size > limit as u64;
        let kept = if is_cut { KEPT_BYTES } else { size as usize };
        bytes.resize(kept, 0);
        self.reader.read_exact(&mut bytes[HEADER_BYTES..])?;
        let mut rest = self.reader.by_ref().take(size - kept as u64);
        io::copy(&mut rest, &mut io::sink())?;
        Event::new(Packet { bytes, size }, self.outer.file.clone()).map(Some)
    }
}

/// What MariaDB compressed, in an event or in a column. Too much gives [`io::ErrorKind::FileTooLarge`].
pub fn inflate(bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    const ZLIB: u8 = 0x80;
    const NO_WRAPPER: u8 = 0x08;
    const GREATEST_RATIO: u64 = 1032;

    let mut input = Cursor(bytes);
    let header = input.byte()?;
    ensure(header & 0xf0 == ZLIB, "it is compressed in an unknown way")?;
    let size = input.big_endian(usize::from(header & 7))?;
    if size > limit as u64 {
        let why = format!("it unpacks to {size} bytes, which is over `max_event_bytes`");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    // No memory is reserved for more than deflate can make of these bytes.
    let most = size.min(input.0.len() as u64 * GREATEST_RATIO);
    let mut output = Vec::with_capacity(most as usize);
    let mut decoder = flate2::Decompress::new(header & NO_WRAPPER == 0);
    decoder.decompress_vec(input.0, &mut output, flate2::FlushDecompress::Finish)?;
    let why = "it does not unpack to the size that it gives";
    ensure(output.len() as u64 == size, why).map(|()| output)
}
