//! Turns records into lines.

use crate::{Error, Record, Result, Size, code};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use wide::u8x16;

/// How a record becomes a line: `Lines` is the value alone, and `Envelope` is a JSON object of the
/// key, value, headers and timestamp.
#[allow(missing_docs, reason = "docs on the cases would change the schema")]
#[derive(Clone, Copy, Default, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Format {
    #[default]
    Lines,
    Envelope,
}

/// Writes records as lines.
pub struct Encoder {
    format: Format,
    max_record_bytes: usize,
}

impl Encoder {
    /// An encoder that rejects a value over `max_record_bytes`.
    pub fn new(format: Format, max_record_bytes: Option<Size>) -> Self {
        Self {
            format,
            max_record_bytes: max_record_bytes.map_or(usize::MAX, Size::as_usize),
        }
    }

    /// Appends the record and a newline, or rejects it and appends nothing.
    #[inline(always)]
    pub fn encode(&self, record: Record<'_>, out: &mut Vec<u8>) -> Result<()> {
        if self.needs_only_values() {
            return self.encode_value(record.value(), out);
        }
        self.check_size(record)?;
        envelope(record, out);
        out.push(b'\n');
        Ok(())
    }

    /// Whether [`encode_value`](Self::encode_value) does the same as `encode`.
    pub fn needs_only_values(&self) -> bool {
        matches!(self.format, Format::Lines)
    }

    /// Appends a value as a line. A loop over this spares itself the rest of each record.
    #[inline(always)]
    pub fn encode_value(&self, value: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
        let value = value.ok_or_else(|| not_a_line("is null"))?;
        if value.len() > self.max_record_bytes {
            return Err(too_large(value.len(), self.max_record_bytes));
        }
        if !append_one_line(value, out) {
            return Err(not_a_line("has more than one line"));
        }
        out.push(b'\n');
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn check_size(&self, record: Record<'_>) -> Result<()> {
        match record.value().map_or(0, <[u8]>::len) {
            length if length > self.max_record_bytes => {
                Err(too_large(length, self.max_record_bytes))
            }
            _ => Ok(()),
        }
    }
}

/// Appends `value` unless it has a line end. A short one takes no loop, and no copy whose length
/// varies, which is a call out of the sandbox.
#[inline(always)]
fn append_one_line(value: &[u8], out: &mut Vec<u8>) -> bool {
    match value.len() {
        16..32 => append_ends::<16>(value, out),
        32..64 => append_ends::<32>(value, out),
        64..=128 => append_ends::<64>(value, out),
        _ if memchr::memchr(b'\n', value).is_some() => false,
        _ => {
            out.extend_from_slice(value);
            true
        }
    }
}

/// For a value of `N` to twice `N` bytes.
#[inline(always)]
fn append_ends<const N: usize>(value: &[u8], out: &mut Vec<u8>) -> bool {
    let (start, rest) = (out.len(), value.len() - N);
    let (head, tail) = (&value[..N], &value[rest..][..N]);
    let line_ends = |bytes: &[u8; 16]| u8x16::from_array(*bytes).simd_eq(u8x16::splat(b'\n'));
    let pairs = head.as_chunks().0.iter().zip(tail.as_chunks().0);
    let found = pairs.fold(u8x16::splat(0), |found, (a, b)| {
        found | line_ends(a) | line_ends(b)
    });
    if found.any() {
        return false;
    }
    out.extend_from_slice(head);
    out.truncate(start + rest);
    out.extend_from_slice(tail);
    true
}

#[cold]
fn too_large(length: usize, limit: usize) -> Error {
    let message = format!("the value is {length} bytes, over max_record_bytes = {limit}");
    Error::bad_record(code::RECORD_TOO_LARGE, message)
        .with_detail("size", length)
        .with_detail("limit", limit)
}

#[cold]
fn not_a_line(fault: &str) -> Error {
    let message = format!(
        "the value {fault}, which format = \"lines\" cannot hold; use format = \"envelope\""
    );
    Error::bad_record(code::INVALID_RECORD, message)
}

fn envelope(record: Record<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    member("key", record.key(), out);
    out.push(b',');
    member("value", record.value(), out);
    out.extend_from_slice(b",\"headers\":[");
    for (index, (name, value)) in record.headers().iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(b"{\"name\":");
        json(name, out);
        out.push(b',');
        member("value", value, out);
        out.push(b'}');
    }
    out.extend_from_slice(b"],\"timestamp\":");
    json(record.timestamp(), out);
    out.push(b'}');
}

