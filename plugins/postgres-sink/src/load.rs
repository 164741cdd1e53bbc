//! Writes rows with the outcome of one statement for each, in order, but in few round trips.
//! They may be for several tables.
//!
//! An error spoils a transaction back to its last savepoint, so one is always open behind the rows
//! that were kept. Each savepoint that writes uses up a transaction id, and more than 64 in one
//! transaction slow down the server's other sessions. Hence three steps, each only if needed:
//!
//! 1. All rows go together, behind one savepoint.
//! 2. The rows that are bad by themselves are found without writing, and the rest go together.
//! 3. Rows go together up to the next one that fails, and singly for as long as failures go on.

use std::slice;

use penstock_sdk::{Cause, Error, Result};
use postgres_client::{Client, Request, quote};

use crate::encoder::Encoder;
use crate::fold::Folded;
use crate::rejection::{blame, without_values};
use crate::row::{Action, Row, invalid};
use crate::settings::Settings;
use crate::statements::Statements;
use crate::table::Table;

/// The size at which a request is sent, which bounds the replies that wait in memory.
const REQUEST_BYTES: usize = 256 << 10;

/// All that follows a failure is sent in vain, so where one is likely, requests begin this small.
const CAUTIOUS_BYTES: usize = 4 << 10;

/// How fast requests grow while they succeed, and stretches of single rows while they fail.
const GROWTH: usize = 8;

/// The server copies so many rows while the next are encoded. Fewer would not be worth a statement.
/// One COPY in parts would be slower: the server then sends nothing, so TCP holds the last part back.
const PIECE_ROWS: usize = 256;

const SAVEPOINT: &str = "SAVEPOINT kept";
const ROLLBACK: &str = "ROLLBACK TO kept";
const IMMEDIATE: &str = "SET CONSTRAINTS ALL IMMEDIATE";
const DEFERRED: &str = "SET CONSTRAINTS ALL DEFERRED";

/// The index of a row, and why it was refused.
pub type Rejection = (usize, Error);

/// Lasts for one transaction.
pub struct Loader {
    statements: Statements,
    trusts_triggers: bool,
    /// The sink may have chosen a column's type from its first values.
    creates: bool,
    /// The rows are changes, of which only the last of each key need be written.
    folds: bool,
    /// So far, each row that was said to be new has been.
    expects_new_rows: bool,
    has_savepoint: bool,
    /// How many rows of the next `load` the server has been sent, in a group that is still open.
    sent_ahead: usize,
}

