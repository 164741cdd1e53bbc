//! Runs of NUL bytes where a line should begin, such as the holes of a sparse file.
//!
//! A writer that does not append goes on at its old offset after `copytruncate`, and the file
//! system fills the gap with NULs. A crash can leave such a gap too. Nobody wrote them.

use wide::i8x16;

use crate::codecs::decode::input::{Input, ReadResult};

/// A schema registry puts a NUL and a four-byte id before a value.
pub const FRAMING: usize = 5;

/// The end of a leading hole is found to within this many bytes.
const PROBE: u64 = 512;

/// A leading hole is read through for this many chunks, which is quick, and only probed beyond.
const SCANNED_CHUNKS: u64 = 128;

const LONGEST_READ: u64 = 64 << 10;

/// How many NULs `bytes` start with.
pub fn length(bytes: &[u8]) -> usize {
    let blocks = bytes.as_chunks::<16>().0.iter();
    let whole = 16 * blocks.take_while(|block| **block == [0; 16]).count();
    whole + bytes[whole..].iter().take_while(|&&byte| byte == 0).count()
}

/// Whether the NULs that `line` starts with are part of a binary number, and so no hole.
/// Gives `None` if more of the line is needed.
pub fn is_framing(line: &[u8]) -> Option<bool> {
    let nuls = length(line);
    if !(1..FRAMING).contains(&nuls) {
        return Some(false);
    }
    match line.get(nuls)? {
        b'\t' | b'\n' | b'\r' | 0x1b => Some(false),
        ..b' ' => Some(true),
        _ if nuls == 1 || line.iter().take(FRAMING).any(|&byte| byte == b'\n') => Some(false),
        _ => line.get(FRAMING).map(|first| b"{[".contains(first)),
    }
}

/// How much of `lines` is valid UTF-8 in which no line starts with a NUL.
pub fn plain_length(lines: &[u8]) -> usize {
    // One pass settles both for ASCII, as other bytes are negative in signed lanes.
    let is_ascii = |block: &&[u8; 256]| {
        let lanes = |bytes: &[u8; 16]| i8x16::from_array(bytes.map(u8::cast_signed));
        let one = i8x16::splat(1);
        let least = block.as_chunks().0.iter().map(lanes).fold(one, i8x16::min);
        least.simd_lt(one).to_bitmask() == 0
    };
    let ascii = 256 * lines.as_chunks().0.iter().take_while(is_ascii).count();
    let valid = ascii
        + simdutf8::compat::from_utf8(&lines[ascii..])
            .map_or_else(|error| error.valid_up_to(), str::len);
    memchr::memchr_iter(0, &lines[ascii..valid])
        .map(|index| ascii + index)
        .find(|&at| at == 0 || lines[at - 1] == b'\n')
        .unwrap_or(valid)
}

/// An offset just short of the end of the hole that an input starts with, or 0. A probe may land in
/// a later hole, so this is good for taking a sample, and no more. Without `probes`, it may fall
/// far short of the end of a large hole.
pub fn leading<I: Input>(input: &I, probes: bool) -> ReadResult<u64> {
    let mut offset = 0;
    while offset < SCANNED_CHUNKS * I::CHUNK {
        let end = offset + offset.clamp(PROBE, LONGEST_READ);
        offset += length(&input.read(offset, end.min(input.size()))?) as u64;
        if offset < end {
            return Ok(offset / PROBE * PROBE);
        }
    }
    let (mut step, mut is_bounded) = (PROBE, false);
    while probes && step >= PROBE {
        let end = offset + step;
        if end <= input.size() && length(&input.read(end - PROBE, end)?) as u64 == PROBE {
            offset = end;
        } else {
            is_bounded = true;
        }
        step = if is_bounded { step / 2 } else { step * 2 };
    }
    Ok(offset)
}
