//! Reads one table, a page at a time, up to the row that was last when the round began.

use std::ops::AddAssign;
use std::time::Duration;

use penstock_sdk::{Error, Position, Progress, Queue, Record, Result, Size, code};
use postgres_client::{Answer, Client, Row};

use crate::catalog::{self, Column, Keys, Listed, Storage};
use crate::id::{self, Kind, Value};
use crate::query::{Filter, hash, list, order, output, request};
use crate::settings::Choice;

/// The size of rows is not known before the first page.
const FIRST_PAGE_ROWS: usize = 32;

/// Keeps a turn short.
const MAX_PAGE_ROWS: usize = 10_000;

/// Rows for which there is no room are read and dropped, up to this much. Beyond it, a new
/// connection is cheaper.
const MAX_WASTE_BYTES: usize = 4 << 20;

/// How much of a row that is too large goes to the handlers.
const EXCERPT_CHARACTERS: u64 = 16 << 10;

/// Further ahead than the clock of any time zone.
const FUTURE: &str = "now() + interval '1 day'";

#[derive(Clone)]
pub enum Place {
    At(Vec<u8>),
    After(Vec<u8>),
}

/// A number of rows, and the sum of the hashes of their cursors.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Tally {
    pub rows: u64,
    pub checksum: i64,
}

pub struct Scan {
    pub topic: String,
    /// The table, as `t`.
    pub from: String,
    pub keys: Keys,
    pub storage: Storage,
    /// A materialized view, whose rows are all written anew by each refresh.
    pub is_view: bool,
    pub settle: Option<Duration>,
    /// The id at which the round ends.
    pub end: Vec<u8>,
    /// A time that has yet to come would put the position ahead of the rows that follow.
    fears_future: bool,
    /// What all of its ids begin with.
    prefix: Vec<u8>,
    page_rows: usize,
    /// The average over the last page.
    row_bytes: usize,
    max_record_bytes: Size,
}

impl Place {
    pub fn start() -> Self {
        Self::After(id::START.to_vec())
    }

    pub fn id(&self) -> &[u8] {
        let (Self::At(id) | Self::After(id)) = self;
        id
    }

    pub fn is_start(&self) -> bool {
        self.id() == id::START
    }

    pub fn precedes(&self, id: &[u8]) -> bool {
        match self {
            Self::At(next) => **next <= *id,
            Self::After(last) => **last < *id,
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.checksum += other.checksum;
    }
}

impl Scan {
    pub fn new(client: &mut Client, table: &Listed, choice: &Choice) -> Result<Self> {
        let keys = catalog::keys(client, &table.name, table.cursor.as_deref())?;
        let must_prove_rise = choice.interval.is_some() && !table.is_rising;
        if must_prove_rise {
            keys.require_rise(&table.name, table.cursor.is_some())?;
        }
        let storage = catalog::storage(client, &table.name)?;
        if storage.hides_rows && !choice.row_security {
            let message = format!(
                "row security may hide rows of {} from this user; give it BYPASSRLS, or set \
                 `row_security = true` to read just those that it sees",
                table.name
            );
            return Err(Error::fatal(code::UNAUTHORIZED, message));
        }
        if choice.settle.is_some() && keys.cursor[0].kind != Kind::Instant {
            return Err(Error::invalid_config(format!(
                "`settle` needs a cursor of the type timestamptz, and {:?} of {} is not one",
                keys.cursor[0].name, table.name
            )));
        }
        // A table that inherits has keys of its own, and is a topic of its own.
        let only = if table.is_partitioned { "" } else { "ONLY " };
        let prefix = id::prefix(keys.cursor.iter().map(|key| (&*key.name, key.kind)));
        Ok(Self {
            topic: table.name.to_string(),
            from: format!("{only}{} t", table.name.sql()),
            fears_future: must_prove_rise && keys.cursor[0].is_time(),
            keys,
            storage,
            is_view: table.is_view,
            prefix,
            end: Vec::new(),
            page_rows: FIRST_PAGE_ROWS,
            row_bytes: 1,
            settle: choice.settle,
            max_record_bytes: choice.max_record_bytes,
        })
    }

    /// Fails unless the id is of this cursor.
    pub fn accept(&self, id: &[u8]) -> Result<()> {
        let kinds = || self.keys.cursor.iter().map(|column| column.kind);
        let fits = |values: Vec<(Kind, Value)>| values.iter().map(|(kind, _)| *kind).eq(kinds());
        if id == id::START || id.starts_with(&self.prefix) && id::parse(id).is_some_and(fits) {
            return Ok(());
        }
        let names: Vec<_> = self.keys.cursor.iter().map(|column| &column.name).collect();
        let message = format!(
            "{} is read by {names:?}, but its position ({}) is of other columns; put back the \
             `cursor` or the primary key, or seek it to `earliest` or `latest`",
            self.topic,
            id::display(id),
        );
        Err(Error::fatal(code::INVALID_ID, message))
    }

