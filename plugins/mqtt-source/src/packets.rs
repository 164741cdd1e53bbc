//! The packets of a subscriber, in MQTT 5 and 3.1.1.

use std::io::{self, ErrorKind};

use crate::settings::Version;

pub const PING: [u8; 2] = [0xc0, 0];
pub const DISCONNECT: [u8; 2] = [0xe0, 0];

/// How many messages the broker may send ahead of the acknowledgements. Mosquitto would otherwise send
/// 20, and drop what its queue cannot hold. It is under half of all packet ids, so that behind and ahead
/// can be told apart.
pub const WINDOW: u16 = 32_000;

pub const SERVER_KEEP_ALIVE: u8 = 0x13;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
const SESSION_EXPIRY: u8 = 0x11;
const USER_PROPERTY: u8 = 0x26;

/// What a packet may have besides its payload, before it is cut short.
const MAX_HEAD_BYTES: usize = 256 << 10;

pub enum Packet {
    /// Each property is an id and its bytes.
    Connected {
        has_session: bool,
        reason: u8,
        properties: Vec<(u8, Vec<u8>)>,
    },
    Message(Message),
    /// A reason for each filter.
    Subscribed(Vec<u8>),
    Disconnected(u8),
    Other,
}

pub struct Message {
    pub topic: String,
    /// None at QoS 0.
    pub packet_id: Option<u16>,
    pub is_repeat: bool,
    pub is_retained: bool,
    pub user_properties: Vec<(String, Vec<u8>)>,
    pub payload: Vec<u8>,
    /// Of the payload, of which less may have been kept.
    pub length: usize,
}

pub struct Login<'a> {
    pub client_id: &'a str,
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive: u16,
    pub is_persistent: bool,
}

pub fn connect(version: Version, login: &Login<'_>) -> Vec<u8> {
    let flags = u8::from(login.user.is_some()) << 7
        | u8::from(login.password.is_some()) << 6
        | u8::from(!login.is_persistent) << 1;
    let mut body = string("MQTT");
    body.extend([if version == Version::V5 { 5 } else { 4 }, flags]);
    body.extend(login.keep_alive.to_be_bytes());
    if version == Version::V5 {
        let expiry = if login.is_persistent { u32::MAX } else { 0 };
        let (expiry, window) = (expiry.to_be_bytes(), WINDOW.to_be_bytes());
        let properties = [&[SESSION_EXPIRY][..], &expiry, &[RECEIVE_MAXIMUM], &window].concat();
        body.extend(with_length(&properties));
    }
    let texts = [Some(login.client_id), login.user, login.password];
    body.extend(texts.into_iter().flatten().flat_map(string));
    packet(0x10, &body)
}

/// At QoS 1. In MQTT 5, retained messages come only if the subscription is new.
pub fn subscribe(version: Version, filters: &[&str], wants_retained: bool) -> Vec<u8> {
    let options = match version {
        Version::V5 if wants_retained => 0x11,
        Version::V5 => 0x21,
        Version::V3 => 0x01,
    };
    let filters = filters
        .iter()
        .map(|it| [string(it), vec![options]].concat());
    request(0x82, 1, version, filters)
}

pub fn unsubscribe(version: Version, filters: &[&str]) -> Vec<u8> {
    request(0xa2, 2, version, filters.iter().map(|it| string(it)))
}

pub fn acknowledge(packet_id: u16) -> [u8; 4] {
    let [high, low] = packet_id.to_be_bytes();
    [0x40, 2, high, low]
}

fn request(kind: u8, id: u8, version: Version, items: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let no_properties = (version == Version::V5).then_some(0);
    let body = [0, id].into_iter().chain(no_properties);
    packet(kind, &Vec::from_iter(body.chain(items.flatten())))
}

fn packet(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], with_length(body)].concat()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    let (mut out, mut rest) = (Vec::new(), bytes.len());
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [&out[..], &[rest as u8], bytes].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

/// Makes packets of bytes as they come, and holds no more of one than a record could use.
pub struct Reader {
    version: Version,
    max_bytes: usize,
    buffer: Vec<u8>,
    /// What is still to come of a packet that was cut short.
    unwanted: usize,
}

impl Reader {
    pub fn new(version: Version, max_payload: usize) -> Self {
        Self {
            version,
            max_bytes: max_payload.saturating_add(MAX_HEAD_BYTES),
            buffer: Vec::new(),
            unwanted: 0,
        }
    }

    pub fn is_within_a_packet(&self) -> bool {
        !self.buffer.is_empty() || self.unwanted > 0
    }

    pub fn take(&mut self, bytes: &[u8], packets: &mut Vec<Packet>) -> io::Result<()> {
        let malformed = || io::Error::new(ErrorKind::InvalidData, "what it sent is not MQTT");
        self.buffer.extend_from_slice(bytes);
        let mut start = 0;
        loop {
            let dropped = self.unwanted.min(self.buffer.len() - start);
            (start, self.unwanted) = (start + dropped, self.unwanted - dropped);
            let mut rest = Cursor(&self.buffer[start..]);
            let Some((kind, length)) = rest.byte().zip(rest.length()) else {
                if self.buffer.len() - start >= 5 {
                    return Err(malformed());
                }
                break;
            };
            let Some(body) = rest.bytes(length.min(self.max_bytes)) else {
                break;
            };
            (start, self.unwanted) = (self.buffer.len() - rest.0.len(), length - body.len());
            packets.push(self.parse(kind, Cursor(body)).ok_or_else(malformed)?);
        }
        self.buffer.drain(..start);
        Ok(())
    }

