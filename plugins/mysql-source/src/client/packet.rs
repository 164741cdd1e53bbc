//! Joins the protocol's frames into packets.
//!
//! `mysql_common`'s codec gives up on a packet over its limit. Here such a packet is passed over,
//! so that one huge row, perhaps of a table that nobody reads, does not block the log.

use std::{io, mem};

use crate::cursor::ensure;
use crate::event::{KEPT_BYTES, Packet};

/// A frame of this length is followed by another of the same packet.
const FULL_FRAME: usize = 0xff_ffff;

#[derive(Default)]
pub struct Assembler {
    limit: u64,
    /// The number of the next frame, in either direction.
    pub sequence: u8,
    header: Vec<u8>,
    /// What is still to come of the frame, once its header is whole.
    missing: usize,
    packet: Packet,
}

impl Assembler {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit as u64,
            ..Self::default()
        }
    }

    /// Requests are always far smaller than a full frame.
    pub fn frame(&mut self, payload: &[u8]) -> Vec<u8> {
        let mut header = (payload.len() as u32).to_le_bytes();
        header[3] = self.sequence;
        self.sequence = self.sequence.wrapping_add(1);
        [&header, payload].concat()
    }

    /// Says how many of the bytes it took, and gives the packet if they complete one.
    pub fn take(&mut self, bytes: &[u8]) -> io::Result<(usize, Option<Packet>)> {
        let (header, rest) = bytes.split_at(bytes.len().min(4 - self.header.len()));
        self.header.extend_from_slice(header);
        let &[low, middle, high, sequence] = &self.header[..] else {
            return Ok((header.len(), None));
        };
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        if !header.is_empty() {
            self.begin_frame(length, sequence)?;
        }
        let body = &rest[..rest.len().min(self.missing)];
        self.missing -= body.len();
        let kept = &mut self.packet.bytes;
        let room = match self.packet.size > self.limit {
            true => KEPT_BYTES - kept.len(),
            false => body.len(),
        };
        kept.extend_from_slice(&body[..body.len().min(room)]);
        if self.missing == 0 {
            self.header.clear();
        }
        let is_whole = self.missing == 0 && length < FULL_FRAME;
        let packet = is_whole.then(|| mem::take(&mut self.packet));
        Ok((header.len() + body.len(), packet))
    }

    /// Takes back the last packet, whose memory then serves for the next.
    pub fn reuse(&mut self, mut packet: Packet) {
        packet.bytes.clear();
        self.packet.bytes = packet.bytes;
    }

    fn begin_frame(&mut self, length: usize, sequence: u8) -> io::Result<()> {
        let why = "its packets are not those of MySQL, or are out of order";
        ensure(sequence == self.sequence, why)?;
        self.sequence = sequence.wrapping_add(1);
        self.missing = length;
        self.packet.size += length as u64;
        if self.packet.size > self.limit {
            self.packet.bytes.truncate(KEPT_BYTES);
            self.packet.bytes.shrink_to(KEPT_BYTES);
        } else {
            self.packet.bytes.reserve_exact(length);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_are_whole_however_the_bytes_arrive() {
        let mut random = fastrand::Rng::with_seed(1);
        let limit = FULL_FRAME + 1;
        let sizes = [0, 1, FULL_FRAME, 7, limit, limit + 1, 300];
        let payload = |size: usize| b"0123456".repeat(size / 7 + 1)[..size].to_vec();
        let (mut sender, mut wire) = (Assembler::new(0), Vec::new());
        for size in sizes {
            let payload = payload(size);
            for start in (0..=size).step_by(FULL_FRAME) {
                wire.extend(sender.frame(&payload[start..size.min(start + FULL_FRAME)]));
            }
        }
        let (mut assembler, mut rest) = (Assembler::new(limit), &wire[..]);
        for size in sizes {
            let packet = loop {
                let piece = random.choice([1, 2, 3, 5, 65_536]).unwrap().min(rest.len());
                let (count, packet) = assembler.take(&rest[..piece]).unwrap();
                rest = &rest[count..];
                if let Some(packet) = packet {
                    break packet;
                }
            };
            assert_eq!(packet.size, size as u64);
            assert!(packet.bytes == payload(if size > limit { KEPT_BYTES } else { size }));
        }
        assert!(rest.is_empty());
        assert!(Assembler::new(limit).take(b"HTTP/1.1 400").is_err());
    }
}
