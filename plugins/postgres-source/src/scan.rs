//! One table and its cursor, and the queries that find and count its rows.

use std::ops::AddAssign;
use std::time::Duration;

use penstock_sdk::{Error, Position, Result, code};
use postgres_client::{Client, Row};
use serde::{Deserialize, Serialize};

use crate::catalog::{self, Column, Keys, Storage, Table};
use crate::id::{self, Kind, Place, Value};
use crate::settings::Settings;
use crate::sql::{Filter, hash, list, order, output, request};

/// Further ahead than the clock of any time zone.
const FUTURE: &str = "now() + interval '1 day'";

pub struct Scan {
    pub topic: String,
    /// The table, as `t`.
    pub from: String,
    pub keys: Keys,
    pub storage: Storage,
    /// A materialized view, whose rows are all written anew by each refresh.
    pub is_view: bool,
    pub settle: Option<Duration>,
    /// A time that has yet to come would put the position ahead of the rows that follow.
    fears_future: bool,
    /// What all of its ids begin with.
    prefix: Vec<u8>,
}

/// A number of rows, and the sum of the hashes of their cursors. It is a stored format.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub struct Tally {
    pub rows: u64,
    pub checksum: i64,
}

/// It is a stored format.
#[derive(PartialEq, Deserialize, Serialize)]
pub struct RowVersion {
    pub id: Vec<u8>,
    pub xmin: u32,
    hash: i32,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.checksum += other.checksum;
    }
}

