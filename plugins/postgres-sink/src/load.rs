//! Writes rows with the outcome of one statement for each, in order, but in few round trips.
//!
//! An error spoils a transaction back to its last savepoint, so one is always open behind the rows
//! that were kept. Each savepoint that writes uses up a transaction id, and more than 64 in one
//! transaction slow down the server's other sessions. Hence three steps, each only if needed:
//!
//! 1. All rows go together, behind one savepoint.
//! 2. The rows that are bad by themselves are found without writing, and the rest go together.
//! 3. Rows go together up to the next one that fails, and singly for as long as failures go on.

use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::{Client, Refusal, Reply, Request};

use crate::row::{Encoder, Row};
use crate::statements::Statements;
use crate::table::Table;

/// The size at which a request is sent, which bounds the replies that wait in memory.
const REQUEST_BYTES: usize = 256 << 10;

/// All that follows a failure is sent in vain, so where one is likely, requests begin this small.
const CAUTIOUS_BYTES: usize = 4 << 10;

/// How fast requests grow while they succeed, and stretches of single rows while they fail.
const GROWTH: usize = 8;

/// The functions that report a row or an index entry as too large. Their SQLSTATE also stands for
/// limits that are no row's fault, such as running out of transaction ids.
const SIZE_CHECKS: [&str; 8] = [
    "_bt_check_third_page",
    "GinFormTuple",
    "gistSplit",
    "index_form_tuple",
    "index_form_tuple_context",
    "make_tsvector",
    "RelationGetBufferForTuple",
    "spgdoinsert",
];

const MARK: &str = "SAVEPOINT kept";
const UNDO: &str = "ROLLBACK TO kept";
const IMMEDIATE: &str = "SET CONSTRAINTS ALL IMMEDIATE";
const DEFERRED: &str = "SET CONSTRAINTS ALL DEFERRED";

/// The index of a record, and why it was refused.
type Rejection = (usize, Error);

pub struct Loader(Statements);

impl Loader {
    pub fn start(client: &mut Client, table: Table, encoder: &Encoder) -> Result<Self> {
        // A deferred constraint would fail the commit, where no row can be blamed.
        let constraints = if table.is_plain { IMMEDIATE } else { DEFERRED };
        client.ask(Request::default().run(constraints, &[]).run(MARK, &[]))?;
        Ok(Self(Statements::new(table, encoder.key_columns())))
    }

    /// After an `Err`, the transaction has to be aborted.
    pub fn load(&mut self, client: &mut Client, mut rows: Vec<Row<'_>>) -> Result<Vec<Rejection>> {
        let copied = self.copy(client, &rows)?;
        if copied == Some(true) {
            return Ok(Vec::new());
        }
        if let Some(mut request) = self.0.prepare(&rows) {
            client.ask(&mut request)?;
        }
        if copied.is_none() && self.together(client, &rows, REQUEST_BYTES)?.is_none() {
            return Ok(Vec::new());
        }

        let mut rejections = self.screen(client, &rows)?;
        let mut rejected = rejections.iter().map(|(index, _)| *index).peekable();
        rows.retain(|row| rejected.next_if_eq(&row.index).is_none());
        if rejections.is_empty() || self.copy(client, &rows)? != Some(true) {
            rejections.extend(self.sift(client, &rows)?);
        }
        Ok(rejections)
    }

