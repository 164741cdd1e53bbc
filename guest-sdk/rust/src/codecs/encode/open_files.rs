//! The files of one transaction, and the bounds on their size and memory.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::catalog::Catalog;
use super::compression::Compression;
use super::encoder::{Encoder, PIECE_BYTES};
use super::manifest::Memory;
use super::names::{Name, Names};
use super::settings::{Encoding, Format};
use super::store::Store;
use super::table::{Rows, Table};
use crate::{Record, Result};

/// A row group's size in memory, and its rows. A file's columns can change until its first is full.
const GROUP_BYTES: usize = 24 << 20;
const GROUP_ROWS: usize = 128 << 10;

/// For the rows that all files have yet to encode. A commit encodes them within `limits.cpu`.
const MAX_PENDING_BYTES: usize = 48 << 20;

/// For what all files hold until they are finished. With the above, and the room to encode a row
/// group, it leaves half of the default `limits.memory` for large records and a growing buffer.
const MAX_HELD_BYTES: usize = 48 << 20;

/// Each column of a table, and of each Parquet file, takes memory and adds to a commit's work.
const MAX_COLUMNS: usize = 50_000;

/// A full file makes its transaction due. Smaller ones than this, in the transaction's first moments,
/// wait a little for others to share their commit.
const LARGE_FILE_BYTES: u64 = 16 << 20;
const FIRST_MOMENTS: Duration = Duration::from_secs(1);
const FULL_FILE_WAIT: Duration = Duration::from_secs(3);

/// A file whose size is only estimated grows by at least this share of its full size at a time.
const STEPS: u64 = 32;

/// A transaction's files, and what to save with them.
pub type Finished<S> = (Vec<(Name, <S as Store>::Staged)>, Memory);

/// A destination, or those of its records that have one schema.
struct Slot<S: Store> {
    stem: String,
    table: Option<usize>,
    pending: Rows,
    /// At this weight `pending` is encoded, as it makes a row group or is likely to fill the file.
    limit: usize,
    file: Option<Encoder<S>>,
}

pub struct OpenFiles<S: Store> {
    encoding: Rc<Encoding>,
    names: Rc<Names>,
    pub catalog: Catalog,
    slots: Vec<Slot<S>>,
    finished: Vec<(Name, S::Staged)>,
    writer: String,
    random: u32,
    files_before: u64,
    files: usize,
    pending_bytes: usize,
    held_bytes: usize,
    /// The weight of all that was encoded, and the bytes that it became.
    encoded: (u64, u64),
    began: Instant,
    due_at: Option<Instant>,
}

impl<S: Store> OpenFiles<S> {
    pub fn new(encoding: Rc<Encoding>, names: Rc<Names>, writer: &str, memory: Memory) -> Self {
        Self {
            encoding,
            names,
            catalog: Catalog::new(memory.examples),
            slots: Vec::new(),
            finished: Vec::new(),
            writer: writer.to_owned(),
            random: RandomState::new().hash_one(memory.files) as u32,
            files_before: memory.files,
            files: 0,
            pending_bytes: 0,
            held_bytes: 0,
            encoded: (1, 1),
            began: Instant::now(),
            due_at: None,
        }
    }

    pub fn next_name(&self, stem: &str) -> Name {
        let number = self.files_before + self.files as u64 + 1;
        self.names.name(stem, number, &self.writer, self.random)
    }

    /// Gives the new slot's place.
    pub fn add_slot(&mut self, stem: &str, table: Option<usize>) -> usize {
        self.slots.push(Slot {
            stem: stem.to_owned(),
            table,
            pending: Rows::default(),
            limit: 0,
            file: None,
        });
        self.slots.len() - 1
    }

    pub fn write(&mut self, place: usize, record: Record<'_>, store: &mut S) -> Result<()> {
        let slot = &mut self.slots[place];
        let before = slot.pending.capacity();
        let added = match slot.table {
            Some(table) => self.catalog.tables[table].add(record.value(), &mut slot.pending),
            None => self.encoding.lines.encode(record, &mut slot.pending.bytes),
        };
        self.pending_bytes += slot.pending.capacity() - before;
        added?;
        if slot.file.is_none() || self.is_ripe(place) {
            self.ensure_file(place, store)?;
            if self.is_ripe(place) {
                self.encode(place, store)?;
            }
        }
        if self.pending_bytes > MAX_PENDING_BYTES || self.held_bytes > MAX_HELD_BYTES {
            self.free_memory(store)?;
        }
        Ok(())
    }

    pub fn is_due(&self) -> bool {
        let columns = |table: &Table| table.columns.len();
        let mut total: usize = self.catalog.tables.iter().map(columns).sum();
        if self.encoding.format == Format::Parquet {
            let tables = self.slots.iter().filter_map(|slot| self.table(slot));
            total += tables.map(columns).sum::<usize>();
        }
        self.due_at.is_some_and(|at| at <= Instant::now())
            || self.files >= S::MAX_FILES
            || total >= MAX_COLUMNS
    }

