//! Text encodings: telling them, finding ASCII characters in them, and turning them into UTF-8.

use encoding_rs::{BIG5, DecoderResult, GB18030, GBK, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE};

use super::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    /// Bytes, passed on as they are.
    Binary,
    Other(&'static encoding_rs::Encoding),
}

/// How an encoding stores an ASCII character.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Byte,
    LittleEndian,
    BigEndian,
}

impl Encoding {
    pub fn named(label: &str) -> Option<Encoding> {
        let label = label.to_ascii_lowercase();
        let label = match label.as_str() {
            "binary" => return Some(Encoding::Binary),
            "latin-1" => "latin1",
            "utf-8-sig" => "utf-8",
            "cp932" | "shift-jis" => "shift_jis",
            "cp949" => "euc-kr",
            other => other,
        };
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes())?;
        let usable = encoding.is_ascii_compatible() || encoding == UTF_16LE || encoding == UTF_16BE;
        usable.then(|| Encoding::from(encoding))
    }

    /// The encoding of an input that starts with `head`, and the length of its byte-order mark.
    /// The error says what is wrong with it.
    pub fn detect(head: &[u8], setting: Option<Encoding>) -> Result<(Encoding, usize), String> {
        if setting == Some(Encoding::Binary) {
            return Ok((Encoding::Binary, 0));
        }
        let utf16 = "looks like UTF-16 with no byte-order mark; if it is, set encoding =";
        match (encoding_rs::Encoding::for_bom(head), setting, head) {
            (.., [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..]) => {
                Err("is in UTF-32, which cannot be read; save it as UTF-8".into())
            }
            (Some((encoding, length)), ..) => Ok((encoding.into(), length)),
            (None, Some(encoding), _) => Ok((encoding, 0)),
            (None, None, [1..=255, 0, 1..=255, 0, ..]) => Err(format!("{utf16} \"utf-16le\"")),
            (None, None, [0, 1..=255, 0, 1..=255, ..]) => Err(format!("{utf16} \"utf-16be\"")),
            (None, None, _) => Ok((Encoding::Utf8, 0)),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Encoding::Utf8 => "UTF-8",
            Encoding::Binary => "binary",
            Encoding::Other(encoding) => encoding.name(),
        }
    }

    /// Whether the byte of a backslash can be the second of another character.
    pub fn hides_backslashes(self) -> bool {
        matches!(self, Encoding::Other(it) if [SHIFT_JIS, BIG5, GBK, GB18030].contains(&it))
    }

    #[inline]
    pub fn unit(self) -> Unit {
        match self {
            Encoding::Other(encoding) if encoding == UTF_16LE => Unit::LittleEndian,
            Encoding::Other(encoding) if encoding == UTF_16BE => Unit::BigEndian,
            _ => Unit::Byte,
        }
    }

    /// Gives `raw` as UTF-8 of at most `limit` bytes, in `scratch` if it had to be converted.
    pub fn decode<'a>(
        self,
        raw: &'a [u8],
        limit: usize,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Fault> {
        let text = match self {
            Encoding::Utf8 if raw.len() <= limit && simdutf8::basic::from_utf8(raw).is_err() => {
                return Err(Fault::NotText);
            }
            Encoding::Utf8 | Encoding::Binary => raw,
            Encoding::Other(encoding) => {
                // A byte becomes at most three, and the decoder wants room for one more character.
                let room = raw.len().saturating_mul(3).min(limit) + 4;
                grow(scratch, room);
                let mut decoder = encoding.new_decoder_without_bom_handling();
                match decoder.decode_to_utf8_without_replacement(raw, &mut scratch[..room], true) {
                    (DecoderResult::InputEmpty, _, length) => &scratch[..length],
                    (DecoderResult::OutputFull, ..) => return Err(Fault::TooLarge),
                    (DecoderResult::Malformed(..), ..) => return Err(Fault::NotText),
                }
            }
        };
        if text.len() > limit {
            return Err(Fault::TooLarge);
        }
        Ok(text)
    }

    /// Gives `raw` as UTF-8, with a replacement character for whatever is malformed.
    pub fn decode_lossily(self, raw: &[u8]) -> String {
        match self {
            Encoding::Other(encoding) => encoding.decode_without_bom_handling(raw).0.into_owned(),
            _ => String::from_utf8_lossy(raw).into_owned(),
        }
    }
}

impl From<&'static encoding_rs::Encoding> for Encoding {
    fn from(encoding: &'static encoding_rs::Encoding) -> Encoding {
        match encoding == UTF_8 {
            true => Encoding::Utf8,
            false => Encoding::Other(encoding),
        }
    }
}

impl Unit {
    #[inline]
    pub fn size(self) -> u64 {
        match self {
            Unit::Byte => 1,
            _ => 2,
        }
    }

    /// The code unit that `bytes` start with.
    #[inline]
    pub fn first(self, bytes: &[u8]) -> Option<u16> {
        match self {
            Unit::Byte => bytes.first().map(|&byte| byte.into()),
            Unit::LittleEndian => bytes.first_chunk().map(|pair| u16::from_le_bytes(*pair)),
            Unit::BigEndian => bytes.first_chunk().map(|pair| u16::from_be_bytes(*pair)),
        }
    }

    /// The index of the first of three ASCII characters in `bytes`, and which it is.
    #[inline]
    pub fn find(self, [a, b, c]: [u8; 3], bytes: &[u8]) -> Option<(usize, u8)> {
        if self == Unit::Byte {
            return memchr::memchr3(a, b, c, bytes).map(|index| (index, bytes[index]));
        }
        memchr::memchr3_iter(a, b, c, bytes)
            .map(|index| (index & !1, bytes[index]))
            .find(|&(index, byte)| self.first(&bytes[index..]) == Some(byte.into()))
    }
}

/// Lengthens a buffer with no spare capacity: a plugin's memory is small and never shrinks.
#[inline]
pub fn grow(buffer: &mut Vec<u8>, length: usize) {
    if buffer.len() < length {
        buffer.reserve_exact(length - buffer.len());
        buffer.resize(length, 0);
    }
}
