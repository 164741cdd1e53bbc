//! Events that hold rows.

use std::io;
use std::rc::Rc;

use penstock_sdk::cdc::Op;

use super::report::Report;
use crate::cursor::{Cursor, ensure};
use crate::event::{Event, inflate};
use crate::row::{Image, Table};

/// An event with rows, of which those before `offset` are done.
pub struct Rows {
    op: Op,
    pub table: Rc<Table>,
    /// Which columns each image has: one bitmap, or two for an update.
    present: Vec<Vec<u8>>,
    offset: usize,
    event: Rc<Event>,
    inflated: Option<Vec<u8>>,
}

/// How a type of event holds rows.
#[derive(Clone, Copy)]
pub struct RowsKind {
    pub op: Op,
    has_extra_header: bool,
    is_compressed: bool,
}

impl RowsKind {
    pub fn of(kind: u8) -> Option<Self> {
        let (first, has_extra_header, is_compressed) = match kind {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return None,
        };
        Some(Self {
            op: [Op::Create, Op::Update, Op::Delete][usize::from(kind - first)],
            has_extra_header,
            is_compressed,
        })
    }
}

impl Rows {
    pub fn new(
        event: Rc<Event>,
        kind: RowsKind,
        table: Rc<Table>,
        limit: usize,
    ) -> io::Result<Self> {
        let mut body = Cursor(event.body());
        // The table's id, and flags.
        body.take(8)?;
        if kind.has_extra_header {
            let length = body.little_endian(2)? as usize;
            body.take(length.saturating_sub(2))?;
        }
        let columns = body.packed()?;
        let why = "it does not have the columns of its table map";
        ensure(columns == table.layout()?.columns.len(), why)?;
        let images = if kind.op == Op::Update { 2 } else { 1 };
        let present = (0..images).map(|_| Ok(body.take(columns.div_ceil(8))?.to_vec()));
        let present = present.collect::<io::Result<_>>()?;
        let (offset, inflated) = match kind.is_compressed {
            true => (0, Some(inflate(body.0, limit)?)),
            false => (event.body().len() - body.0.len(), None),
        };
        Ok(Self {
            op: kind.op,
            table,
            present,
            offset,
            event,
            inflated,
        })
    }

    pub fn is_done(&self) -> bool {
        self.rest().is_empty()
    }

    pub fn only_inserts(&self) -> bool {
        self.op == Op::Create
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        self.event.bytes.len() + self.inflated.as_ref().map_or(0, Vec::len)
    }

    /// Reads the next row into `buffers`, and gives its images before and after the change.
    pub fn next<'a>(&mut self, buffers: &'a mut [Image; 2]) -> io::Result<[Option<&'a Image>; 2]> {
        let (layout, mut rest) = (self.table.layout()?, Cursor(self.rest()));
        let [before, after] = buffers;
        let before = Some(before).filter(|_| self.op != Op::Create);
        let mut images = [before, Some(after).filter(|_| self.op != Op::Delete)];
        for (image, present) in images.iter_mut().flatten().zip(&self.present) {
            image.read(&layout.columns, present, &mut rest)?;
            image.make_key(&layout.columns, &layout.key);
        }
        let length = self.rest().len() - rest.0.len();
        ensure(length > 0, "it has rows with no columns")?;
        self.offset += length;
        Ok(images.map(|image| image.map(|image| &*image)))
    }

    /// Whether one of these updates may change a column that `counts`, given its index.
    pub fn may_change(mut self, counts: impl Fn(usize) -> bool) -> bool {
        let mut buffers = Default::default();
        while !self.is_done() {
            let (Ok([Some(before), Some(after)]), Ok(layout)) =
                (self.next(&mut buffers), self.table.layout())
            else {
                return true;
            };
            let differs = |index| counts(index) && before.value(index) != after.value(index);
            if (0..layout.columns.len()).any(differs) || layout.period.has_ended(after) {
                return true;
            }
        }
        false
    }

    fn rest(&self) -> &[u8] {
        &self.inflated.as_deref().unwrap_or(self.event.body())[self.offset..]
    }

    pub fn undecodable(&self, why: io::Error) -> Report {
        Report::undecodable(&self.event, Some(&self.table), why)
    }
}
