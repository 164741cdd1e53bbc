//! What table maps and the rows behind them mean for the records.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::{io, mem};

use penstock_sdk::cdc::TableName;

use super::Decoder;
use super::pending::{Action, Pending};
use super::report::Report;
use super::rows::{Rows, RowsKind};
use crate::cursor::{Cursor, invalid};
use crate::event::Event;
use crate::filter::Filter;
use crate::row::Table;
use crate::schema::Schema;
use crate::server::ForeignKeys;

impl Decoder {
    /// Has `look_up` find the foreign keys that the next step needs, if it needs any.
    pub fn fill_catalog<E>(
        &mut self,
        mut look_up: impl FnMut(&TableName, &Filter) -> Result<Option<ForeignKeys>, E>,
    ) -> Result<(), E> {
        while let Some(name) = self.lookups.pop() {
            if let Entry::Vacant(entry) = self.catalog.entry(name) {
                let keys = look_up(entry.key(), &self.filter)?;
                entry.insert(keys);
            }
        }
        Ok(())
    }

    pub(super) fn map_table(&mut self, event: &Rc<Event>) -> io::Result<()> {
        (self.group.is_open, self.group.is_transaction) = (true, true);
        let id = Cursor(event.body()).little_endian(6)?;
        let is_known = |table: &Rc<Table>| table.map.body() == event.body();
        if !self.tables.get(&id).is_some_and(is_known) {
            let table = Table::new(event.clone(), &self.filter, &self.server)?;
            self.describe(event, &table.name, table.schema());
            self.tables.insert(id, Rc::new(table));
        }
        let table = &self.tables[&id];
        if self.filter.ignores_cascades || !self.server.hides_cascades {
            return Ok(());
        }
        if self.server.is_mariadb {
            self.lookups = self.group.cascades.note_map(table);
        } else if table.is_referenced && self.filter.tables.reads_from(&table.name.database) {
            self.lookups.push(table.name.clone());
        }
        Ok(())
    }

    pub(super) fn rows(&mut self, event: &Rc<Event>) -> io::Result<()> {
        const STATEMENT_END: u64 = 1;
        let mut body = Cursor(event.body());
        let (id, flags) = (body.little_endian(6)?, body.little_endian(2)?);
        let why = "it has rows, but no table map came before it; `start` must not be inside a transaction";
        let table = self.tables.get(&id).cloned().ok_or_else(|| invalid(why))?;
        let mut cascades = mem::take(&mut self.group.cascades);
        if let Some(kind) = RowsKind::of(event.kind) {
            let rows = || self.open_rows(event, &table).ok();
            cascades.note_rows(&table, kind.op, event.timestamp, &self.catalog, rows);
        }
        if table.is_selected {
            match self.open_rows(event, &table) {
                Ok(rows) => self.add(event, Action::Rows(rows)),
                Err(why) => self.add(event, Report::undecodable(event, Some(&table), why)),
            }
        }
        if flags & STATEMENT_END == 0 {
            self.group.cascades = cascades;
        } else if let Some(report) = cascades.report(event) {
            self.add_at(event, u32::MAX, report);
        }
        Ok(())
    }

    fn open_rows(&self, event: &Rc<Event>, table: &Rc<Table>) -> io::Result<Rows> {
        self.require_whole(event)?;
        let why = "it has only part of a JSON value; set `binlog_row_value_options` to ''";
        let kind = RowsKind::of(event.kind).ok_or_else(|| invalid(why))?;
        Rows::new(event.clone(), kind, table.clone(), self.limit)
    }

    /// It holds whether or not the transaction commits. Nothing is kept of a table that is not read.
    pub(super) fn describe(&mut self, event: &Event, name: &TableName, schema: Schema) {
        let schema = Some(schema).filter(|_| self.filter.tables.selects(name));
        let action = Action::Describe(self.filter.schema_key(name), schema.unwrap_or_default());
        let pending = Pending::new(event, self.count, 0, action);
        self.pending.push_back(pending);
    }
}
