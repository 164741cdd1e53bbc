//! A change of key is a delete and an insert. PostgreSQL leaves large values out of the insert, so
//! they are taken from the copy's row before that is deleted.

use std::collections::HashMap;

use penstock_sdk::Result;

use super::change::Change;
use crate::encoder::Encoder;
use crate::row::{Cell, Row};
use crate::session::{Pending, Session};
use crate::statements::tests;
use crate::table::{Table, quote_all};

/// The last change, if that was a delete.
pub struct Deleted {
    route: String,
    position: (Option<i64>, String),
    /// Tells its tombstone.
    pub key: Option<Vec<u8>>,
    /// It is the last of the pending rows, and its insert may follow.
    is_pending: bool,
    /// By column, once they have been read.
    values: HashMap<String, Option<String>>,
}

impl Deleted {
    pub fn new(route: &str, change: &Change<'_>, is_pending: bool) -> Self {
        let (time, lsn) = change.event.source.position();
        Self {
            route: route.to_owned(),
            position: (time, lsn.to_owned()),
            key: change.record.key().map(<[u8]>::to_vec),
            is_pending,
            values: HashMap::new(),
        }
    }

    /// Reads the row, behind all the changes before its delete.
    pub fn read(&mut self, session: &mut Session, pending: &mut Pending<'_>) -> Result<()> {
        let is_pending = std::mem::take(&mut self.is_pending);
        if let Some(delete) = pending.rows.pop_if(|_| is_pending) {
            pending.send(session)?;
            let table = session.loader.table(&delete).clone();
            // A key that the server cannot read is for the delete to report.
            self.values = select(session, &table, &delete).unwrap_or_default();
            pending.push(delete);
        }
        Ok(())
    }

    /// The values that a change lacks, if it is the second half of this one.
    pub fn kept<'a>(
        &self,
        route: &str,
        change: &Change<'_>,
        encoder: &Encoder,
    ) -> Option<Vec<Cell<'a>>> {
        let (time, lsn) = &self.position;
        if route != self.route || change.event.source.position() != (*time, lsn) {
            return None;
        }
        let columns = (change.event.unchanged.iter()).filter_map(|field| encoder.target(&field.0));
        let cell = |column: usize| {
            let value = self.values.get(&encoder.table.columns[column].name)?;
            Some((column, value.clone().map(Into::into)))
        };
        columns.map(cell).collect()
    }
}

fn select(
    session: &mut Session,
    table: &Table,
    delete: &Row<'_>,
) -> Option<HashMap<String, Option<String>>> {
    let names = Vec::from_iter(table.columns.iter().map(|it| it.name.clone()));
    let tests = tests(table, &delete.shape.columns, 0);
    let sql = format!(
        "SELECT {} FROM {} WHERE {tests}",
        quote_all(&names),
        table.only()
    );
    let key = Vec::from_iter(delete.values.iter().flatten().map(|value| &**value));
    let row = session
        .attempt(|client, _| client.query(&sql, &key))
        .ok()?
        .rows
        .pop()?;
    let values = (0..).map(|at| row.bytes(at).map(|_| row.text(at).to_owned()));
    Some(names.into_iter().zip(values).collect())
}
