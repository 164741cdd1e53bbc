//! Integers of seven bits a byte, as Avro and Protobuf write them.

/// Takes one off the front. `None` if it is cut off, or has over 64 bits.
#[inline]
pub(super) fn read(bytes: &mut &[u8]) -> Option<u64> {
    let mut byte = *bytes.split_off_first()?;
    let (mut number, mut shift) = (u64::from(byte & 0x7f), 7);
    while byte >= 0x80 {
        byte = *bytes
            .split_off_first()
            .filter(|&&byte| shift < 63 || byte < 2)?;
        number |= u64::from(byte & 0x7f) << shift;
        shift += 7;
    }
    Some(number)
}

#[inline]
pub(super) fn write(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Puts the length of `out[start..]` before it, in the form that `form` gives.
pub(super) fn prefix_length(start: usize, form: fn(u64) -> u64, out: &mut Vec<u8>) {
    let end = out.len();
    write(form((end - start) as u64), out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
}

/// Makes a number that is near zero short, whatever its sign.
#[inline]
pub(super) fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63).cast_unsigned()
}

#[inline]
pub(super) fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}
