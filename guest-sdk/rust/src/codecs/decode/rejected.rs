//! How a row of a Parquet or Avro file that cannot be converted appears among the lines of JSON:
//! as `!`, its value in base64 and in quotes, and the reason.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Appends the line, without its end.
#[cfg(feature = "containers")]
pub fn write(value: &[u8], why: &str, text: &mut Vec<u8>) {
    text.push(b'!');
    crate::codecs::scalar::write_base64(value, text);
    text.extend(why.replace(char::is_control, " ").bytes());
}

/// The value and the reason, if this is such a line.
#[inline]
pub fn parse(line: &[u8]) -> Option<(Vec<u8>, &str)> {
    let line = str::from_utf8(line.strip_prefix(b"!\"")?).ok()?;
    let (value, why) = line.split_once('"')?;
    Some((STANDARD.decode(value).ok()?, why))
}
