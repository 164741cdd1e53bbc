//! The checksum of an input's first bytes, which every id carries.
//!
//! It is a sum over its 8-byte words, each mixed with its offset, the last padded with
//! zeros. Unlike a stock hash it costs next to nothing to finish at every line, its whole state
//! is its value, and it can be moved forwards or backwards from any id. It detects accidents, not
//! forgeries. Being stored, it must never change.

use std::hint::black_box;

pub const WORD: u64 = 8;

const KEY: u64 = 0x9e37_79b9_7f4a_7c15;

/// Bytes of an input, starting at an offset that is a multiple of [`WORD`].
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A checksum on its way through an input.
#[derive(Clone, Copy, Default)]
pub struct Checksum {
    /// The whole words before this offset are in `sum`.
    offset: u64,
    sum: u64,
}

impl Checksum {
    /// Goes on from `value`, the checksum at `end`.
    pub fn resume(value: u64, end: u64, span: Span) -> Checksum {
        Checksum {
            offset: align(end),
            sum: value.wrapping_sub(last_word(span, end)),
        }
    }

    /// Takes in the whole words before `end`, unless it is past them already.
    #[inline(always)]
    pub fn advance(&mut self, span: Span, end: u64) {
        let end = align(end);
        if end <= self.offset {
            return;
        }
        let bytes = &span.bytes[(self.offset - span.offset) as usize..(end - span.offset) as usize];
        let added = sum(bytes.as_chunks().0, key(self.offset));
        self.sum = self.sum.wrapping_add(added);
        self.offset = end;
    }

    /// The checksum of every byte before `end`.
    #[inline(always)]
    pub fn at(&mut self, span: Span, end: u64) -> u64 {
        self.advance(span, end);
        self.sum.wrapping_add(last_word(span, end))
    }
}

/// What the bytes from `start` to `end` add to a checksum.
pub fn between(span: Span, start: u64, end: u64) -> u64 {
    Checksum::resume(0, start, span).at(span, end)
}

#[inline]
pub fn align(offset: u64) -> u64 {
    offset & !(WORD - 1)
}

/// Apart from its callers, so that its values stay in registers.
#[inline(never)]
fn sum(words: &[[u8; 8]], mut key: u64) -> u64 {
    let mut sum = 0_u64;
    let mut add = |word: &[u8; 8]| {
        sum = sum.wrapping_add(mix(u64::from_le_bytes(*word) ^ key));
        key = key.wrapping_add(KEY.wrapping_mul(WORD));
        // Stops the compiler from using SIMD, whose 64-bit product takes eight instructions.
        black_box(());
    };
    // Four to a turn, since the host checks its clock at the top of every loop.
    let (blocks, rest) = words.as_chunks::<4>();
    for block in blocks {
        block.iter().for_each(&mut add);
    }
    (0..3).filter_map(|index| rest.get(index)).for_each(add);
    sum
}

#[inline(always)]
fn last_word(span: Span, end: u64) -> u64 {
    let length = (end % WORD) as usize;
    if length == 0 {
        return 0;
    }
    let bytes = &span.bytes[(align(end) - span.offset) as usize..];
    let word = match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => bytes
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    mix(word & ((1 << (8 * length)) - 1) ^ key(align(end)))
}

#[inline(always)]
fn key(offset: u64) -> u64 {
    (offset + 1).wrapping_mul(KEY)
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let word = word.wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 32
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const TEXT: &[u8] = b"the quick brown fox jumps over the lazy dog\n";

    fn of(bytes: &[u8]) -> u64 {
        between(Span { offset: 0, bytes }, 0, bytes.len() as u64)
    }

    #[test]
    fn the_stored_value_never_changes() {
        assert_eq!(of(TEXT), 0x09c3_645e_9063_5ff3);
    }

    #[test]
    fn goes_on_from_any_offset() {
        for start in 0..TEXT.len() {
            let offset = align(start as u64);
            let bytes = &TEXT[offset as usize..];
            for end in start..TEXT.len() {
                let rest = between(Span { offset, bytes }, start as u64, end as u64);
                assert_eq!(of(&TEXT[..start]).wrapping_add(rest), of(&TEXT[..end]));
            }
        }
    }

    #[test]
    fn any_two_changed_digits_change_it() {
        let mut seen = HashSet::new();
        for first in 0..32 {
            for second in first + 1..32 {
                for digits in 0..81 {
                    let mut text = [b'0'; 32];
                    text[first] += 1 + digits / 9;
                    text[second] += 1 + digits % 9;
                    assert!(seen.insert(of(&text)), "{text:?}");
                }
            }
        }
    }
}