    /// Tries the privileges, and reads no row.
    pub fn check(&self, client: &mut Client) -> Result<()> {
        let sql = format!("SELECT * FROM {} LIMIT 0", self.from);
        let mut request = request(client);
        client.ask(request.run(&sql, &[])).map(drop)
    }

    pub fn find(&self, client: &mut Client, position: &Position) -> Result<Place> {
        let mut filter = self.filter();
        match position {
            Position::Earliest => return Ok(Place::start()),
            Position::At(id) => return self.accept(id).map(|()| Place::At(id.clone())),
            Position::After(id) => return self.accept(id).map(|()| Place::After(id.clone())),
            Position::Latest => {}
            Position::Time(_) if !matches!(self.first().kind, Kind::Timestamp | Kind::Instant) => {
                let message = format!("the cursor of {} is not a timestamp", self.topic);
                return Err(Error::fatal(code::UNSUPPORTED, message));
            }
            Position::Time(time) => {
                let time = time.saturating_sub(id::EPOCH_MILLISECONDS);
                let time = time.saturating_mul(1000).to_be_bytes();
                filter.compare(&self.keys.cursor[..1], "<", [time.to_vec()]);
            }
        }
        let last = self.last(client, &filter, 0)?;
        Ok(last.map_or(Place::start(), Place::After))
    }

    /// Gives the error to report if there are rows that the cursor cannot reach.
    pub fn find_strays(&self, client: &mut Client) -> Result<Option<Error>> {
        let (first, topic) = (self.first(), &self.topic);
        let nulls = Filter(format!("{} IS NULL", first.sql()), Vec::new());
        let future = Filter(format!("{} > {FUTURE}", first.sql()), Vec::new());
        let message = if first.is_nullable && self.select(client, "''", &nulls)?.is_some() {
            format!(
                "{topic} has rows in which the cursor {:?} is NULL, and these are never read; give \
                 them a value, or choose another `cursor`",
                first.name
            )
        } else if self.fears_future
            && let Some(id) = self.last(client, &future, 0)?
        {
            format!(
                "{} of {topic} lies in the future, so the cursor {:?} is not known to rise; correct \
                 the row, choose another `cursor`, or put the table in `rising`",
                id::display(&id),
                first.name
            )
        } else {
            return Ok(None);
        };
        Ok(Some(
            Error::invalid_config(message).with_detail("topic", topic),
        ))
    }

    /// The last row that may be read now. A round ends there, so that a busy table cannot hold up
    /// the others.
    pub fn find_end(&self, client: &mut Client) -> Result<Option<Vec<u8>>> {
        let (mut filter, first) = (self.filter(), self.first().sql());
        if let Some(settle) = self.settle {
            let seconds = settle.as_secs_f64();
            filter.0 += &format!(" AND {first} <= now() - make_interval(secs => {seconds})");
        } else if self.fears_future {
            let has_zone = self.first().kind == Kind::Instant;
            filter.0 += &format!(
                " AND {first} <= {}",
                if has_zone { "now()" } else { FUTURE }
            );
        }
        self.last(client, &filter, 0)
    }

    /// Moves `place` and `added` along with what it adds, also if it then fails.
    pub fn page(
        &mut self,
        client: &mut Client,
        place: &mut Place,
        added: &mut Tally,
        queue: &mut Queue,
    ) -> Result<Progress> {
        // Aims a little low, since a row with no room is read in vain.
        let limit = (queue.room() / 4 * 3 / self.row_bytes).clamp(1, self.page_rows);
        let (sql, parameters) = self.page_query(place, limit);
        let mut request = request(client);
        client.send(request.run_binary(&sql, &parameters).sync())?;

        let (mut count, mut bytes, mut wasted) = (0, 0, 0);
        let is_whole = loop {
            let row = match client.answer()? {
                Answer::Row(row) => row,
                Answer::End(reply) => match reply.refusal {
                    Some(refusal) => return Err(refusal.error()),
                    None => break wasted == 0,
                },
            };
            let size = (0..self.keys.cursor.len() + 3).filter_map(|at| row.bytes(at));
            let size = size.map(<[u8]>::len).sum::<usize>();
            (count, bytes) = (count + 1, bytes + size);
            if !queue.has_room() {
                wasted += size;
                if wasted > MAX_WASTE_BYTES {
                    client.disconnect();
                    break false;
                }
            } else if let Err(error) = self.add(&row, place, queue) {
                while let Answer::Row(_) = client.answer()? {}
                return Err(error);
            } else {
                let hash = row.bytes(self.keys.cursor.len() + 3);
                let hash = hash.and_then(|bytes| bytes.try_into().ok());
                added.rows += 1;
                added.checksum += hash.map_or(0, i64::from_be_bytes);
            }
        };
        self.row_bytes = (bytes / count.max(1)).max(1);
        self.page_rows = MAX_PAGE_ROWS.min(count.max(1) * 16);
        let has_more = place.precedes(&self.end) && !(is_whole && count < limit);
        Ok(if has_more {
            Progress::More
        } else {
            Progress::Finished
        })
    }

