//! Reads a table a page at a time (keyset pagination), up to the row at which the poll ends.

use penstock_sdk::{Error, Queue, Record, Result, Size, code};
use postgres_client::{Answer, Client, Row};

use crate::catalog::Column;
use crate::id::{self, Place, Value};
use crate::reconcile;
use crate::scan::{Scan, Tally};
use crate::sql::{hash, list, order, output, request};

/// The size of rows is not known before the first page.
const FIRST_PAGE_ROWS: usize = 32;

/// Keeps a turn short.
const MAX_PAGE_ROWS: usize = 10_000;

/// Rows for which there is no room are read and dropped, up to this much. Beyond it, a new
/// connection is cheaper.
const MAX_WASTE_BYTES: usize = 4 << 20;

/// How much of a row that is too large goes to the handlers.
const EXCERPT_CHARACTERS: u64 = 16 << 10;

pub struct Pages {
    pub scan: Scan,
    end: Vec<u8>,
    max_record_bytes: Size,
    page_rows: usize,
    /// The average over the last page.
    row_bytes: usize,
    /// What the present page has added so far.
    added: Tally,
}

impl Pages {
    pub fn new(scan: Scan, end: Vec<u8>, max_record_bytes: Size) -> Self {
        Self {
            scan,
            end,
            max_record_bytes,
            page_rows: FIRST_PAGE_ROWS,
            row_bytes: 1,
            added: Tally::default(),
        }
    }

    /// Says whether there are more. Moves `place` along with what it adds, also if it then fails.
    pub fn next(
        &mut self,
        client: &mut Client,
        queue: &mut Queue,
        place: &mut Place,
    ) -> Result<bool> {
        let from = place.clone();
        let has_more = self.read(client, queue, place);
        let added = std::mem::take(&mut self.added);
        reconcile::add_page(queue, &self.scan.topic, &from, place, added);
        has_more
    }

    fn read(&mut self, client: &mut Client, queue: &mut Queue, place: &mut Place) -> Result<bool> {
        // Aims a little low, since a row with no room is read in vain.
        let limit = (queue.room() / 4 * 3 / self.row_bytes).clamp(1, self.page_rows);
        let (sql, parameters) = self.query(place, limit);
        client.send(request(client).run_binary(&sql, &parameters).sync())?;

        let (mut count, mut bytes, mut wasted) = (0, 0, 0);
        while wasted <= MAX_WASTE_BYTES {
            let row = match client.answer()? {
                Answer::Row(row) => row,
                Answer::End(reply) => {
                    reply.into_result()?;
                    break;
                }
            };
            let size = (0..self.scan.keys.cursor.len() + 3).filter_map(|at| row.bytes(at));
            let size = size.map(<[u8]>::len).sum::<usize>();
            (count, bytes) = (count + 1, bytes + size);
            if !queue.has_room() {
                wasted += size;
            } else if let Err(error) = self.add(&row, place, queue) {
                while let Answer::Row(_) = client.answer()? {}
                return Err(error);
            }
        }
        if wasted > MAX_WASTE_BYTES {
            client.disconnect();
        }
        self.row_bytes = (bytes / count.max(1)).max(1);
        self.page_rows = MAX_PAGE_ROWS.min(count.max(1) * 16);
        Ok(place.precedes(&self.end) && (wasted > 0 || count == limit))
    }

    fn add(&mut self, row: &Row, place: &mut Place, queue: &mut Queue) -> Result<()> {
        let id = self.scan.id(row)?;
        if !place.precedes(&id) {
            let message = format!(
                "the server gave {} of {} after {}; a text cursor needs a database in UTF-8, and \
                 any cursor must be unique",
                id::display(&id),
                self.scan.topic,
                id::display(place.id()),
            );
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        let [key, size, json, hash] = [0, 1, 2, 3].map(|at| self.scan.keys.cursor.len() + at);
        // A `json` column keeps its line breaks, which can only be between tokens.
        let mut value = row.bytes(json).unwrap_or_default().to_vec();
        for byte in &mut value {
            let is_break = matches!(byte, b'\n' | b'\r');
            *byte = if is_break { b' ' } else { *byte };
        }
        let record = Record::new(&self.scan.topic, &id, &value).with_key(row.bytes(key));
        match row.text(size) {
            "" => queue.consume(record),
            size => {
                let limit = self.max_record_bytes;
                let message =
                    format!("the row is {size} bytes as JSON, and `max_record_bytes` is {limit}");
                let error = Error::bad_record(code::RECORD_TOO_LARGE, message)
                    .with_detail("size", size)
                    .with_detail("limit", limit.0)
                    .with_detail("truncated", true);
                queue.notify_error(error, Some(record));
            }
        }
        self.added.rows += 1;
        self.added.checksum += row.int8(hash);
        *place = Place::After(id);
        Ok(())
    }

    /// Each row has its cursor, its key, its size if that is too large, its JSON and its hash. The
    /// server cuts a large row, so that it never reaches the plugin's memory.
    fn query(&self, place: &Place, limit: usize) -> (String, Vec<Value>) {
        let Scan { from, keys, .. } = &self.scan;
        let filter = match place {
            Place::At(id) => self.scan.rows().and_id(">=", id),
            Place::After(id) => self.scan.rows().and_id(">", id),
        };
        let filter = filter.and_id("<=", &self.end);
        let key = match &*list(&keys.primary, Column::sql) {
            "" => "NULL".to_owned(),
            columns => format!("(SELECT row_to_json(k.*) FROM (SELECT {columns}) k)"),
        };
        let (cursor, order) = (list(&keys.cursor, output), list(&keys.cursor, order));
        let (conditions, hash) = (&filter.sql, hash(&keys.cursor));
        let (most, excerpt) = (self.max_record_bytes.0, EXCERPT_CHARACTERS);
        // OFFSET keeps the planner from making the JSON anew for each use.
        let sql = format!(
            "SELECT {cursor}, {key}::text, \
                 CASE WHEN octet_length(j.json) > {most} THEN octet_length(j.json)::text END, \
                 CASE WHEN octet_length(j.json) > {most} THEN left(j.json, {excerpt}) ELSE j.json END, \
                 {hash} \
             FROM (SELECT * FROM {from} WHERE {conditions} ORDER BY {order} LIMIT {limit}) t, \
                 LATERAL (SELECT row_to_json(t.*)::text AS json OFFSET 0) j \
             ORDER BY {order}"
        );
        (sql, filter.parameters)
    }
}
