//! What the statements in the log mean for the records.

use std::borrow::Cow;
use std::io;

use mysql_common::binlog::consts::StatusVarKey;
use mysql_common::binlog::events::{QueryEvent, StatusVarVal};
use penstock_sdk::cdc::TableName;
use penstock_sdk::{Error, code};

use super::Decoder;
use super::pending::{ADVICE, Action, Alter, Origin, Pending};
use super::report::Report;
use crate::event::{Event, inflate, kind};
use crate::filter::quoted;
use crate::schema::Schema;
use crate::sql::Statement;

impl Decoder {
    pub(super) fn query(&mut self, event: &Event) -> io::Result<()> {
        let query: QueryEvent<'_> = event.parse()?;
        let bytes = match event.kind {
            kind::COMPRESSED_QUERY => {
                self.require_whole(event)?;
                Cow::Owned(inflate(query.query_raw(), self.limit)?)
            }
            _ => Cow::Borrowed(query.query_raw()),
        };
        let text = self.text(&query, &bytes);
        let report = |error| Report::new(error, event, text.as_bytes().to_vec());
        match Statement::parse(&text, &query.schema(), self.server.is_mariadb) {
            Statement::Begin => (self.group.is_open, self.group.is_transaction) = (true, true),
            Statement::Commit => self.commit(),
            Statement::Savepoint(name) => self.group.transaction.set_savepoint(&name, self.count),
            Statement::RollbackTo(name) => {
                if !self.group.transaction.roll_back_to(&name, self.count) {
                    self.add(event, report(unknown_savepoint()));
                }
            }
            Statement::Rollback => self.roll_back(),
            Statement::XaStart => {
                (self.group.is_open, self.group.is_transaction) = (true, true);
                self.group.transaction.is_xa = true;
            }
            Statement::XaEnd(xid) => self.group.transaction.xid = xid,
            Statement::XaCommit(xid) => {
                match self.xa.decide(&xid) {
                    Some(mut held) => {
                        (held.pending.iter_mut()).for_each(|it| it.number += self.count);
                        self.count += held.count;
                        self.pending.extend(held.pending);
                    }
                    None => self.add(event, report(prepared_too_early())),
                }
                self.commit();
            }
            Statement::XaRollback(xid) => {
                self.xa.decide(&xid);
                self.roll_back();
            }
            Statement::Create(name) => self.redefine(event, &name, Origin::Empty),
            Statement::CreateIfMissing(name) => self.note_table(event, &name, Origin::EmptyIfNew),
            Statement::Truncate(name) => {
                self.redefine(event, &name, Origin::Empty);
                self.empty(event, vec![name], None);
            }
            Statement::Unlogged { emptied, changed } => {
                for name in emptied.iter().chain(&changed) {
                    self.redefine(event, name, Origin::Unknown);
                }
                let is_read = |name: &&TableName| self.filter.tables.selects(name);
                let changed = changed.iter().filter(is_read).map(|name| self.stored(name));
                let changed: Vec<_> = changed.collect();
                let names = changed.iter().map(quoted).collect::<Vec<_>>().join(" and ");
                let is_any = !changed.is_empty();
                let rewrite = is_any.then(|| Action::Rewrite(changed, report(unlogged(&names))));
                self.empty(event, emptied, rewrite);
            }
            Statement::DropDatabase(name) => match self.filter.tables.tables_in(&name) {
                Some(tables) => self.empty(event, tables, None),
                None => self.add(event, report(unlogged(&format!("the tables of `{name}`")))),
            },
            Statement::Change(target) => {
                if let Some(name) = &target {
                    self.redefine(event, name, Origin::Unknown);
                }
                self.report_statement(event, target, text.as_bytes().to_vec());
            }
            Statement::Alter(name, alterations) if self.filter.tables.selects(&name) => {
                self.forget_definitions();
                self.note_table(event, &name, Origin::Unknown);
                let alter = Alter {
                    name: self.stored(&name),
                    table: self.filter.schema_key(&name),
                    alterations,
                    is_strict: is_strict(&query),
                    statement: text.as_bytes().to_vec(),
                    is_cut: event.is_cut(),
                };
                self.add(event, Action::Alter(alter));
            }
            Statement::Alter(name, _) => self.redefine(event, &name, Origin::Unknown),
            // It may be a grant.
            Statement::Other => self.catalog.clear(),
        }
        self.end_statement();
        Ok(())
    }

