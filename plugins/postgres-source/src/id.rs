//! Message ids, which are a row's cursor in a form that sorts bytewise as the server sorts rows.
//!
//! An id is the version, four bytes that stand for the cursor's columns, and for each column its
//! kind and its value. The version alone is the place before the first row. Ids of this version
//! must stay readable.

use chrono::{NaiveDate, TimeDelta};
use xxhash_rust::xxh3::xxh3_64;

use crate::numeric;

const VERSION: u8 = 1;
const PREFIX_BYTES: usize = 5;

/// Before all rows, whatever the cursor is.
pub const START: &[u8] = &[VERSION];

/// The host takes no more.
pub const MAX_BYTES: usize = 1024;

/// From 1970 to 2000, when PostgreSQL's time begins.
pub const EPOCH_MILLISECONDS: i64 = 946_684_800_000;

/// The numbers are stored in ids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer = 1,
    Numeric = 2,
    Date = 3,
    Timestamp = 4,
    /// A timestamp with a time zone.
    Instant = 5,
    Uuid = 6,
    Text = 7,
}

/// A value as it is sent and received: as text if it is numeric, and otherwise in binary.
pub type Value = Vec<u8>;

/// Where a topic goes on.
#[derive(Clone)]
pub enum Place {
    At(Vec<u8>),
    After(Vec<u8>),
}

impl Place {
    pub fn start() -> Self {
        Self::After(START.to_vec())
    }

    pub fn id(&self) -> &[u8] {
        let (Self::At(id) | Self::After(id)) = self;
        id
    }

    pub fn is_start(&self) -> bool {
        self.id() == START
    }

    pub fn precedes(&self, id: &[u8]) -> bool {
        match self {
            Self::At(next) => **next <= *id,
            Self::After(last) => **last < *id,
        }
    }
}

/// What the ids of a cursor with these columns begin with.
pub fn prefix<'a>(columns: impl Iterator<Item = (&'a str, Kind)>) -> Vec<u8> {
    let text = columns.flat_map(|(name, kind)| name.bytes().chain([0, kind as u8]));
    let hash = xxh3_64(&text.collect::<Vec<_>>()).to_be_bytes();
    [START, &hash[..PREFIX_BYTES - 1]].concat()
}

pub fn push(id: &mut Vec<u8>, kind: Kind, value: &[u8]) {
    id.push(kind as u8);
    match (kind, value) {
        (Kind::Numeric, _) => numeric::encode(value, id),
        // Text holds no NUL.
        (Kind::Text, _) => id.extend(value.iter().chain(&[0])),
        (Kind::Uuid, _) | (_, []) => id.extend(value),
        // Turning the sign over puts negative numbers first.
        (_, [first, rest @ ..]) => id.extend([first ^ 0x80].iter().chain(rest)),
    }
}

pub fn parse(id: &[u8]) -> Option<Vec<(Kind, Value)>> {
    use Kind::{Date, Instant, Integer, Numeric, Text, Timestamp, Uuid};
    if id == START {
        return Some(Vec::new());
    }
    let mut rest = id.get(PREFIX_BYTES..).filter(|_| id[0] == VERSION)?;
    let mut values = Vec::new();
    while let Some(&tag) = rest.split_off_first() {
        let kinds = [Integer, Numeric, Date, Timestamp, Instant, Uuid, Text];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == tag)?;
        let value = match kind {
            Numeric => numeric::decode(&mut rest)?,
            Text => {
                let text = rest.split_off(..rest.iter().position(|&byte| byte == 0)?)?;
                rest.split_off_first();
                str::from_utf8(text).ok()?.into()
            }
            Uuid => rest.split_off(..16)?.to_vec(),
            Integer | Date | Timestamp | Instant => {
                let mut value = rest.split_off(..if kind == Date { 4 } else { 8 })?.to_vec();
                value[0] ^= 0x80;
                value
            }
        };
        values.push((kind, value));
    }
    Some(values).filter(|values| !values.is_empty())
}

pub fn display(id: &[u8]) -> String {
    match parse(id).as_deref() {
        None => hex::encode(id),
        Some([]) => "the start".to_owned(),
        Some(values) => {
            let shown = values.iter().map(|(kind, value)| show(*kind, value));
            format!("row {}", shown.collect::<Vec<_>>().join(", "))
        }
    }
}

fn show(kind: Kind, value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    let number = match (value.try_into(), value.try_into()) {
        (Ok(long), _) => i64::from_be_bytes(long),
        (_, Ok(short)) => i32::from_be_bytes(short).into(),
        _ => 0,
    };
    let since_2000 = |time: Option<TimeDelta>| {
        let epoch = NaiveDate::from_ymd_opt(2000, 1, 1)?.and_hms_opt(0, 0, 0)?;
        epoch.checked_add_signed(time?)
    };
    let time = || since_2000(Some(TimeDelta::microseconds(number)));
    let shown = match kind {
        Kind::Integer => Some(number.to_string()),
        Kind::Numeric => Some(text.into_owned()),
        Kind::Text => Some(format!("{text:?}")),
        Kind::Uuid => {
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
            Some(groups.map(|group| hex::encode(&value[group])).join("-"))
        }
        Kind::Date => since_2000(TimeDelta::try_days(number)).map(|day| day.date().to_string()),
        Kind::Timestamp => time().map(|time| format!("{time:?}")),
        Kind::Instant => time().map(|time| format!("{time:?}Z")),
    };
    shown.unwrap_or_else(|| if number < 0 { "-infinity" } else { "infinity" }.to_owned())
}
