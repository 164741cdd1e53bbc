//! Frames on the wire.

use bytes::{Buf, BufMut, Bytes};
use crc::{CRC_32_ISCSI, Crc, Table};
use prost::Message as _;

use super::proto::{BaseCommand, MessageCount, MessageMetadata};

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

pub static CRC32C: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

/// An entry, as a producer sends it and a consumer gets it.
pub struct Payload {
    pub metadata: MessageMetadata,
    pub data: Vec<u8>,
}

/// What came with a delivered message.
pub enum Body {
    Sound(Box<Payload>),
    /// A producer can store what cannot be decoded, and that must not cost the connection.
    Unreadable {
        why: String,
        bytes: Vec<u8>,
        /// How many messages the broker takes it for.
        count: u32,
        /// It fails its checksum, which it passed when the broker took it.
        is_damaged: bool,
    },
}

impl Body {
    /// Whether it is a chunk, and not its message's last.
    pub fn has_sequel(&self) -> bool {
        (self.metadata())
            .is_some_and(|it| it.chunk_id() < it.num_chunks_from_msg().saturating_sub(1))
    }

    pub fn metadata(&self) -> Option<&MessageMetadata> {
        match self {
            Self::Sound(payload) => Some(&payload.metadata),
            Self::Unreadable { .. } => None,
        }
    }

    /// How many messages the broker takes it for, and its size.
    pub fn count_and_size(&self) -> (u32, usize) {
        match self {
            Self::Sound(it) => (
                it.metadata.num_messages_in_batch().max(1) as u32,
                it.data.len(),
            ),
            Self::Unreadable { bytes, count, .. } => (*count, bytes.len()),
        }
    }
}

pub fn encode(command: BaseCommand, payload: Option<Payload>) -> Bytes {
    // The length and the checksum are filled in once what they cover is there.
    let mut frame = vec![0; 4];
    put_sized(&mut frame, &command);
    if let Some(Payload { metadata, data }) = payload {
        frame.put_slice(&CHECKSUM_MAGIC);
        frame.put_u32(0);
        let start = frame.len();
        put_sized(&mut frame, &metadata);
        frame.put_slice(&data);
        let checksum = CRC32C.checksum(&frame[start..]);
        frame[start - 4..start].copy_from_slice(&checksum.to_be_bytes());
    }
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame.into()
}

/// Takes a frame without its length.
pub fn decode(mut frame: &[u8]) -> Option<(BaseCommand, Option<Body>)> {
    let command = BaseCommand::decode(take_sized(&mut frame)?).ok()?;
    let body = command.message.is_some().then(|| decode_body(frame));
    Some((command, body))
}

fn decode_body(bytes: &[u8]) -> Body {
    let (mut data, mut is_damaged) = (bytes, false);
    if let Some(rest) = bytes.strip_prefix(&CHECKSUM_MAGIC) {
        data = rest;
        is_damaged = data.try_get_u32().ok() != Some(CRC32C.checksum(data));
    }
    let metadata = take_sized(&mut data);
    let why = match metadata.map(MessageMetadata::decode) {
        _ if is_damaged => "it fails its checksum".to_owned(),
        None if bytes.is_empty() => "it is empty".to_owned(),
        None => "its metadata is cut short".to_owned(),
        Some(Err(error)) => error.to_string(),
        Some(Ok(metadata)) => {
            let data = data.to_vec();
            return Body::Sound(Box::new(Payload { metadata, data }));
        }
    };
    let count = metadata.and_then(|metadata| MessageCount::decode(metadata).ok());
    Body::Unreadable {
        why,
        bytes: bytes.to_vec(),
        count: count.unwrap_or_default().num_messages_in_batch(),
        is_damaged,
    }
}

fn put_sized(frame: &mut Vec<u8>, message: &impl prost::Message) {
    frame.put_u32(message.encoded_len() as u32);
    message.encode(frame).expect("a vector grows as needed");
}

/// Takes a length in four bytes, and that many bytes.
pub fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = bytes.try_get_u32().ok()?;
    bytes.split_off(..size as usize)
}
