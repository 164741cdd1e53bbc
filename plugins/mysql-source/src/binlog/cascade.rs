//! MariaDB does not log the rows that a foreign key changes. It does put their table's map ahead
//! of each statement that could reach them, so a map that gets no rows gives a cascade away.

use std::rc::Rc;

use penstock_sdk::cdc::Op;
use penstock_sdk::{Error, code};

use super::{Event, Report, Rows};
use crate::row::Table;

/// What is known of the statement that is being read.
#[derive(Default)]
pub struct Cascades {
    /// A table that refers to itself has two maps.
    idle: Vec<Rc<Table>>,
    written: Vec<Rc<Table>>,
    /// A table from which a key has gone.
    parent: Option<Rc<Table>>,
}

impl Cascades {
    pub fn note_map(&mut self, table: &Rc<Table>) {
        self.idle.push(table.clone());
    }

    /// `rows` is called only if they matter, and gives `None` if they cannot be read.
    pub fn note_rows(&mut self, table: &Rc<Table>, op: Op, rows: impl FnOnce() -> Option<Rows>) {
        let is_it = |other: &Rc<Table>| Rc::ptr_eq(other, table);
        if !self.written.iter().any(is_it) {
            self.written.push(table.clone());
            if let Some(index) = self.idle.iter().position(is_it) {
                self.idle.remove(index);
            }
        }
        let removes_a_key = || match op {
            Op::Update => rows().is_none_or(Rows::changes_a_key),
            _ => op == Op::Delete,
        };
        if self.parent.is_none() && self.child().is_some() && removes_a_key() {
            self.parent = Some(table.clone());
        }
    }

    /// At the statement's last event.
    pub fn report(self, event: &Event) -> Option<Report> {
        let (parent, child) = (&self.parent.as_ref()?.name, &self.child()?.name);
        let message = format!(
            "a change to {parent} may have reached rows of {child} through a foreign key, and the \
             server does not log those; copy that table again and run `penstock skip`, or set \
             `ignore_cascades = true` if the destination has the same foreign key"
        );
        let error = Error::bad_record(code::UNSUPPORTED, message);
        Some(Report {
            is_of_rows: true,
            ..Report::new(error, event, child.to_string().into_bytes())
        })
    }

    fn child(&self) -> Option<&Rc<Table>> {
        self.idle.iter().find(|table| table.is_selected)
    }
}