    fn add(&self, row: &Row, place: &mut Place, queue: &mut Queue) -> Result<()> {
        let id = self.id(row)?;
        if !place.precedes(&id) {
            let message = format!(
                "the server gave {} of {} after {}; a text cursor needs a database in UTF-8, and \
                 any cursor must be unique",
                id::display(&id),
                self.topic,
                id::display(place.id()),
            );
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        let field = |offset| row.bytes(self.keys.cursor.len() + offset);
        // A `json` column keeps its line breaks, which can only be between tokens.
        let mut value = field(2).unwrap_or_default().to_vec();
        for byte in &mut value {
            *byte = if matches!(byte, b'\n' | b'\r') {
                b' '
            } else {
                *byte
            };
        }
        let record = Record::new(&self.topic, &id, &value).with_key(field(0));
        match row.text(self.keys.cursor.len() + 1) {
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
        *place = Place::After(id);
        Ok(())
    }

    /// Each row has its cursor, its key, its size if that is too large, its JSON and its hash. The
    /// server cuts a large row, so that it never reaches the plugin's memory.
    fn page_query(&self, place: &Place, limit: usize) -> (String, Vec<Value>) {
        let mut filter = self.filter();
        let operator = match place {
            Place::At(_) => ">=",
            Place::After(_) => ">",
        };
        filter.compare_id(&self.keys.cursor, operator, place.id());
        filter.compare_id(&self.keys.cursor, "<=", &self.end);
        let key = match &*list(&self.keys.primary, Column::sql) {
            "" => "NULL".to_owned(),
            columns => format!("(SELECT row_to_json(k.*) FROM (SELECT {columns}) k)"),
        };
        let Self { from, .. } = self;
        let Filter(conditions, parameters) = filter;
        let (cursor, order) = (
            list(&self.keys.cursor, output),
            list(&self.keys.cursor, order),
        );
        let (most, excerpt) = (self.max_record_bytes.0, EXCERPT_CHARACTERS);
        let hash = hash(&self.keys.cursor);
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
        (sql, parameters)
    }

    pub fn last(
        &self,
        client: &mut Client,
        filter: &Filter,
        offset: u64,
    ) -> Result<Option<Vec<u8>>> {
        let sql = format!(
            "SELECT {} FROM {} WHERE {} ORDER BY {} LIMIT 1 OFFSET {offset}",
            list(&self.keys.cursor, output),
            self.from,
            filter.0,
            list(&self.keys.cursor, |column| order(column) + " DESC"),
        );
        let mut request = request(client);
        let rows = client.ask(request.run_binary(&sql, &filter.1))?.rows;
        rows.first().map(|row| self.id(row)).transpose()
    }

    fn id(&self, row: &Row) -> Result<Vec<u8>> {
        let mut id = self.prefix.clone();
        for (index, column) in self.keys.cursor.iter().enumerate() {
            id::push(&mut id, column.kind, row.bytes(index).unwrap_or_default());
        }
        if id.len() > id::MAX_BYTES {
            let message = format!(
                "a row of {} has a cursor that is too long for an id, which holds 1 KiB; choose \
                 another `cursor`",
                self.topic
            );
            return Err(Error::fatal(code::UNSUPPORTED, message));
        }
        Ok(id)
    }

    pub fn history_lost(&self, why: &str) -> Error {
        let message = format!(
            "cannot go on with {}: {why}. With `penstock seek`, `earliest` reads it all again, and \
             `latest` or `after:ID` accepts the loss",
            self.topic
        );
        Error::fatal(code::HISTORY_LOST, message)
    }

    pub fn first(&self) -> &Column {
        &self.keys.cursor[0]
    }

    pub fn filter(&self) -> Filter {
        Filter(format!("{} IS NOT NULL", self.first().sql()), Vec::new())
    }
}