    fn parse(&self, kind: u8, mut body: Cursor<'_>) -> Option<Packet> {
        let properties = |body: &mut Cursor<'_>| match self.version {
            Version::V5 => body.properties(),
            Version::V3 => Some(Vec::new()),
        };
        Some(match kind {
            0x20 => Packet::Connected {
                has_session: body.byte()? & 1 == 1,
                reason: body.byte()?,
                // A broker that lacks MQTT 5 refuses it with none.
                properties: properties(&mut body).unwrap_or_default(),
            },
            // At QoS 0 or 1.
            0x30..=0x3f if kind & 4 == 0 => {
                let topic = String::from_utf8_lossy(body.string()?).into();
                let packet_id = if kind & 2 != 0 {
                    Some(body.number()?)
                } else {
                    None
                };
                let properties = properties(&mut body);
                let is_cut_in_head = properties.is_none() && self.unwanted > 0;
                let pairs = properties.or(is_cut_in_head.then(Vec::new))?.into_iter();
                let pairs = pairs.filter(|it| it.0 == USER_PROPERTY).map(|(_, pair)| {
                    let mut pair = Cursor(&pair);
                    let name = String::from_utf8_lossy(pair.string()?).into();
                    Some((name, pair.string()?.to_vec()))
                });
                Packet::Message(Message {
                    topic,
                    packet_id,
                    is_repeat: kind & 8 != 0,
                    is_retained: kind & 1 != 0,
                    user_properties: pairs.collect::<Option<_>>()?,
                    payload: body.0.to_vec(),
                    length: body.0.len() + self.unwanted,
                })
            }
            0x90 => {
                body.number().and(properties(&mut body))?;
                Packet::Subscribed(body.0.to_vec())
            }
            0xe0 => Packet::Disconnected(body.byte().unwrap_or(0)),
            0xb0 | 0xd0 => Packet::Other,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.bytes(length.into())
    }

    fn length(&mut self) -> Option<usize> {
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            length |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(length);
            }
        }
        None
    }

    fn properties(&mut self) -> Option<Vec<(u8, Vec<u8>)>> {
        let length = self.length()?;
        let (mut rest, mut all) = (Cursor(self.bytes(length)?), Vec::new());
        while let Some(id) = rest.byte() {
            let start = rest.0;
            match id {
                0x01 | 0x17 | 0x19 | 0x24 | 0x25 | 0x28..=0x2a => _ = rest.byte()?,
                0x13 | 0x21..=0x23 => _ = rest.number()?,
                0x02 | 0x11 | 0x18 | 0x27 => _ = rest.bytes(4)?,
                0x0b => _ = rest.length()?,
                USER_PROPERTY => _ = rest.string().and(rest.string())?,
                _ => _ = rest.string()?,
            }
            all.push((id, start[..start.len() - rest.0.len()].to_vec()));
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(packet_id: u8, payload: &[u8]) -> Vec<u8> {
        let pair = [vec![USER_PROPERTY], string("unit"), string("K")].concat();
        let body = [
            &string("a/b")[..],
            &[0, packet_id],
            &with_length(&pair),
            payload,
        ];
        packet(0x32, &body.concat())
    }

    #[test]
    fn packets_are_the_same_however_the_bytes_come() {
        let large = vec![b'x'; 2 * MAX_HEAD_BYTES];
        let bytes = [publish(1, b"one"), publish(2, &large), publish(3, b"")].concat();
        for size in [1, 7, 1 << 16, bytes.len()] {
            let (mut reader, mut packets) = (Reader::new(Version::V5, 10), Vec::new());
            for piece in bytes.chunks(size) {
                reader.take(piece, &mut packets).unwrap();
                assert!(reader.buffer.len() < MAX_HEAD_BYTES + 20);
            }
            let found = Vec::from_iter(packets.iter().map(|packet| match packet {
                Packet::Message(it) => {
                    (it.packet_id.unwrap(), it.length, &*it.user_properties[0].1)
                }
                _ => panic!("only messages were sent"),
            }));
            let unit = &b"K"[..];
            assert_eq!(found, [(1, 3, unit), (2, large.len(), unit), (3, 0, unit)]);
        }
    }

    #[test]
    fn damaged_packets_are_errors() {
        for bytes in [
            &[0x30, 0xff, 0xff, 0xff, 0xff][..],
            &[0x32, 2, 0, 9],
            &[0x70, 0],
        ] {
            let taken = Reader::new(Version::V5, 10).take(bytes, &mut Vec::new());
            assert_eq!(taken.unwrap_err().kind(), ErrorKind::InvalidData);
        }
    }
}
