//! Text in the server's character sets. Nothing is ever replaced: bytes are text, or they are not.

mod multibyte;

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use self::multibyte::Multibyte;
pub use self::multibyte::ambiguous_codes;

/// By the number of a collation.
#[derive(Default)]
pub struct Charsets(HashMap<usize, Charset>);

#[derive(Clone, Default)]
pub struct Charset {
    pub name: Rc<str>,
    /// The most bytes that one character takes.
    pub width: u64,
    encoding: Encoding,
}

#[derive(Clone, Default)]
enum Encoding {
    Binary,
    Utf8,
    Utf32,
    /// What each byte stands for.
    SingleByte(Rc<[Option<char>]>),
    Multibyte(Rc<Multibyte>),
    #[default]
    Unknown,
}

impl Charsets {
    /// Takes the name and width of each collation's character set, and the text that the server makes of a
    /// single-byte one's 256 bytes, or of a multibyte one's [`ambiguous_codes`].
    pub fn new<'a>(
        collations: impl Iterator<Item = (usize, &'a str, u64)>,
        answers: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let asked = answers.map(|(name, text)| (name, named(name, text)));
        let asked: HashMap<_, _> = asked.collect();
        let charset = |name: &str, width| Charset {
            name: name.into(),
            width,
            encoding: asked.get(name).cloned().unwrap_or_else(|| named(name, "")),
        };
        let charsets = collations.map(|(id, name, width)| (id, charset(name, width)));
        Self(charsets.collect())
    }

    pub fn of(&self, collation: usize) -> Charset {
        self.0.get(&collation).cloned().unwrap_or_default()
    }

    /// The catalog gives no name for that of a binary column.
    pub fn named(&self, name: &str) -> Charset {
        let name = if name.is_empty() { "binary" } else { name };
        let found = self.0.values().find(|charset| &*charset.name == name);
        found.cloned().unwrap_or_default()
    }
}

fn single_byte(alphabet: &str) -> Encoding {
    // The server gives a question mark for a byte that has no meaning.
    let meaning = |(sign, byte)| (sign != '?' || byte == b'?').then_some(sign);
    let signs: Rc<[_]> = alphabet.chars().zip(0..=u8::MAX).map(meaning).collect();
    match signs.len() {
        256 => Encoding::SingleByte(signs),
        _ => Encoding::Unknown,
    }
}

fn named(name: &str, answer: &str) -> Encoding {
    let encoding = match name {
        "binary" => return Encoding::Binary,
        "utf8mb4" | "utf8mb3" | "utf8" | "ascii" => return Encoding::Utf8,
        "utf32" => return Encoding::Utf32,
        "utf16" | "ucs2" => encoding_rs::UTF_16BE,
        "utf16le" => encoding_rs::UTF_16LE,
        "big5" => encoding_rs::BIG5,
        "gb2312" | "gbk" | "gb18030" => encoding_rs::GB18030,
        "euckr" => encoding_rs::EUC_KR,
        "sjis" | "cp932" => encoding_rs::SHIFT_JIS,
        "ujis" | "eucjpms" => encoding_rs::EUC_JP,
        _ => return single_byte(answer),
    };
    let multibyte = Multibyte::new(name, encoding, answer).map(Rc::new);
    multibyte.map_or(Encoding::Unknown, Encoding::Multibyte)
}

impl Charset {
    pub fn is_binary(&self) -> bool {
        matches!(self.encoding, Encoding::Binary)
    }

    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
        match &self.encoding {
            Encoding::Binary | Encoding::Utf8 => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Encoding::Utf32 => match bytes.as_chunks() {
                (units, []) => {
                    let sign = |unit: &[u8; 4]| char::from_u32(u32::from_be_bytes(*unit));
                    units.iter().map(sign).collect()
                }
                _ => None,
            },
            Encoding::SingleByte(signs) => {
                bytes.iter().map(|&byte| signs[usize::from(byte)]).collect()
            }
            Encoding::Multibyte(multibyte) => multibyte.decode(bytes),
            Encoding::Unknown => None,
        }
    }
}
