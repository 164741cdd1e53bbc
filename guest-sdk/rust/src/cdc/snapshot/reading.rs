//! The snapshot of one table, while it is under way.

use std::collections::VecDeque;

use super::chunk::{self, Chunk, FIRST_LIMIT, Reader, Taken};
use super::id::{Id, TOPIC};
use super::roster::Stage;
use crate::cdc::event::{Event, Op};
use crate::cdc::keys::Keys;
use crate::cdc::records::{self, now};
use crate::cdc::tables::TableName;
use crate::{Queue, Record, Result, State};

/// Further chunks are read while the first waits for the log, up to this much.
const MAX_HELD_BYTES: usize = if cfg!(test) { 3 << 10 } else { 16 << 20 };

/// What the emitter lends to a step of the snapshot.
pub struct Output<'a> {
    pub keys: &'a mut Keys,
    pub max_record_bytes: usize,
    /// Has the log's position saved, even if no record has brought it there.
    pub save_log: &'a dyn Fn(&mut Queue),
    pub queue: &'a mut Queue,
}

pub struct Reading {
    pub table: TableName,
    pub stage: Stage,
    pub place: Place,
    /// Chunks that have been read, and are not yet all in the queue.
    chunks: VecDeque<Chunk>,
    limit: usize,
    /// The mark of the open scan.
    pub scan: Option<u64>,
    is_read: bool,
}

/// How far a snapshot is in the queue.
#[derive(Default)]
pub struct Place {
    pub serial: u32,
    /// The next record's.
    number: u64,
    /// That of the last row, or that of the next if `includes_cursor`.
    cursor: Option<Vec<u8>>,
    includes_cursor: bool,
    /// For `status`.
    pub rows: u64,
    id: Vec<u8>,
}

impl Reading {
    pub fn new(table: TableName, stage: Stage, id: Id, state: &State) -> Self {
        let place = Place {
            serial: id.serial,
            number: id.number.saturating_add(id.is_given.into()),
            cursor: id.cursor(state),
            includes_cursor: !id.is_given,
            rows: id.number,
            id: Vec::new(),
        };
        Self {
            table,
            stage,
            place,
            chunks: VecDeque::new(),
            limit: FIRST_LIMIT,
            scan: None,
            is_read: false,
        }
    }

    /// Forgets all that is not in the queue.
    pub fn interrupt(&mut self) {
        self.chunks.clear();
        (self.scan, self.is_read) = (None, false);
    }

    /// Whether it has read rows that it will not read again.
    pub fn has_begun(&self) -> bool {
        self.scan.is_some() || !self.chunks.is_empty() || self.place.cursor.is_some()
    }

    /// Whether it has rows that are not yet in the queue.
    pub fn has_rows(&self) -> bool {
        !self.is_read || !self.chunks.is_empty()
    }

    /// The chunk to read next, unless enough are waiting.
    pub fn next_chunk(&self, max_record_bytes: usize) -> Option<Chunk> {
        let held: usize = self.chunks.iter().map(Chunk::byte_size).sum();
        if self.is_read || held >= MAX_HELD_BYTES {
            return None;
        }
        let last = self.chunks.iter().rev().find_map(Chunk::last_cursor);
        let from = last.or(self.place.cursor.as_deref());
        let mut chunk = Chunk::default();
        (chunk.table, chunk.continues_scan) = (self.table.clone(), self.scan.is_some());
        chunk.from = from.filter(|_| self.scan.is_none()).map(<[u8]>::to_vec);
        chunk.skips_first = last.is_some() || !self.place.includes_cursor;
        (chunk.limit, chunk.max_record_bytes) = (self.limit, max_record_bytes);
        chunk.read_at = now();
        Some(chunk)
    }