fn member(name: &str, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(name.as_bytes());
    let text = bytes.map(|bytes| simdutf8::basic::from_utf8(bytes).map_err(|_| bytes));
    match text.transpose() {
        Ok(text) => {
            out.extend_from_slice(b"\":");
            json(text, out);
        }
        Err(binary) => {
            out.extend_from_slice(b"_base64\":\"");
            let start = out.len();
            out.resize(start + binary.len().div_ceil(3) * 4, 0);
            STANDARD
                .encode_slice(binary, &mut out[start..])
                .expect("there is room for the text");
            out.push(b'"');
        }
    }
}

fn json(value: impl serde::Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &value).expect("text and numbers always serialise into memory");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(format: Format, record: Record<'_>) -> Result<String> {
        let mut out = Vec::new();
        let result = Encoder::new(format, Some(Size(4))).encode(record, &mut out);
        assert_eq!(result.is_err(), out.is_empty());
        result.map(|()| String::from_utf8(out).unwrap())
    }

    fn record(value: &[u8]) -> Record<'_> {
        Record::new("t", b"1", value)
    }

    #[test]
    fn the_limit_is_on_the_value_alone() {
        assert_eq!(encode(Format::Lines, record(b"1234")).unwrap(), "1234\n");
        assert_eq!(encode(Format::Lines, record(b"")).unwrap(), "\n");
        encode(
            Format::Envelope,
            record(b"1234").with_key(Some(b"a long key")),
        )
        .unwrap();
        for format in [Format::Lines, Format::Envelope] {
            assert_eq!(
                encode(format, record(b"12345")).unwrap_err().code,
                "record-too-large"
            );
        }
    }

    #[test]
    fn what_is_not_one_line_needs_an_envelope() {
        for record in [
            record(b"a\nb"),
            record(b"a\n"),
            record(b"").with_value(None),
        ] {
            let error = encode(Format::Lines, record).unwrap_err();
            assert_eq!(error.code, "invalid-record");
            assert!(error.message.contains("format = \"envelope\""));
            assert_eq!(encode(Format::Envelope, record).unwrap().lines().count(), 1);
        }
    }

    #[test]
    fn a_line_of_any_length_is_copied_whole_and_a_line_end_is_found_anywhere() {
        for length in 0..140 {
            let value: Vec<u8> = (32..).take(length).collect();
            let mut out = vec![7];
            for index in 0..length {
                let mut broken = value.clone();
                broken[index] = b'\n';
                assert!(!append_one_line(&broken, &mut out), "{length} {index}");
            }
            assert!(append_one_line(&value, &mut out));
            assert_eq!(out, [&[7], &value[..]].concat());
        }
    }

    #[test]
    fn an_envelope_tells_null_empty_and_binary_apart() {
        let headers: [(&str, Option<&[u8]>); 3] =
            [("a\"", None), ("a\"", Some(b"")), ("b", Some(b"\xff\x00"))];
        for (record, expected) in [
            (
                record(b"").with_value(None),
                r#"{"key":null,"value":null,"headers":[],"timestamp":null}"#,
            ),
            (
                record(b"\xff").with_key(Some(b"")).with_timestamp(Some(-5)),
                r#"{"key":"","value_base64":"/w==","headers":[],"timestamp":-5}"#,
            ),
            (
                record("é\n".as_bytes())
                    .with_key(Some(b"\x80ab"))
                    .with_headers(&headers),
                concat!(
                    r#"{"key_base64":"gGFi","value":"é\n","headers":[{"name":"a\"","value":null},"#,
                    r#"{"name":"a\"","value":""},{"name":"b","value_base64":"/wA="}],"#,
                    r#""timestamp":null}"#
                ),
            ),
        ] {
            assert_eq!(
                encode(Format::Envelope, record).unwrap().trim_end(),
                expected
            );
        }
    }
}
