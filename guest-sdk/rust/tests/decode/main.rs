//! Runs the decoder in a source that has no files, through the calls that the host makes.

#![cfg(feature = "decode")]

mod dialects;
mod formats;
mod headers;
mod json;
mod multiline;
mod refusals;
mod streams;
mod unpacked;

use std::io::{self, Read};

use penstock_sdk::codecs::decode::{self, Decoder, Id};
use penstock_sdk::testing::{self, Event, SourceRunner};
use penstock_sdk::{
    Context, Error, Progress, PushSource, Queue, Result, Resume, SourceBase, Topic,
};
use serde_json::{Value, json};

/// A source of bytes in memory.
struct Memory(Decoder);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    name: String,
    bytes: Vec<u8>,
    /// The most that one read gives. It is small and odd, so that every kind of row meets the edge.
    piece: Option<usize>,
    /// More may be written behind the bytes.
    #[serde(default)]
    is_growing: bool,
    /// Every other read finds nothing yet.
    #[serde(default)]
    is_slow: bool,
    #[serde(flatten)]
    decode: decode::Settings,
}

struct Stream {
    bytes: io::Cursor<Vec<u8>>,
    piece: usize,
    is_growing: bool,
    is_slow: bool,
    reads: usize,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads += 1;
        if self.is_slow && self.reads % 2 == 1 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let length = buffer.len().min(self.piece);
        match self.bytes.read(&mut buffer[..length])? {
            0 if self.is_growing => Err(io::ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }
}

impl SourceBase for Memory {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context, resume: Resume) -> Result<Memory> {
        let stream = Stream {
            bytes: io::Cursor::new(settings.bytes),
            piece: settings.piece.unwrap_or(61),
            is_growing: settings.is_growing,
            is_slow: settings.is_slow,
            reads: 0,
        };
        let after = resume.get(&settings.name).map(Vec::as_slice);
        Decoder::new(&settings.name, stream, settings.decode.check()?, after).map(Memory)
    }

    fn owns(&self, _: &str) -> bool {
        true
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        Id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(Vec::new())
    }
}

impl PushSource for Memory {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.0.read(queue)
    }
}

/// A record, a failed record, or an error.
#[derive(Clone, Debug, PartialEq)]
struct Item {
    id: Vec<u8>,
    value: Vec<u8>,
    error: Option<Error>,
}

impl Item {
    fn new(event: Event) -> Item {
        let (message, error) = match event {
            Event::Record(message) => (Some(message), None),
            Event::Error(error, message) => (message, Some(error)),
            other => panic!("{other:?}"),
        };
        let (id, value) = (message.map(|it| (it.id, it.value.unwrap()))).unwrap_or_default();
        Item { id, value, error }
    }

    fn line(&self) -> String {
        Id::parse(&self.id).unwrap().to_string()
    }

    /// A record's value, or for a failure `code at line N: value`.
    fn text(&self) -> String {
        let value = String::from_utf8_lossy(&self.value);
        match &self.error {
            None => value.into_owned(),
            Some(error) if self.id.is_empty() => error.to_string(),
            Some(error) => format!("{} at {}: {value}", error.code, self.line()),
        }
    }
}

fn texts(items: &[Item]) -> Vec<String> {
    items.iter().map(Item::text).collect()
}

fn open(
    name: &str,
    mut config: Value,
    bytes: &[u8],
    after: Option<&Item>,
) -> Result<SourceRunner<Memory>> {
    (config["name"], config["bytes"]) = (json!(name), json!(bytes));
    let resume = after.map(|item| (name.to_owned(), item.id.clone()));
    SourceRunner::push(config, &testing::context(&[]), Resume::from_iter(resume))
}

/// What comes after an item, until the source is idle, ends or fails.
fn resume(name: &str, config: Value, bytes: &[u8], after: Option<&Item>) -> Vec<Item> {
    let events = open(name, config, bytes, after).unwrap().drain();
    events.into_iter().map(Item::new).collect()
}

fn read(name: &str, config: Value, bytes: impl AsRef<[u8]>) -> Vec<Item> {
    resume(name, config, bytes.as_ref(), None)
}

/// Checks that a run gives these texts.
#[track_caller]
fn gives(name: &str, config: Value, bytes: impl AsRef<[u8]>, expected: &[&str]) {
    let input = String::from_utf8_lossy(bytes.as_ref()).into_owned();
    assert_eq!(texts(&read(name, config, bytes)), expected, "{input:?}");
}

/// Checks that the first error, which comes after `before` records, has this code and advice.
#[track_caller]
fn fails(name: &str, bytes: impl AsRef<[u8]>, before: usize, code: &str, advice: &str) {
    let items = read(name, json!({}), bytes);
    let first = items.iter().position(|item| item.error.is_some());
    assert_eq!(first, Some(before), "{:?}", texts(&items));
    let error = items[before].error.as_ref().unwrap();
    assert!(
        error.code == code && error.message.contains(advice),
        "{error}"
    );
}

/// Follows an input that comes byte by byte, with a restart after each.
fn trickle(name: &str, mut config: Value, bytes: impl AsRef<[u8]>) -> Vec<Item> {
    config["is_growing"] = json!(true);
    let (bytes, mut items) = (bytes.as_ref(), Vec::<Item>::new());
    for length in 1..=bytes.len() {
        let last = items.iter().rfind(|item| !item.id.is_empty());
        items.extend(resume(name, config.clone(), &bytes[..length], last));
    }
    items
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = flate2::read::GzEncoder::new(text.as_ref(), flate2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

fn zstd(text: impl AsRef<[u8]>) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(text.as_ref(), ruzstd::encoding::CompressionLevel::Fastest)
}

fn bzip2(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = bzip2::read::BzEncoder::new(text.as_ref(), bzip2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

type Pack = fn(&[u8]) -> Vec<u8>;

const COMPRESSIONS: [(&str, Pack); 3] = [
    ("a.gz", |text| gzip(text)),
    ("a.zst", |text| zstd(text)),
    ("a.bz2", |text| bzip2(text)),
];

/// Checks that the items are the same, ids included, however the bytes come, and after any restart.
#[track_caller]
fn steadily(name: &str, config: Value, bytes: impl AsRef<[u8]>) -> Vec<Item> {
    let bytes = bytes.as_ref();
    let all = read(name, config.clone(), bytes);
    for piece in [1, 1 << 20] {
        let mut config = config.clone();
        config["piece"] = json!(piece);
        assert_eq!(read(name, config, bytes), all, "in pieces of {piece}");
    }
    for (done, item) in all.iter().enumerate().filter(|(_, it)| !it.id.is_empty()) {
        let rest = resume(name, config.clone(), bytes, Some(item));
        assert_eq!(rest, all[done + 1..], "after {}", item.text());
    }
    all
}

#[track_caller]
fn refuses(config: Value, advice: &str) {
    let error = open("a", config, b"", None).err().unwrap();
    let is_it = error.code == "invalid-config" && error.message.contains(advice);
    assert!(is_it, "{error}");
}