    /// Says whether the rows were kept, unless COPY cannot be used for them.
    fn copy(&self, client: &mut Client, rows: &[Row<'_>]) -> Result<Option<bool>> {
        let Some(mut request) = self.0.copy(rows) else {
            return Ok(None);
        };
        let Some(refusal) = client.attempt(keep(&mut request))?.refusal else {
            return Ok(Some(true));
        };
        // Any other error comes again from a statement, which shows better whose fault it is.
        match refusal.error() {
            error if error.cause == Cause::Transient => Err(error),
            _ => undo(client).map(|()| Some(false)),
        }
    }

    /// Keeps all of the rows, or else none, and then says how many came before the failure.
    fn together(
        &self,
        client: &mut Client,
        rows: &[Row<'_>],
        mut request_bytes: usize,
    ) -> Result<Option<usize>> {
        let (mut request, mut first) = (Request::default(), 0);
        let statements_per_row = if self.0.table.is_plain { 1 } else { 3 };
        for (count, row) in (1..).zip(rows) {
            self.write(row, &mut request);
            if count == rows.len() {
                keep(&mut request);
            } else if request.byte_size() < request_bytes {
                continue;
            }
            let reply = client.attempt(&mut std::mem::take(&mut request))?;
            let failed = (first + reply.completed / statements_per_row).min(count - 1);
            if self.verdict(&rows[failed], reply)?.is_some() {
                return undo(client).map(|()| Some(failed));
            }
            first = count;
            request_bytes = REQUEST_BYTES.min(request_bytes * GROWTH);
        }
        Ok(None)
    }

    /// Finds the rows that would fail wherever they stood, and keeps nothing. Binding a row checks
    /// its types. A suspect is also run, and fails before it is written.
    fn screen(&self, client: &mut Client, rows: &[Row<'_>]) -> Result<Vec<Rejection>> {
        let is_tried = |row: &Row<'_>| row.is_suspect && self.0.table.is_plain;
        let add = |row: &Row<'_>, request: &mut Request| {
            self.0.bind(row, request);
            if is_tried(row) {
                request.execute();
            }
        };
        let mut rejections = self.each(client, rows, add)?;
        // Any other failure of a suspect may be due to its running out of turn.
        rejections.retain(|(index, error)| {
            !is_tried(&rows[rows.partition_point(|row| row.index < *index)])
                || matches!(error.detail("sqlstate"), Some("23502" | "22001"))
        });
        Ok(rejections)
    }

    fn sift(&self, client: &mut Client, mut rows: &[Row<'_>]) -> Result<Vec<Rejection>> {
        let mut rejections = Vec::new();
        while !rows.is_empty() {
            let mut good = rows.len();
            while let Some(fewer) = self.together(client, &rows[..good], CAUTIOUS_BYTES)? {
                good = fewer;
            }
            rows = &rows[good..];
            // Where failures are dense the stretches grow, and round trips stay few.
            let mut length = 1;
            while !rows.is_empty() {
                let (stretch, rest) = rows.split_at(length.min(rows.len()));
                let refused = self.each(client, stretch, |row, request| {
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
    fn each(
        &self,
        client: &mut Client,
        rows: &[Row<'_>],
        add: impl Fn(&Row<'_>, &mut Request),
    ) -> Result<Vec<Rejection>> {
        let (mut request, mut first, mut rejections) = (Request::default(), 0, Vec::new());
        for (count, row) in (1..).zip(rows) {
            add(row, request.run(UNDO, &[]));
            request.sync();
            if count < rows.len() && request.byte_size() < REQUEST_BYTES {
                continue;
            }
            client.send(std::mem::take(&mut request).run(UNDO, &[]).sync())?;
            for row in &rows[first..count] {
                let verdict = self.verdict(row, client.reply()?)?;
                rejections.extend(verdict.map(|error| (row.index, error)));
            }
            if let Some(refusal) = client.reply()?.refusal {
                return Err(refusal.error());
            }
            first = count;
        }
        Ok(rejections)
    }

    fn write(&self, row: &Row<'_>, request: &mut Request) {
        self.0.bind(row, request).execute();
        // A trigger may count on a constraint's being deferred, so that lasts for one row.
        if !self.0.table.is_plain {
            request.run(IMMEDIATE, &[]).run(DEFERRED, &[]);
        }
    }

    fn uses_a_default(&self, row: &Row<'_>) -> bool {
        let mut columns = self.0.table.columns.iter().enumerate();
        columns.any(|(index, column)| {
            column.has_default && !column.is_generated && !row.shape.columns.contains(&index)
        })
    }

    /// Why the row was refused, if it was. A refusal that is not the row's fault is an `Err`.
    fn verdict(&self, row: &Row<'_>, reply: Reply) -> Result<Option<Error>> {
        let Some(mut refusal) = reply.refusal else {
            return Ok(None);
        };
        let unread = parameter(&refusal)
            .filter(|_| reply.bound == reply.completed)
            .and_then(|index| row.shape.columns.get(index))
            .map(|&column| &self.0.table.columns[column].name);
        let is_narrowing = matches!(&*refusal.routine, "int84" | "int82");
        let code = match (refusal.class(), &*refusal.sqlstate) {
            // A sequence has run out, for every row.
            (_, "2200H") => return Err(refusal.error()),
            // Or it has outgrown the column whose default it is.
            (_, "22003") if unread.is_none() && is_narrowing && self.uses_a_default(row) => {
                return Err(refusal.error());
            }
            // A value, a constraint, a view's check option, or a trigger's RAISE.
            ("22" | "23" | "44", _) | (_, "P0001") => code::INVALID_RECORD,
            ("54", _) if unread.is_some() || SIZE_CHECKS.contains(&&*refusal.routine) => {
                code::RECORD_TOO_LARGE
            }
            // Some types report bad input under these.
            (_, "0A000" | "42601" | "XX000") if unread.is_some() => code::INVALID_RECORD,
            _ => return Err(refusal.error()),
        };
        refusal.column = unread.cloned().or(refusal.column);
        let mut error = refusal.error_of(Cause::BadRecord, code);
        if let Some(column) = unread {
            error.message = format!("column {column:?}: {}", error.message);
        }
        Ok(Some(error))
    }
}

/// The index of the parameter that the context names, as in `unnamed portal parameter $2`.
fn parameter(refusal: &Refusal) -> Option<usize> {
    let (_, rest) = refusal.outermost_context.split_once('$')?;
    let digits = rest.split(|sign: char| !sign.is_ascii_digit()).next()?;
    digits.parse::<usize>().ok()?.checked_sub(1)
}

fn keep(request: &mut Request) -> &mut Request {
    request.run("RELEASE kept", &[]).run(MARK, &[])
}

fn undo(client: &mut Client) -> Result<()> {
    client.ask(Request::default().run(UNDO, &[])).map(drop)
}