impl Loader {
    pub fn new(settings: &Settings) -> Self {
        Self {
            statements: Statements::new(settings.takes_changes()),
            trusts_triggers: settings.trust_triggers,
            creates: settings.create,
            folds: settings.takes_changes(),
            expects_new_rows: true,
            has_savepoint: false,
            sent_ahead: 0,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_savepoint
    }

    /// Gives the number of a table that has just been locked, and keeps that lock from a rollback.
    pub fn add(&mut self, client: &mut Client, encoder: &Encoder) -> Result<usize> {
        self.save(client)?;
        let (table, key) = (encoder.table.clone(), encoder.key_columns());
        Ok(self.statements.add(table, key))
    }

    pub fn table(&self, row: &Row<'_>) -> &Table {
        self.statements.table(row)
    }

    /// Runs queries whose failure must not spoil the transaction.
    pub fn attempt<T>(
        &mut self,
        client: &mut Client,
        work: impl FnOnce(&mut Client) -> Result<T>,
    ) -> Result<T> {
        if !self.has_savepoint {
            self.save(client)?;
        }
        match work(client) {
            Err(error) if client.is_ready() => undo(client).and(Err(error)),
            outcome => outcome,
        }
    }

    /// Has the server begin on the rows of the next `load`, as each is added to them. Until that
    /// `load`, the client can run nothing else.
    pub fn work_ahead(&mut self, client: &mut Client, rows: &[Row<'_>]) -> Result<()> {
        match rows.len() == self.sent_ahead + PIECE_ROWS {
            true => self.send_ahead(client, rows),
            false => Ok(()),
        }
    }

    fn send_ahead(&mut self, client: &mut Client, rows: &[Row<'_>]) -> Result<()> {
        if let Some(request) = self.statements.copy(&rows[self.sent_ahead..]) {
            client.send(&request)?;
            self.sent_ahead = rows.len();
        }
        Ok(())
    }

    /// After an `Err`, the transaction has to be aborted.
    pub fn load(&mut self, client: &mut Client, mut rows: Vec<Row<'_>>) -> Result<Vec<Rejection>> {
        let in_bulk = match self.keep_sent(client, &mut rows)? {
            Some(kept) => Some(kept),
            None => self.write_in_bulk(client, &rows)?,
        };
        if in_bulk == Some(true) {
            return Ok(Vec::new());
        }
        self.statements.prepare(client, &rows)?;
        if in_bulk.is_none() && self.write_all(client, &rows, REQUEST_BYTES)?.is_none() {
            return Ok(Vec::new());
        }

        let mut rejections = self.validate(client, &rows)?;
        let mut rejected = rejections.iter().map(|(index, _)| *index).peekable();
        rows.retain(|row| rejected.next_if_eq(&row.index).is_none());
        if rejections.is_empty() || self.write_in_bulk(client, &rows)? != Some(true) {
            rejections.extend(self.isolate(client, &rows)?);
        }
        Ok(rejections)
    }

    /// Keeps what has been done so far from the rollback of a later row.
    pub fn save(&mut self, client: &mut Client) -> Result<()> {
        let mut request = Request::default();
        client.execute(match std::mem::replace(&mut self.has_savepoint, true) {
            true => keep(&mut request),
            // A deferred constraint would fail the commit, where no row can be blamed.
            false => request.run(IMMEDIATE, &[]).run(SAVEPOINT, &[]),
        })?;
        Ok(())
    }

    /// Ends what `work_ahead` began, and says whether all rows were kept or none. Otherwise those
    /// that are left in `rows` are yet to be tried.
    fn keep_sent(&mut self, client: &mut Client, rows: &mut Vec<Row<'_>>) -> Result<Option<bool>> {
        if self.sent_ahead == 0 {
            return Ok(None);
        }
        self.send_ahead(client, rows)?;
        let sent = std::mem::take(&mut self.sent_ahead);
        if !try_to_keep(client, Request::default())? {
            return Ok(Some(false));
        }
        rows.drain(..sent);
        Ok(rows.is_empty().then_some(true))
    }

    /// Says whether the rows were kept, unless they need a statement each.
    fn write_in_bulk(&mut self, client: &mut Client, rows: &[Row<'_>]) -> Result<Option<bool>> {
        if !self.folds {
            let request = self.statements.copy(rows);
            return request.map(|it| try_to_keep(client, it)).transpose();
        }
        let Some(folded) = Folded::new(&self.statements, rows) else {
            return Ok(None);
        };
        self.statements.prepare(client, folded.singles())?;
        if self.expects_new_rows && folded.has_new_rows(&self.statements) {
            if try_to_keep(client, folded.request(&self.statements, true))? {
                return Ok(Some(true));
            }
            self.expects_new_rows = false;
        }
        try_to_keep(client, folded.request(&self.statements, false)).map(Some)
    }

    /// Keeps all of the rows, or else none, and then says how many came before the failure.
    fn write_all(
        &self,
        client: &mut Client,
        rows: &[Row<'_>],
        mut request_bytes: usize,
    ) -> Result<Option<usize>> {
        let (mut request, mut first) = (Request::default(), 0);
        for (count, row) in (1..).zip(rows) {
            self.write(row, &mut request);
            if count == rows.len() {
                keep(&mut request);
            } else if request.byte_size() < request_bytes {
                continue;
            }
            let reply = client.try_execute(&mut std::mem::take(&mut request))?;
            let finished = self.finished(&rows[first..count], &reply.counts)?;
            let failed = (first + finished).min(count - 1);
            if blame(self.statements.table(&rows[failed]), &rows[failed], reply)?.is_some() {
                return undo(client).map(|()| Some(failed));
            }
            first = count;
            request_bytes = REQUEST_BYTES.min(request_bytes * GROWTH);
        }
        Ok(None)
    }

    /// Finds the rows that would fail wherever they stood, and keeps nothing. Binding a row checks
    /// its types. A suspect is also run, and fails before it is written.
    fn validate(&self, client: &mut Client, rows: &[Row<'_>]) -> Result<Vec<Rejection>> {
        let is_tried = |row: &Row<'_>| row.is_suspect && self.statements.table(row).is_plain;
        let add = |row: &Row<'_>, request: &mut Request| {
            self.statements.bind(row, request);
            if is_tried(row) {
                request.execute();
            }
        };
        let mut rejections = self.one_by_one(client, rows, add)?;
        // Any other failure of a suspect may be due to its running out of turn.
        rejections.retain(|(index, error)| {
            !is_tried(&rows[rows.partition_point(|row| row.index < *index)])
                || matches!(error.detail("sqlstate"), Some("23502" | "22001"))
        });
        Ok(rejections)
    }

    fn isolate(&self, client: &mut Client, mut rows: &[Row<'_>]) -> Result<Vec<Rejection>> {
        let mut rejections = Vec::new();
        while !rows.is_empty() {
            let mut good = rows.len();
            while let Some(fewer) = self.write_all(client, &rows[..good], CAUTIOUS_BYTES)? {
                good = fewer;
            }
            rows = &rows[good..];
            // Where failures are dense the stretches grow, and round trips stay few.
            let mut length = 1;
            while !rows.is_empty() {
                let (stretch, rest) = rows.split_at(length.min(rows.len()));
                let refused = self.one_by_one(client, stretch, |row, request| {
                    self.write(row, request);
                    keep(request);
                })?;
                (rows, length) = (rest, length * GROWTH);
                if refused.is_empty() {
                    break;
                }
                rejections.extend(refused);
            }
        }
        Ok(rejections)
    }

    /// Gives each row a group of its own, and undoes whatever `add` does not keep.
    fn one_by_one(
        &self,
        client: &mut Client,
        rows: &[Row<'_>],
        add: impl Fn(&Row<'_>, &mut Request),
    ) -> Result<Vec<Rejection>> {
        let (mut request, mut first, mut rejections) = (Request::default(), 0, Vec::new());
        for (count, row) in (1..).zip(rows) {
            add(row, request.run(ROLLBACK, &[]));
            request.sync();
            if count < rows.len() && request.byte_size() < REQUEST_BYTES {
                continue;
            }
            client.send(std::mem::take(&mut request).run(ROLLBACK, &[]).sync())?;
            for row in &rows[first..count] {
                let reply = client.reply()?;
                let counts = reply.counts.get(1..).unwrap_or_default();
                self.finished(slice::from_ref(row), counts)?;
                let verdict = blame(self.statements.table(row), row, reply)?;
                rejections.extend(verdict.map(|error| (row.index, self.advised(row, error))));
            }
            client.reply()?.into_result()?;
            first = count;
        }
        Ok(rejections)
    }

    fn advised(&self, row: &Row<'_>, error: Error) -> Error {
        match (error.detail("sqlstate"), error.detail("column").map(quote)) {
            (Some("22P02"), Some(column)) if self.creates => error.with_advice(&format!(
                "to keep such values, run: ALTER TABLE {} ALTER COLUMN {column} TYPE text",
                self.table(row).name.sql()
            )),
            _ => error,
        }
    }

    fn write(&self, row: &Row<'_>, request: &mut Request) {
        if self.statements.table(row).is_plain {
            self.statements.bind(row, request).execute();
        } else {
            // A trigger may count on a constraint's being deferred, so that lasts for one row.
            self.statements.bind(row, request.run(DEFERRED, &[]));
            request.execute().run(IMMEDIATE, &[]);
        }
        if self.looks_up(row) {
            self.statements.look_up(row, request);
        }
    }

    /// Whether a trigger, rule or policy could drop the row with no error, and is not trusted to.
    fn checks_effect(&self, row: &Row<'_>) -> bool {
        !self.statements.table(row).is_plain
            && !self.trusts_triggers
            && !matches!(row.shape.action, Action::Update { .. })
    }

    fn looks_up(&self, row: &Row<'_>) -> bool {
        self.checks_effect(row) && self.statements.is_only_key(row)
    }

    /// How many rows ran to their end, going by the counts of the statements that `write` added.
    ///
    /// A dropped row fails the batch, since only an abort undoes what else its triggers did. The
    /// host then finds the record by bisection.
    fn finished(&self, rows: &[Row<'_>], mut counts: &[u64]) -> Result<usize> {
        for (index, row) in rows.iter().enumerate() {
            let table = self.statements.table(row);
            let length = if table.is_plain { 1 } else { 3 } + usize::from(self.looks_up(row));
            let took_effect = match counts.split_off(..length) {
                None => return Ok(index),
                Some([_, 0, _, found]) => (row.shape.action == Action::Delete) == (*found == 0),
                Some(own) => own[usize::from(!table.is_plain)] > 0,
            };
            if !took_effect && self.checks_effect(row) {
                let message = format!(
                    "a trigger, rule or row security policy of {} kept the record from taking \
                     effect; if that is as it should be, set `trust_triggers = true`",
                    table.name
                );
                return Err(invalid("02000", message));
            }
        }
        Ok(rows.len())
    }
}

/// Says whether it was kept.
fn try_to_keep(client: &mut Client, mut request: Request) -> Result<bool> {
    let Some(refusal) = client.try_execute(keep(&mut request))?.refusal else {
        return Ok(true);
    };
    // Any other error comes again from a statement, which shows better whose fault it is.
    match refusal.error() {
        error if error.cause == Cause::Transient => Err(without_values(error, &refusal, None)),
        _ => undo(client).map(|()| false),
    }
}

fn keep(request: &mut Request) -> &mut Request {
    request.run("RELEASE kept", &[]).run(SAVEPOINT, &[])
}

fn undo(client: &mut Client) -> Result<()> {
    client.query(ROLLBACK, &[]).map(drop)
}
