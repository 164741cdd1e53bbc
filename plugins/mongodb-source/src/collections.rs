//! Tells the snapshots which collections there are.
//!
//! One that is made while it is watched has all its documents in the stream. So only the first run
//! and wider settings bring any that need a snapshot, and the list is made only as a stream opens.

use std::time::{Duration, Instant};

use bson::rawdoc;
use penstock_sdk::cdc::TableName;
use penstock_sdk::cdc::snapshot::{Listed, Snapshots};
use penstock_sdk::{Queue, Result, State};

use crate::errors::integer;
use crate::scope::{Scope, Watched};
use crate::wire::Connection;

/// In the source's state: what the stream has been watching.
const KEY: &str = "watched";

/// Counts are only for `status`, and there may be thousands of collections.
const COUNTING_TIME: Duration = Duration::from_secs(2);

/// What the stream that has led to the saved position was watching.
pub fn watched_so_far(state: &State) -> Option<Watched> {
    Watched::parse(&state.get(KEY)?)
}

pub fn list(
    scope: &Scope,
    so_far: Option<&Watched>,
    snapshots: &mut Snapshots,
    connection: &mut Connection,
    queue: &mut Queue,
) -> Result<()> {
    let names = scope.collections(connection)?;
    for name in &names {
        if !snapshots.is_listed(name)
            && so_far.is_some_and(|it| it.covers(&name.database, &name.table))
        {
            snapshots.table_created(name, queue);
        }
    }
    let listed = |name: &TableName, rows| Listed {
        name: name.clone(),
        rows,
        ..Listed::default()
    };
    snapshots.set_tables(names.iter().map(|name| listed(name, None)).collect(), queue);
    if snapshots.is_due() {
        let deadline = Instant::now() + COUNTING_TIME;
        let mut counted = Vec::new();
        for name in &names {
            let rows = (Instant::now() < deadline).then(|| count(name, connection));
            counted.push(listed(name, rows.transpose()?.flatten()));
        }
        snapshots.set_tables(counted, queue);
    }
    if so_far != Some(&scope.watched) {
        queue.set_state(KEY, Some(&scope.watched.to_bytes()));
    }
    Ok(())
}

/// With no filter, the server answers from its statistics.
fn count(name: &TableName, connection: &mut Connection) -> Result<Option<u64>> {
    let reply = connection.run(&name.database, rawdoc! { "count": name.table.as_str() })?;
    Ok(integer(&reply, "n").and_then(|count| count.try_into().ok()))
}
