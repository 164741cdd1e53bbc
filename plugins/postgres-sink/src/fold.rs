//! Reduces a run of changes to its outcome, which takes a few statements for each table.
//!
//! The changes of one key become at most a delete, then a whole row, then any updates that lack
//! columns. Different keys change places, which may break a second unique index. The request then
//! fails, and the changes go in their own order.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use postgres_client::Request;

use crate::row::{Action, Row, Shape};
use crate::statements::{self, Statements};
use crate::value::{Kind, Type};

/// For fewer rows, COPY saves too little to be worth the risk that one is there already.
const COPY_ROWS: usize = 256;

pub struct Folded<'r> {
    /// A table's deletes sort ahead of its upserts.
    groups: BTreeMap<&'r Shape, Vec<&'r Row<'r>>>,
    /// These follow, with a statement each.
    singles: Vec<&'r Row<'r>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Grouped,
    Single,
    Superseded,
}

/// The places of the rows that are left of one key.
#[derive(Default)]
struct History {
    delete: Option<usize>,
    whole: Option<usize>,
    later: Vec<usize>,
}

impl<'r> Folded<'r> {
    /// `None` if something at the server could tell the difference.
    pub fn new(statements: &Statements, rows: &'r [Row<'r>]) -> Option<Self> {
        let (mut groups, mut singles) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let mut tables = BTreeMap::new();
        for (row, fate) in rows.iter().zip(fates(statements, rows)) {
            if moves(statements, row) {
                return None;
            }
            tables.entry(row.shape.table).or_insert(row);
            match fate {
                Fate::Grouped => groups.entry(&row.shape).or_default().push(row),
                Fate::Single => singles.push(row),
                Fate::Superseded => {}
            }
        }
        // A table that was altered on the way has two numbers.
        let mut names = Vec::from_iter(tables.values().map(|row| statements.table(row).name.sql()));
        names.sort();
        let can_fold = |row: &&Row<'_>| {
            let table = statements.table(row);
            table.is_plain
                && !(statements.key(row).iter()).any(|at| table.columns[*at].is_generated)
        };
        let is_sound =
            tables.values().all(can_fold) && names.windows(2).all(|pair| pair[0] != pair[1]);
        (is_sound && !rows.is_empty()).then_some(Self { groups, singles })
    }

    pub fn singles(&self) -> impl Iterator<Item = &'r Row<'r>> {
        self.singles.iter().copied()
    }

    pub fn has_new_rows(&self, statements: &Statements) -> bool {
        (self.groups.values()).any(|rows| !statements.key(rows[0]).is_empty() && are_new(rows))
    }

    /// With `expects_new_rows` it is faster, and fails if one of those is there already.
    pub fn request(&self, statements: &Statements, expects_new_rows: bool) -> Request {
        let mut request = Request::default();
        for rows in self.groups.values() {
            if statements.key(rows[0]).is_empty() || expects_new_rows && are_new(rows) {
                statements::copy(statements.table(rows[0]), rows, &mut request);
            } else {
                statements.run_together(rows, &mut request);
            }
        }
        for row in &self.singles {
            statements.bind(row, &mut request).execute();
        }
        request
    }
}

fn are_new(rows: &[&Row<'_>]) -> bool {
    rows.len() >= COPY_ROWS && rows.iter().all(|row| row.is_new)
}

/// Whether it is an update of the key, and so a change of two keys.
fn moves(statements: &Statements, row: &Row<'_>) -> bool {
    let Action::Update { sets, .. } = row.shape.action else {
        return false;
    };
    (row.shape.columns[..sets].iter()).any(|column| statements.key(row).contains(column))
}

fn fates(statements: &Statements, rows: &[Row<'_>]) -> Vec<Fate> {
    let mut fates = vec![Fate::Single; rows.len()];
    let mut histories = HashMap::<_, History>::with_capacity(rows.len());
    for (place, row) in rows.iter().enumerate() {
        let Shape {
            table,
            action,
            columns,
        } = &row.shape;
        if statements.key(row).is_empty() {
            // Equal rows cannot be told apart, so it does no harm to insert one early.
            if *action == Action::Insert && !columns.is_empty() {
                fates[place] = Fate::Grouped;
            }
            continue;
        }
        let history = histories.entry((table, key(statements, row))).or_default();
        let is_covered = |earlier: &usize| {
            let earlier = &rows[*earlier].shape.columns;
            earlier == columns || earlier.iter().all(|column| columns.contains(column))
        };
        let supersedes = match action {
            Action::Delete | Action::Replace => true,
            Action::Insert => history.whole.iter().chain(&history.later).all(is_covered),
            Action::Update { .. } => false,
        };
        if !supersedes {
            history.later.push(place);
            continue;
        }
        let earlier = match action {
            Action::Delete => [history.whole.take(), history.delete.replace(place)],
            _ => [history.whole.replace(place), None],
        };
        for earlier in earlier.into_iter().flatten().chain(history.later.drain(..)) {
            fates[earlier] = Fate::Superseded;
        }
        fates[place] = Fate::Grouped;
    }
    fates
}

/// The same for all rows whose keys are equal at the server.
fn key<'r>(statements: &Statements, row: &'r Row<'r>) -> Cow<'r, str> {
    let parts = statements.key(row).iter().filter_map(|column| {
        let place = row.shape.columns.iter().rposition(|it| it == column)?;
        let text = row.values[place].as_deref()?;
        Some(match &statements.table(row).columns[*column].of {
            // A database writes each of these in one way.
            Type::Single(Kind::Integer | Kind::Text | Kind::Limited(_)) => text.into(),
            of => of.canonical(text).map_or(text.into(), Cow::Owned),
        })
    });
    // No value holds a NUL, or the server refuses it.
    (parts.reduce(|key, part| format!("{key}\0{part}").into())).unwrap_or_default()
}
