//! The ids of a snapshot's records. They are a stored format: the byte `S`, and then
//!
//! | Bytes | Holding |
//! |---|---|
//! | 4 | The snapshot's serial number |
//! | 8 | The record's number in it |
//! | 1 | 1 for the record, or 0 for the place just before it |
//! | 8 | A hash of the record, since another may get its number after a crash |
//! | 1 | Where the row's cursor is: 0 for nowhere, 1 for the rest of the id, 2 for the state |

use crate::{Queue, State};

/// The topic of every snapshot's records.
pub const TOPIC: &str = "snapshot";

const FORMAT: u8 = b'S';

const IN_ID: u8 = 1;
const IN_STATE: u8 = 2;

/// An id has at most 1 KiB, and a value of the state 64 KiB. After a row with a still longer
/// cursor, a restart reads the table from its start.
const MAX_BYTES_IN_ID: usize = 1000;
const MAX_BYTES_IN_STATE: usize = 63 << 10;

/// Records use them in turn, since a commit may end between a cursor and its record.
const CURSOR_KEYS: [&str; 2] = ["snapshot cursor 0", "snapshot cursor 1"];

#[derive(Clone, Copy, Default)]
pub struct Id<'a> {
    pub serial: u32,
    pub number: u64,
    pub is_given: bool,
    hash: u64,
    place: u8,
    cursor: &'a [u8],
}

impl<'a> Id<'a> {
    /// The place before a record that has no cursor.
    pub fn before(serial: u32, number: u64) -> Self {
        Self {
            serial,
            number,
            ..Self::default()
        }
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (serial, rest) = bytes.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (&is_given, rest) = rest.split_first()?;
        let (hash, rest) = rest.split_first_chunk()?;
        let (&place, cursor) = rest.split_first()?;
        (is_given <= 1 && place <= IN_STATE).then_some(Self {
            serial: u32::from_be_bytes(*serial),
            number: u64::from_be_bytes(*number),
            is_given: is_given == 1,
            hash: u64::from_be_bytes(*hash),
            place,
            cursor,
        })
    }

    /// The id of the record that comes at this place.
    pub fn of_record(mut self, hash: u64, cursor: Option<&'a [u8]>, queue: &mut Queue) -> Self {
        (self.is_given, self.hash) = (true, hash);
        match cursor {
            Some(cursor) if cursor.len() <= MAX_BYTES_IN_ID => {
                (self.place, self.cursor) = (IN_ID, cursor);
            }
            Some(cursor) if cursor.len() <= MAX_BYTES_IN_STATE => {
                let value = [&hash.to_be_bytes(), cursor].concat();
                queue.set_state(self.cursor_key(), Some(&value));
                self.place = IN_STATE;
            }
            _ => {}
        }
        self
    }

    pub fn cursor(&self, state: &State) -> Option<Vec<u8>> {
        match self.place {
            IN_ID => Some(self.cursor.to_vec()),
            IN_STATE => {
                let value = state.get(self.cursor_key())?;
                Some(value.strip_prefix(&self.hash.to_be_bytes())?.to_vec())
            }
            _ => None,
        }
    }

    /// Replaces what `out` held.
    pub fn write<'o>(&self, out: &'o mut Vec<u8>) -> &'o [u8] {
        out.clear();
        out.push(FORMAT);
        out.extend_from_slice(&self.serial.to_be_bytes());
        out.extend_from_slice(&self.number.to_be_bytes());
        out.push(self.is_given.into());
        out.extend_from_slice(&self.hash.to_be_bytes());
        out.push(self.place);
        out.extend_from_slice(self.cursor);
        out
    }

    fn cursor_key(&self) -> &'static str {
        CURSOR_KEYS[(self.number % 2) as usize]
    }
}

/// An id of [`TOPIC`] as a person would say it, or `None` if the bytes are not one. All such ids
/// begin with the byte `S`, which those of the log must not.
pub fn display_id(id: &[u8]) -> Option<String> {
    let id = Id::parse(id)?;
    Some(match id.is_given {
        true => format!(
            "snapshot {}, record {}",
            id.serial,
            u128::from(id.number) + 1
        ),
        false => format!("snapshot {}, after {} records", id.serial, id.number),
    })
}
