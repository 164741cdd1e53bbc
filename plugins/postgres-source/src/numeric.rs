//! Decimal numbers of any size, in a form that sorts bytewise.
//!
//! The first byte is a class. A finite number other than zero is then `0.DIGITS` times a power of
//! ten: that power, the digits with no zeros at either end, and a NUL. For a negative number all
//! those bits are inverted.

const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;

/// The classes with one member. PostgreSQL puts NaN last.
const SINGLES: [(u8, &str); 4] = [(0, "-Infinity"), (ZERO, "0"), (4, "Infinity"), (5, "NaN")];

/// The powers that PostgreSQL can store.
const POWERS: std::ops::RangeInclusive<i32> = -16_383..=131_072;

/// `text` is as the server writes it, with no exponent.
pub fn encode(text: &[u8], id: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(text);
    if let Some((class, _)) = SINGLES.iter().find(|(_, name)| *name == text) {
        return id.push(*class);
    }
    let (class, mask, magnitude) = match text.strip_prefix('-') {
        Some(magnitude) => (NEGATIVE, 0xff, magnitude),
        None => (POSITIVE, 0, &*text),
    };
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches('0');
    if digits.is_empty() {
        return id.push(ZERO);
    }
    let power = (digits.len() as i32 - fraction.len() as i32) ^ i32::MIN;
    let body = power.to_be_bytes().into_iter();
    let body = body.chain(digits.trim_end_matches('0').bytes()).chain([0]);
    id.push(class);
    id.extend(body.map(|byte| byte ^ mask));
}

/// Takes one number from the start of `rest`, and gives its text.
pub fn decode(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let (sign, mask) = match *rest.split_off_first()? {
        NEGATIVE => ("-", 0xff),
        POSITIVE => ("", 0),
        class => return Some(SINGLES.iter().find(|single| single.0 == class)?.1.into()),
    };
    let power: [u8; 4] = rest.split_off(..4)?.try_into().ok()?;
    let power = i32::from_be_bytes(power.map(|byte| byte ^ mask)) ^ i32::MIN;
    let digits = rest.split_off(..rest.iter().position(|&byte| byte == mask)?)?;
    rest.split_off_first();
    let digits: String = digits.iter().map(|byte| char::from(byte ^ mask)).collect();
    let is_normal = digits.bytes().all(|digit| digit.is_ascii_digit())
        && !digits.is_empty()
        && digits.trim_matches('0') == digits;
    if !is_normal || !POWERS.contains(&power) {
        return None;
    }
    let text = match usize::try_from(power) {
        Ok(point) if point >= digits.len() => {
            format!("{sign}{digits}{}", "0".repeat(point - digits.len()))
        }
        Ok(point @ 1..) => format!("{sign}{}.{}", &digits[..point], &digits[point..]),
        _ => format!("{sign}0.{}{digits}", "0".repeat(-power as usize)),
    };
    Some(text.into())
}