impl Scan {
    pub fn new(client: &mut Client, table: &Table, settings: &Settings) -> Result<Self> {
        let keys = catalog::keys(client, &table.name, table.cursor.as_deref())?;
        let must_prove_rise = settings.interval.is_some() && !table.is_rising;
        if must_prove_rise {
            keys.require_rise(&table.name, table.cursor.is_some())?;
        }
        let storage = catalog::storage(client, &table.name)?;
        if storage.hides_rows && !settings.row_security {
            let message = format!(
                "row security may hide rows of {} from this user; give it BYPASSRLS, or set \
                 `row_security = true` to read just those that it sees",
                table.name
            );
            return Err(Error::fatal(code::UNAUTHORIZED, message));
        }
        if settings.settle.is_some() && keys.cursor[0].kind != Kind::Instant {
            return Err(Error::invalid_config(format!(
                "`settle` needs a cursor of the type timestamptz, and {:?} of {} is not one",
                keys.cursor[0].name, table.name
            )));
        }
        // A table that inherits has keys of its own, and is a topic of its own.
        let only = if table.is_partitioned { "" } else { "ONLY " };
        Ok(Self {
            topic: table.name.to_string(),
            from: format!("{only}{} t", table.name.sql()),
            fears_future: must_prove_rise && keys.cursor[0].is_time(),
            prefix: id::prefix(keys.cursor.iter().map(|key| (&*key.name, key.kind))),
            keys,
            storage,
            is_view: table.is_view,
            settle: settings.settle.map(|period| period.0),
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

    /// Reads no row.
    pub fn check_privileges(&self, client: &mut Client) -> Result<()> {
        (self.select(client, "*", &self.rows().and("false"), "")).map(drop)
    }

    pub fn find(&self, client: &mut Client, position: &Position) -> Result<Place> {
        let filter = match position {
            Position::Earliest => return Ok(Place::start()),
            Position::At(id) => return self.accept(id).map(|()| Place::At(id.clone())),
            Position::After(id) => return self.accept(id).map(|()| Place::After(id.clone())),
            Position::Latest => self.rows(),
            Position::Time(_) if !matches!(self.first().kind, Kind::Timestamp | Kind::Instant) => {
                let message = format!("the cursor of {} is not a timestamp", self.topic);
                return Err(Error::fatal(code::UNSUPPORTED, message));
            }
            Position::Time(time) => {
                let time = time.saturating_sub(id::EPOCH_MILLISECONDS);
                let time = time.saturating_mul(1000).to_be_bytes();
                self.rows().and_values("<", [time.to_vec()])
            }
        };
        let last = self.last(client, &filter, 0)?;
        Ok(last.map_or(Place::start(), Place::After))
    }

    /// Gives the error to report if there are rows that the cursor cannot reach.
    pub fn find_unreachable(&self, client: &mut Client) -> Result<Option<Error>> {
        let (name, topic) = (&self.first().name, &self.topic);
        let nulls = Filter::new(&self.keys.cursor, "IS NULL");
        let future = Filter::new(&self.keys.cursor, &format!("> {FUTURE}"));
        let message = if self.first().is_nullable && self.exists(client, &nulls)? {
            format!(
                "{topic} has rows in which the cursor {name:?} is NULL, and these are never read; \
                 give them a value, or choose another `cursor`"
            )
        } else if self.fears_future
            && let Some(id) = self.last(client, &future, 0)?
        {
            format!(
                "{} of {topic} lies in the future, so the cursor {name:?} is not known to rise; \
                 correct the row, choose another `cursor`, or put the table in `rising`",
                id::display(&id),
            )
        } else {
            return Ok(None);
        };
        let error = Error::invalid_config(message);
        Ok(Some(error.with_detail("topic", topic)))
    }

    /// The last row that may be read now. A poll ends there, so that a busy table cannot hold up
    /// the others.
    pub fn find_end(&self, client: &mut Client) -> Result<Option<Vec<u8>>> {
        let test = match self.settle.map(|settle| settle.as_secs_f64()) {
            Some(seconds) => &format!("<= now() - make_interval(secs => {seconds})"),
            None if !self.fears_future => "IS NOT NULL",
            None if self.first().kind == Kind::Instant => "<= now()",
            None => &format!("<= {FUTURE}"),
        };
        self.last(client, &Filter::new(&self.keys.cursor, test), 0)
    }

    /// The id of the last row up to `end`, or of the one that lies `rows` before that.
    pub fn back_from(&self, client: &mut Client, end: &[u8], rows: u64) -> Result<Option<Vec<u8>>> {
        self.last(client, &self.up_to(end), rows)
    }

    pub fn tally(&self, client: &mut Client, after: &[u8], through: &[u8]) -> Result<Tally> {
        let output = format!("count(*), sum({})::int8", hash(&self.keys.cursor));
        let filter = self.up_to(through).and_id(">", after);
        let row = (self.select(client, &output, &filter, "")?).unwrap_or_default();
        Ok(Tally {
            rows: row.int8(0) as u64,
            checksum: row.int8(1),
        })
    }

    pub fn version(&self, client: &mut Client, id: &[u8]) -> Result<Option<RowVersion>> {
        let output = "t.xmin::text, hashtext(ROW(t.*)::text)::text";
        let row = self.select(client, output, &self.rows().and_id("=", id), "")?;
        Ok(row.map(|row| RowVersion {
            id: id.into(),
            xmin: row.number(0),
            hash: row.number(1),
        }))
    }

    /// Whether a row up to `end` was written before the transaction `xid`. So was one that an
    /// ALTER TABLE has copied, which leaves its own transaction's id on the row and on the column.
    pub fn has_older(&self, client: &mut Client, end: &[u8], xid: u32) -> Result<bool> {
        let is_older = format!(
            "(age(t.xmin) NOT BETWEEN 0 AND age('{xid}'::xid) OR t.xmin IN \
             (SELECT a.xmin FROM pg_attribute a WHERE a.attrelid = {} AND a.attnum > 0))",
            self.storage.oid
        );
        self.exists(client, &self.up_to(end).and(&is_older))
    }

    /// For a cursor that is an integer.
    pub fn begins_at_one(&self, client: &mut Client) -> Result<bool> {
        self.exists(client, &Filter::new(&self.keys.cursor, "= 1"))
    }

    pub fn id(&self, row: &Row) -> Result<Vec<u8>> {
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

    /// All that the cursor can reach.
    pub fn rows(&self) -> Filter<'_> {
        Filter::new(&self.keys.cursor, "IS NOT NULL")
    }

    fn up_to(&self, end: &[u8]) -> Filter<'_> {
        match end {
            id::START => self.rows().and("false"),
            _ => self.rows().and_id("<=", end),
        }
    }

    fn exists(&self, client: &mut Client, filter: &Filter) -> Result<bool> {
        Ok(self.select(client, "", filter, "")?.is_some())
    }

    fn last(&self, client: &mut Client, filter: &Filter, offset: u64) -> Result<Option<Vec<u8>>> {
        let order = list(&self.keys.cursor, |column| order(column) + " DESC");
        let tail = format!("ORDER BY {order} OFFSET {offset}");
        let row = self.select(client, &list(&self.keys.cursor, output), filter, &tail)?;
        row.map(|row| self.id(&row)).transpose()
    }

    /// The first row of a query, in the binary format.
    fn select(
        &self,
        client: &mut Client,
        output: &str,
        filter: &Filter,
        tail: &str,
    ) -> Result<Option<Row>> {
        let (from, conditions) = (&self.from, &filter.sql);
        let sql = format!("SELECT {output} FROM {from} WHERE {conditions} {tail} LIMIT 1");
        let mut reply = client.execute(request(client).run_binary(&sql, &filter.parameters))?;
        Ok(reply.rows.pop())
    }
}