    /// Takes a chunk that has just been read. A `t` comes only now, so that a table which cannot be
    /// read keeps its copy.
    pub fn accept(&mut self, chunk: Chunk, is_scan: bool, is_last: bool, output: &mut Output) {
        let is_first = self.place.number == 0;
        let opens_scan = is_scan && self.scan.is_none();
        if is_first || opens_scan {
            // A restart must not begin the log at a later place than these rows were read at.
            (output.save_log)(output.queue);
        }
        if opens_scan {
            self.chunks.clear();
            self.scan = Some(chunk.mark);
            (self.place.cursor, self.place.rows) = (None, 0);
        }
        let empties = match opens_scan {
            true => !is_first || self.stage != Stage::New,
            false => is_first && self.stage == Stage::Afresh,
        };
        if empties {
            let truncation = Taken {
                cursor: &[],
                key: None,
                value: &chunk.truncation(),
                error: None,
                hash: chunk::hash(&self.table, &chunk.mark.to_be_bytes()),
            };
            (self.place).give(truncation, &chunk, output.keys, output.queue);
        } else if opens_scan {
            // The log may give rows of the table from here on, so a restart needs its `t`.
            self.place.number += 1;
            let id = Id::before(self.place.serial, self.place.number);
            output.queue.advance(TOPIC, id.write(&mut self.place.id));
        }
        (self.limit, self.is_read) = (chunk.next_limit(), is_last);
        self.chunks.push_back(chunk);
    }

    /// Adds the rows that the log has passed, and says whether that ends the snapshot.
    pub fn release(&mut self, reader: &mut impl Reader, output: &mut Output) -> Result<bool> {
        while let Some(chunk) = self.chunks.front_mut() {
            if self.scan.is_none() && !reader.has_passed(chunk.mark)? {
                return Ok(false);
            }
            while let Some(index) = chunk.next_index() {
                if !output.queue.has_room() {
                    return Ok(false);
                }
                let mut row = chunk.row(index);
                match self.scan {
                    // An equal row of another scan is another record, since a `t` lies between.
                    Some(mark) => row.hash ^= mark,
                    None => self.place.move_to(row.cursor),
                }
                self.place.give(row, chunk, output.keys, output.queue);
                chunk.remove(index);
            }
            if let (None, Some(cursor)) = (self.scan, chunk.last_cursor()) {
                self.place.move_to(cursor);
            }
            self.chunks.pop_front();
        }
        match self.scan {
            Some(mark) if self.is_read => reader.has_passed(mark),
            _ => Ok(self.is_read),
        }
    }

    /// To be called ahead of each record of this table that the log gives.
    pub fn observe(&mut self, event: &Event, is_sound: bool, keys: &mut Keys, queue: &mut Queue) {
        if event.op == Op::Truncate && is_sound && self.scan.is_none() {
            self.chunks.iter_mut().for_each(Chunk::remove_all);
        }
        let Some(key) = event.key else {
            return;
        };
        let is_whole = event.after.is_some() && event.unchanged.is_empty();
        for chunk in &mut self.chunks {
            let Some(index) = chunk.find(key) else {
                continue;
            };
            if is_sound && (is_whole || event.op == Op::Delete) {
                chunk.remove(index);
            } else if !(is_sound && chunk.patch(index, event)) {
                // The change can neither replace the row nor be put into it, so it must follow it.
                self.place.give(chunk.row(index), chunk, keys, queue);
                chunk.remove(index);
            }
        }
    }
}

impl Place {
    fn move_to(&mut self, cursor: &[u8]) {
        cursor.clone_into(self.cursor.get_or_insert_default());
        self.includes_cursor = false;
    }

    fn give(&mut self, row: Taken, chunk: &Chunk, keys: &mut Keys, queue: &mut Queue) {
        let cursor = self.cursor.as_deref().filter(|_| !self.includes_cursor);
        let id = Id::before(self.serial, self.number).of_record(row.hash, cursor, queue);
        let record = Record::new(TOPIC, id.write(&mut self.id), row.value)
            .with_key(row.key.map(|key| keys.of(key, &chunk.table)))
            .with_timestamp(Some(chunk.read_at));
        let (schema, error) = (chunk.schema.as_ref(), row.error.cloned());
        records::add(record, &chunk.table, schema, error, queue);
        (self.number, self.rows) = (self.number + 1, self.rows + 1);
    }
}
