//! What the statements in the log mean for the records.

use std::borrow::Cow;
use std::io;

use mysql_common::binlog::consts::StatusVarKey;
use mysql_common::binlog::events::{QueryEvent, StatusVarVal};
use penstock_sdk::{Error, code};

use super::statement::Statement;
use super::{Decoder, Event, Report, Task, inflate, kind};
use crate::HISTORY_LOST;
use crate::filter::TableName;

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
        match Statement::parse(&text, &query.schema()) {
            Statement::Begin => (self.group.is_open, self.group.is_transaction) = (true, true),
            Statement::Commit => self.commit(),
            Statement::Rollback { is_whole } => {
                let was_held = is_whole && self.xa.abandon();
                if self.group.has_rows && !was_held {
                    self.add(event, report(rolled_back()));
                }
                self.group.is_open &= !is_whole;
            }
            Statement::XaStart => {
                (self.group.is_open, self.group.is_transaction) = (true, true);
                self.xa.start();
            }
            Statement::XaEnd(xid) => self.xa.name(xid),
            Statement::XaCommit(xid) => {
                match self.xa.decide(&xid) {
                    Some(mut held) => {
                        held.work
                            .iter_mut()
                            .for_each(|work| work.number += self.count);
                        self.count += held.count;
                        self.work.extend(held.work);
                    }
                    None => self.add(event, report(prepared_too_early())),
                }
                self.group.is_open = false;
            }
            Statement::XaRollback(xid) => {
                self.xa.abandon();
                self.xa.decide(&xid);
                self.group.is_open = false;
            }
            Statement::Truncate(mut name) => {
                if self.facts.name_folding == 1 {
                    name.database = name.database.to_lowercase();
                    name.table = name.table.to_lowercase();
                }
                if self.filter.selects(&name) {
                    self.add(event, Task::Truncate(name));
                }
            }
            Statement::Change(target) => {
                self.report_statement(event, target, text.as_bytes().to_vec());
            }
            Statement::Reshape(verb, names) => {
                for name in names.iter().filter(|name| self.filter.selects(name)) {
                    let (file, position) = (&self.file.name, self.position);
                    eprintln!("warning: {verb} TABLE {name} at {file}:{position} gives no records");
                }
            }
            Statement::Other => {}
        }
        self.end_statement();
        Ok(())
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
            Some(name) if self.filter.rules_out(name) => return,
            Some(name) => (
                format!("a change to {name}"),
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
                self.facts.charsets.of(charset_client.into()).decode(bytes)
            }
            _ => None,
        };
        decoded.unwrap_or_else(|| String::from_utf8_lossy(bytes))
    }
}

fn rolled_back() -> Error {
    let message = "the server logged rows and then a rollback, as it does when a transaction also \
                   touches a table without transactions; some of the records just before this one \
                   may tell of changes that were undone";
    Error::bad_record(code::UNSUPPORTED, message)
}

fn prepared_too_early() -> Error {
    let message = "an XA transaction was committed that was prepared before the place where reading \
                   began, so its rows are unknown; seek to an earlier place to get them";
    Error::bad_record(HISTORY_LOST, message)
}