    /// Finishes every file, if there are any.
    pub fn finish(mut self, store: &mut S) -> Result<Option<Finished<S>>> {
        for place in 0..self.slots.len() {
            self.encode(place, store)?;
            self.close(place, store)?;
        }
        let memory = Memory {
            files: self.files_before + self.files as u64,
            examples: self.catalog.into_examples(),
        };
        Ok((self.files > 0).then_some((self.finished, memory)))
    }

    fn table(&self, slot: &Slot<S>) -> Option<&Table> {
        Some(&self.catalog.tables[slot.table?])
    }

    /// A column takes room in a row even where it is null.
    #[inline]
    fn weight(&self, slot: &Slot<S>) -> usize {
        let columns = self.table(slot).map_or(0, |table| table.columns.len());
        slot.pending.size() + slot.pending.count * columns
    }

    #[inline]
    fn is_ripe(&self, place: usize) -> bool {
        let slot = &self.slots[place];
        self.weight(slot) >= slot.limit || slot.pending.count >= GROUP_ROWS
    }

    /// Gives the slot a file that can hold its pending rows, which fit any later table too.
    fn ensure_file(&mut self, place: usize, store: &mut S) -> Result<()> {
        let slot = &self.slots[place];
        if let Some(file) = &slot.file
            && self.table(slot).is_none_or(|table| file.suits(table))
        {
            return Ok(());
        }
        let file = Encoder::create(self.next_name(&slot.stem), store)?;
        self.close(place, store)?;
        self.slots[place].file = Some(file);
        self.slots[place].limit = self.limit(self.encoding.roll.size.0);
        self.files += 1;
        Ok(())
    }

    /// The weight at which to encode, for a file that has room for this many bytes.
    fn limit(&self, room: u64) -> usize {
        let (most, is_exact) = match self.encoding.format {
            Format::Csv | Format::Parquet => (GROUP_BYTES, false),
            _ => (PIECE_BYTES, self.encoding.compression == Compression::None),
        };
        let step = if is_exact {
            0
        } else {
            self.encoding.roll.size.0 / STEPS
        };
        let weight = room.max(step) as f64 * (self.encoded.0 as f64 / self.encoded.1 as f64);
        (weight as usize).clamp(1, most)
    }

    /// Passes on the slot's pending rows, and finishes its file if that fills it.
    fn encode(&mut self, place: usize, store: &mut S) -> Result<()> {
        let weight = self.weight(&self.slots[place]);
        let rows = std::mem::take(&mut self.slots[place].pending);
        self.pending_bytes -= rows.capacity();
        if weight == 0 {
            return Ok(());
        }
        self.ensure_file(place, store)?;
        let slot = &mut self.slots[place];
        let file = slot.file.as_mut().expect("it was just ensured");
        let table = slot.table.map(|table| &self.catalog.tables[table]);
        let (held, before) = (file.held(), file.written);
        file.write(rows, table, &self.encoding, store)?;
        self.held_bytes = self.held_bytes + file.held() - held;
        self.encoded.0 += weight as u64;
        self.encoded.1 += file.written - before;

        let (written, mut size) = (file.written, self.encoding.roll.size.0);
        if written >= size && (size >= LARGE_FILE_BYTES || self.began.elapsed() >= FIRST_MOMENTS) {
            self.due_at = Some(Instant::now());
            // It may take the rest of the batch, of which the commit would make a tiny file.
            size += size / 8;
        }
        if written >= size {
            self.due_at.get_or_insert(Instant::now() + FULL_FILE_WAIT);
            return self.close(place, store);
        }
        self.slots[place].limit = self.limit(size - written);
        Ok(())
    }

    /// Finishes the slot's file, without the pending rows.
    fn close(&mut self, place: usize, store: &mut S) -> Result<()> {
        if let Some(file) = self.slots[place].file.take() {
            self.held_bytes -= file.held();
            self.finished.push(file.finish(store)?);
        }
        Ok(())
    }

    /// The largest go first, which frees the most and makes the fewest small files.
    #[cold]
    fn free_memory(&mut self, store: &mut S) -> Result<()> {
        self.finish_largest(store)?;
        if self.pending_bytes > MAX_PENDING_BYTES {
            for place in self.largest_first(|slot| slot.pending.capacity()) {
                if self.pending_bytes <= MAX_PENDING_BYTES / 8 * 7 {
                    break;
                }
                self.encode(place, store)?;
                self.finish_largest(store)?;
            }
        }
        Ok(())
    }

    fn finish_largest(&mut self, store: &mut S) -> Result<()> {
        if self.held_bytes > MAX_HELD_BYTES {
            for place in self.largest_first(|slot| slot.file.as_ref().map_or(0, Encoder::held)) {
                if self.held_bytes <= MAX_HELD_BYTES / 8 * 7 {
                    break;
                }
                self.encode(place, store)?;
                self.close(place, store)?;
            }
        }
        Ok(())
    }

    fn largest_first(&self, size: impl Fn(&Slot<S>) -> usize) -> Vec<usize> {
        let mut places = Vec::from_iter(0..self.slots.len());
        places.sort_unstable_by_key(|&place| Reverse(size(&self.slots[place])));
        places
    }
}