    fn redefine(&mut self, event: &Event, name: &TableName, origin: Origin) {
        self.forget_definitions();
        let schema = (origin == Origin::Empty).then(Schema::empty);
        self.describe(event, name, schema.unwrap_or_default());
        self.note_table(event, name, origin);
    }

    fn note_table(&mut self, event: &Event, name: &TableName, origin: Origin) {
        if self.filter.tables.selects(name) {
            let action = Action::Redefine(self.stored(name), origin);
            (self.pending).push_back(Pending::new(event, self.count, 0, action));
        }
    }

    /// A name from a statement, as a table map has it.
    fn stored(&self, name: &TableName) -> TableName {
        match self.server.name_folding {
            1 => name.to_lowercase(),
            _ => name.clone(),
        }
    }

    fn forget_definitions(&mut self) {
        self.tables.clear();
        self.catalog.clear();
    }

    fn roll_back(&mut self) {
        self.group.transaction.roll_back(self.count);
        self.commit();
    }

    /// Adds a truncation for each of these tables that is read, and then the other action.
    fn empty(&mut self, event: &Event, tables: Vec<TableName>, other: Option<Action>) {
        // Rows are counted before the filter, so that ids do not depend on it.
        let last = tables.len() as u32;
        for (name, row) in tables.iter().zip(0..) {
            if self.filter.tables.selects(name) {
                self.add_at(event, row, Action::Truncate(self.stored(name)));
            }
        }
        if let Some(action) = other {
            self.add_at(event, last, action);
        }
    }

    /// A statement may reach any table through a view or a trigger, so only its target being ruled
    /// out excuses it. The message leaves out its text, which holds data.
    pub(super) fn report_statement(
        &mut self,
        event: &Event,
        target: Option<TableName>,
        value: Vec<u8>,
    ) {
        let (subject, advice) = match &target {
            Some(name) if self.filter.tables.rules_out(name) => return,
            Some(name) => (
                format!("a change to {}", quoted(name)),
                ", or add the table to `exclude` if it touches none that is read",
            ),
            None => ("a change".into(), ""),
        };
        let message = format!(
            "{subject} was logged as a statement, so its rows are unknown; \
             have the client that made it use binlog_format = ROW{advice}"
        );
        let error = Error::bad_record(code::UNSUPPORTED, message);
        self.add(event, Report::new(error, event, value));
    }

    /// A statement is logged in the character set of the client that sent it.
    fn text<'a>(&self, query: &QueryEvent<'_>, bytes: &'a [u8]) -> Cow<'a, str> {
        let variable = query.status_vars().get_status_var(StatusVarKey::Charset);
        let decoded = match variable.as_ref().map(|variable| variable.get_value()) {
            Some(Ok(StatusVarVal::Charset { charset_client, .. })) => {
                self.server.charsets.of(charset_client.into()).decode(bytes)
            }
            _ => None,
        };
        decoded.unwrap_or_else(|| String::from_utf8_lossy(bytes))
    }
}

/// Whether `sql_mode` had `STRICT_TRANS_TABLES` or `STRICT_ALL_TABLES`.
fn is_strict(query: &QueryEvent<'_>) -> bool {
    const STRICT: u64 = 0b11 << 21;
    let variable = query.status_vars().get_status_var(StatusVarKey::SqlMode);
    let value = variable.as_ref().map(|variable| variable.get_value());
    matches!(value, Some(Ok(StatusVarVal::SqlMode(mode))) if mode.0 & STRICT != 0)
}

fn unknown_savepoint() -> Error {
    let message = "a transaction was rolled back to a savepoint that the log does not have under \
                   that name, so the records just before this one may tell of changes that were \
                   undone; copy their tables again, and run `penstock skip`";
    Error::bad_record(code::UNSUPPORTED, message)
}

fn unlogged(tables: &str) -> Error {
    let message = format!(
        "a statement added or removed rows of {tables} without logging them, as a rename or the \
         drop of a partition or database does; {ADVICE}"
    );
    Error::bad_record(code::UNSUPPORTED, message)
}

fn prepared_too_early() -> Error {
    let message = "an XA transaction was committed that was prepared before the place where reading \
                   began, so its rows are unknown; seek to an earlier place to get them";
    Error::bad_record(code::HISTORY_LOST, message)
}
