//! Finds the end of a run of bytes, sixteen at a time. Most runs end within the first sixteen, and
//! so take no loop: the host checks its clock at the top of each.

use wide::{i8x16, u8x16};

const LANES: usize = 16;

/// The offset of the first byte from `at` on that is not a digit.
#[inline(always)]
pub fn digits(text: &[u8], at: usize) -> usize {
    end(text, at, |bytes| {
        bytes.simd_lt(each(b'0')) | bytes.simd_gt(each(b'9'))
    })
}

/// The same for the ASCII that a string holds without an escape.
#[inline(always)]
pub fn ascii(text: &[u8], at: usize) -> usize {
    // The lanes are signed, so bytes beyond ASCII are below a space too.
    end(text, at, |bytes| marks(bytes) | bytes.simd_lt(each(b' ')))
}

/// The same with bytes beyond ASCII, which may or may not be UTF-8.
#[inline(always)]
pub fn unescaped(text: &[u8], at: usize) -> usize {
    end(text, at, |bytes| {
        marks(bytes) | (bytes & each(!0x1f)).simd_eq(each(0))
    })
}

#[inline(always)]
fn marks(bytes: i8x16) -> i8x16 {
    bytes.simd_eq(each(b'"')) | bytes.simd_eq(each(b'\\'))
}

/// `stops` sets the lanes that end the run. So does the end of the text.
#[inline(always)]
fn end(text: &[u8], at: usize, stops: impl Fn(i8x16) -> i8x16) -> usize {
    if let Some(bytes) = text.get(at..at + LANES).and_then(<[u8]>::first_chunk)
        && let found @ 1.. = stops(lanes(bytes)).to_bitmask()
    {
        return at + found.trailing_zeros() as usize;
    }
    far_end(text, at, stops)
}

#[inline(never)]
fn far_end(text: &[u8], mut at: usize, stops: impl Fn(i8x16) -> i8x16) -> usize {
    while let Some(bytes) = text[at..].first_chunk() {
        if let found @ 1.. = stops(lanes(bytes)).to_bitmask() {
            return at + found.trailing_zeros() as usize;
        }
        at += LANES;
    }
    let last = text.last_chunk().map_or_else(|| padded(text), lanes);
    let found = stops(last).to_bitmask() | 1 << LANES;
    at + (found >> (LANES - (text.len() - at))).trailing_zeros() as usize
}

/// Puts a short text into the last lanes.
fn padded(text: &[u8]) -> i8x16 {
    let mut bytes = [0; LANES];
    bytes[LANES - text.len()..].copy_from_slice(text);
    lanes(&bytes)
}

#[inline(always)]
fn lanes(bytes: &[u8; LANES]) -> i8x16 {
    u8x16::from_array(*bytes).cast_signed()
}

#[inline(always)]
fn each(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_ends_at_any_other_byte_wherever_that_is() {
        type Run = (fn(&[u8], usize) -> usize, fn(u8) -> bool);
        let runs: [Run; 3] = [
            (digits, |byte| byte.is_ascii_digit()),
            (ascii, |byte| {
                (0x20..0x80).contains(&byte) && !b"\"\\".contains(&byte)
            }),
            (unescaped, |byte| byte >= 0x20 && !b"\"\\".contains(&byte)),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let mut text = vec![b'7'; random.usize(1..50)];
            let place = random.usize(..text.len());
            text[place] = random.u8(..);
            let at = random.usize(..=text.len());
            for (end, belongs) in runs {
                let length = text[at..].iter().take_while(|&&byte| belongs(byte)).count();
                assert_eq!(end(&text, at), at + length, "{text:?} from {at}");
            }
        }
    }
}
