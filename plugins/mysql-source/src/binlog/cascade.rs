//! MariaDB does not log the rows that a foreign key changes. It does put their table's map ahead
//! of each statement that could reach them, so a map that gets no rows gives a cascade away. The
//! log does not say which columns the key refers to, so for an update the catalog is asked.

use std::collections::HashMap;
use std::rc::Rc;

use penstock_sdk::cdc::{Op, TableName};
use penstock_sdk::{Error, code};

use super::report::Report;
use super::rows::Rows;
use crate::event::Event;
use crate::filter::quoted;
use crate::row::Table;
use crate::server::ForeignKeys;

/// What the server has said of tables since the last statement that could change them. `None` for
/// one that the account cannot see.
pub type Catalog = HashMap<TableName, Option<ForeignKeys>>;

/// What is known of the statement that is being read.
#[derive(Default)]
pub struct Cascades {
    /// A table that refers to itself has two maps.
    idle: Vec<Rc<Table>>,
    written: Vec<Rc<Table>>,
    /// A table from which a value that is referred to may have gone.
    parent: Option<Rc<Table>>,
    /// Whether that is only because the catalog could not tell.
    is_unsure: bool,
}

impl Cascades {
    /// Gives the tables that the catalog should have before the statement's rows come.
    pub fn note_map(&mut self, table: &Rc<Table>) -> Vec<TableName> {
        self.idle.push(table.clone());
        match self.idle.len() > 1 && self.child().is_some() {
            true => self.idle.iter().map(|table| table.name.clone()).collect(),
            false => Vec::new(),
        }
    }

    /// `rows` is called only if they matter, and gives `None` if they cannot be read.
    pub fn note_rows(
        &mut self,
        table: &Rc<Table>,
        op: Op,
        second: u32,
        catalog: &Catalog,
        rows: impl FnOnce() -> Option<Rows>,
    ) {
        let is_it = |other: &Rc<Table>| Rc::ptr_eq(other, table);
        if !self.written.iter().any(is_it) {
            self.written.push(table.clone());
            if let Some(index) = self.idle.iter().position(is_it) {
                self.idle.remove(index);
            }
        }
        if op == Op::Create || self.parent.is_some() || self.child().is_none() {
            return;
        }
        if op == Op::Update {
            let referenced = self.referenced_columns(table, second, catalog);
            let counts = |index| referenced.as_ref().is_none_or(|it| it.contains(&index));
            if rows().is_some_and(|rows| !rows.may_change(counts)) {
                return;
            }
            self.is_unsure = referenced.is_none();
        }
        self.parent = Some(table.clone());
    }

    /// At the statement's last event.
    pub fn report(self, event: &Event) -> Option<Report> {
        let parent = quoted(&self.parent.as_ref()?.name);
        let child = quoted(&self.child()?.name);
        let mut message = format!(
            "a change to {parent} may have reached rows of {child} through a foreign key, and the \
             server does not log those; copy that table again and run `penstock skip`, or set \
             `ignore_cascades = true` if the destination has the same foreign key"
        );
        if self.is_unsure {
            message += ". The source cannot see which columns the key referred to: grant the user \
                        REFERENCES on these tables and run again, unless one was altered since";
        }
        let error = Error::bad_record(code::UNSUPPORTED, message);
        Some(Report {
            is_of_rows: true,
            ..Report::new(error, event, child.into_bytes())
        })
    }

    fn child(&self) -> Option<&Rc<Table>> {
        self.idle.iter().find(|table| table.is_selected)
    }

    /// The columns of `parent` to which the idle tables referred in that second, if it is known.
    fn referenced_columns(
        &self,
        parent: &Table,
        second: u32,
        catalog: &Catalog,
    ) -> Option<Vec<usize>> {
        // If it has been renamed since, no key refers to it by this name.
        catalog.get(&parent.name)?.as_ref()?;
        let (layout, mut found) = (parent.layout().ok()?, Vec::new());
        for child in &self.idle {
            let keys = catalog.get(&child.name)?.as_ref();
            for (table, column) in &keys.filter(|keys| keys.defined_at <= second)?.references {
                if table.to_lowercase() == parent.name.to_lowercase() {
                    found.push(layout.index_of(column)?);
                }
            }
        }
        Some(found)
    }
}
