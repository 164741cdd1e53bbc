//! Parses the replication stream, version 1 of `pgoutput` within it, and the rows of a query.

use std::ops::Range;

/// From the Unix epoch to PostgreSQL's, in milliseconds.
const EPOCH: i64 = 946_684_800_000;

/// One column of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Null,
    /// The server did not send it, as with an unchanged TOAST value.
    Absent,
    /// Where its text is in the message.
    Text(Range<usize>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    /// Every transaction that committed before `end` has been sent, or is being sent.
    Keepalive {
        end: u64,
        wants_reply: bool,
    },
    Begin {
        commit: u64,
        at: i64,
        xid: u32,
    },
    Commit {
        end: u64,
    },
    Relation(Relation),
    /// [`parse_rows`] reads the rest.
    Change {
        lsn: u64,
        oid: u32,
        kind: Kind,
    },
    Truncate {
        lsn: u64,
        oids: Vec<u32>,
    },
    /// An origin's or a type's name.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Insert,
    Update,
    Delete,
}

/// A table as it was at the changes that follow.
#[derive(Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_identity_full: bool,
    pub columns: Vec<Attribute>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Attribute {
    pub is_identity: bool,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
}

/// A row that a change does not have has no cells.
#[derive(Default)]
pub struct Rows {
    pub old: Vec<Cell>,
    pub new: Vec<Cell>,
}

/// XLogData's header, the change's tag and its table.
const BEFORE_ROWS: usize = 25 + 1 + 4;

pub fn parse(bytes: &[u8]) -> Option<Message> {
    let mut input = Input { bytes, at: 0 };
    let (tag, lsn) = (input.u8()?, input.u64()?);
    if tag == b'k' {
        let wants_reply = input.skip(8)?.u8()? != 0;
        return Some(Message::Keepalive {
            end: lsn,
            wants_reply,
        });
    }
    let change = |kind, input: &mut Input| {
        let oid = input.u32()?;
        Some(Message::Change { lsn, oid, kind })
    };
    match (tag, input.skip(16)?.u8()?) {
        (b'w', b'I') => change(Kind::Insert, &mut input),
        (b'w', b'U') => change(Kind::Update, &mut input),
        (b'w', b'D') => change(Kind::Delete, &mut input),
        (b'w', b'B') => Some(Message::Begin {
            commit: input.u64()?,
            at: (input.u64()? as i64).div_euclid(1000) + EPOCH,
            xid: input.u32()?,
        }),
        (b'w', b'C') => (input.skip(9)?.u64()).map(|end| Message::Commit { end }),
        (b'w', b'R') => input.relation().map(Message::Relation),
        (b'w', b'T') => {
            let count = input.u32()?;
            input.skip(1)?;
            let oids = (0..count).map(|_| input.u32()).collect::<Option<_>>()?;
            Some(Message::Truncate { lsn, oids })
        }
        (b'w', b'O' | b'Y') => Some(Message::Other),
        _ => None,
    }
}

/// Reads the rows of a [`Message::Change`]. If it is cut short, `rows` has the cells before that.
pub fn parse_rows(bytes: &[u8], rows: &mut Rows) -> Option<()> {
    let mut input = Input {
        bytes,
        at: BEFORE_ROWS,
    };
    rows.old.clear();
    rows.new.clear();
    while input.at < bytes.len() {
        let cells = match input.u8()? {
            b'K' | b'O' => &mut rows.old,
            b'N' => &mut rows.new,
            _ => return None,
        };
        for _ in 0..input.u16()? {
            cells.push(match input.u8()? {
                b'n' => Cell::Null,
                b'u' => Cell::Absent,
                b't' => input.cell()?,
                _ => return None,
            });
        }
    }
    Some(())
}

/// Reads a query's row, in the same way.
pub fn parse_data_row(bytes: &[u8], cells: &mut Vec<Cell>) -> Option<()> {
    let mut input = Input { bytes, at: 0 };
    cells.clear();
    for _ in 0..input.u16()? {
        cells.push(input.cell()?);
    }
    Some(())
}

/// Tells the server what has arrived, and what it need not keep. It only shows the time, which is
/// left out.
pub fn status(received: u64, confirmed: u64, wants_reply: bool) -> Vec<u8> {
    let numbers = [received, confirmed, confirmed, 0].map(u64::to_be_bytes);
    [b"r", numbers.as_flattened(), &[wants_reply.into()]].concat()
}

struct Input<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Input<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let taken = *self.bytes.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(taken)
    }

    fn skip(&mut self, count: usize) -> Option<&mut Self> {
        self.at = (self.at.checked_add(count)).filter(|end| *end <= self.bytes.len())?;
        Some(self)
    }

    fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn cell(&mut self) -> Option<Cell> {
        match (self.u32()?, self.at) {
            (u32::MAX, _) => Some(Cell::Null),
            (length, start) => Some(Cell::Text(start..self.skip(length as usize)?.at)),
        }
    }

    fn name(&mut self) -> Option<String> {
        let name = std::ffi::CStr::from_bytes_until_nul(self.bytes.get(self.at..)?).ok()?;
        self.at += name.count_bytes() + 1;
        name.to_str().ok().map(str::to_owned)
    }

    fn relation(&mut self) -> Option<Relation> {
        let attribute = |input: &mut Self| {
            Some(Attribute {
                is_identity: input.u8()? & 1 != 0,
                name: input.name()?,
                type_oid: input.u32()?,
                modifier: input.u32()? as i32,
            })
        };
        Some(Relation {
            oid: self.u32()?,
            schema: self.name()?,
            name: self.name()?,
            is_identity_full: self.u8()? == b'f',
            columns: (0..self.u16()?)
                .map(|_| attribute(self))
                .collect::<Option<_>>()?,
        })
    }
}
