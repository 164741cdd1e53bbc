//! Message ids: a version byte, the bytes of a resume token, and a step within that event.
//!
//! Tokens sort bytewise in the order of the stream, none begins with another, and each starts with
//! its cluster time. So a stream can be resumed at any id by starting at that time and passing
//! over the ids up to it, even where the server could not resume from the token.

use std::fmt;

use bson::Timestamp;
use penstock_sdk::cdc::{Offset, Value};

/// A change stream is one ordered stream, whatever it covers. The name does not depend on the
/// settings, so that the position outlives a change to them.
pub const TOPIC: &str = "oplog";

const VERSION: u8 = 1;

/// A token holds its document's `_id`, so it can be longer than the 1 KiB that an id may have.
const MAX_TOKEN_BYTES: usize = 1000;

/// The first byte of a token, which says that a cluster time follows.
const TIME_TAG: u8 = 0x82;
const TIME_BYTES: usize = 9;

/// After the time and the token's version comes its type. This one marks how far the server had
/// looked (a high-water mark), and is ahead of any event at its time.
const HIGH_WATER_MARK: u8 = 0x29;
const TYPE_OFFSET: usize = TIME_BYTES + 2;

/// How the token of an event's first fragment ends: with the number 0, and the end of every token.
const FIRST_FRAGMENT: [u8; 2] = [0x29, 0x04];

/// The step counts twins, and within each its four parts.
const PARTS: u32 = 4;
const STEP_BYTES: usize = 4;

/// A place within one event. Zero is before it.
#[derive(Clone, Copy)]
pub enum Part {
    First = 1,
    /// A tombstone, or the other name in a rename.
    Second = 2,
    After = 3,
}

/// A record's id, or a place between records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(Vec<u8>);

impl Id {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let lengths = 1 + TIME_BYTES + STEP_BYTES..=1 + MAX_TOKEN_BYTES + STEP_BYTES;
        (bytes.starts_with(&[VERSION, TIME_TAG]) && lengths.contains(&bytes.len()))
            .then(|| Self(bytes.to_vec()))
    }

    /// The place before the event whose token is this hexadecimal text.
    ///
    /// Whether the server splits an event can differ from one reading to the next, so a first
    /// fragment gets the id that the whole event would have.
    pub fn of_token(text: &str, is_first_fragment: bool) -> Option<Self> {
        let text = text.as_bytes();
        let mut token = hex::decode(&text[..text.len().min(2 * MAX_TOKEN_BYTES + 4)]).ok()?;
        if is_first_fragment && token.ends_with(&FIRST_FRAGMENT) {
            token.remove(token.len() - FIRST_FRAGMENT.len());
        }
        token.truncate(MAX_TOKEN_BYTES);
        Self::parse(&[&[VERSION], &token[..], &[0; STEP_BYTES]].concat())
    }

    /// The place before all that happened at this cluster time.
    pub fn of_time(Timestamp { time, increment }: Timestamp) -> Self {
        let (time, increment) = (time.to_be_bytes(), increment.to_be_bytes());
        let head = [VERSION, TIME_TAG];
        Self([&head[..], &time, &increment, &[0; STEP_BYTES]].concat())
    }

    /// Tells this event from the one before it, if their tokens differ only in what was cut off.
    /// That takes two shards which change documents with much the same long `_id` at one time.
    pub fn following(self, previous: Option<&Self>) -> Self {
        match previous {
            Some(previous) if self.is_cut() && self.token() == previous.token() => {
                self.with_step((previous.step() / PARTS + 1) * PARTS)
            }
            _ => self,
        }
    }

    pub fn part(&self, part: Part) -> Self {
        self.with_step(self.step() / PARTS * PARTS + part as u32)
    }

    /// The place just before this record.
    pub fn previous(&self) -> Self {
        self.with_step(self.step().saturating_sub(1))
    }

    /// Whether it is a time that an operator chose, which the server need not have reached.
    pub fn is_bare_time(&self) -> bool {
        *self == Self::of_time(self.time())
    }

    /// No change up to this place is later than this, and the server has reached it. It need not
    /// have reached the time of a new stream's mark, which is one tick ahead.
    pub fn reached(&self) -> Option<Timestamp> {
        let is_mark = *self.token().get(TYPE_OFFSET)? == HIGH_WATER_MARK;
        let Timestamp { time, increment } = self.time();
        let increment = increment.saturating_sub(is_mark.into());
        Some(Timestamp { time, increment })
    }

    pub fn is_cut(&self) -> bool {
        self.token().len() == MAX_TOKEN_BYTES
    }

    /// The token, if the server can go on from it without passing over a record.
    pub fn resume_token(&self) -> Option<String> {
        let is_whole = self.token().len() > TIME_BYTES && !self.is_cut();
        (is_whole && self.step() >= Part::Second as u32).then(|| hex::encode_upper(self.token()))
    }

    pub fn time(&self) -> Timestamp {
        Timestamp {
            time: self.number_at(2),
            increment: self.number_at(6),
        }
    }

    fn token(&self) -> &[u8] {
        &self.0[1..self.0.len() - STEP_BYTES]
    }

    fn step(&self) -> u32 {
        self.number_at(self.0.len() - STEP_BYTES)
    }

    fn with_step(&self, step: u32) -> Self {
        Self([&[VERSION], self.token(), &step.to_be_bytes()].concat())
    }

    fn number_at(&self, offset: usize) -> u32 {
        let bytes = self.0[offset..].first_chunk();
        u32::from_be_bytes(*bytes.expect("an id has its time and its step"))
    }
}

impl Offset for Id {
    fn is_after(&self, other: &Self) -> bool {
        self > other
    }

    fn to_id(&self) -> impl AsRef<[u8]> {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Timestamp { time, increment } = self.time();
        let mut moment = Vec::new();
        Value::Instant(time.into(), 0).write(&mut moment);
        let moment = String::from_utf8_lossy(&moment);
        let moment = moment.trim_matches('"');
        write!(formatter, "operation {increment} of {moment}")
    }
}
