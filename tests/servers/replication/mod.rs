//! From each change source into `postgres-sink`.

mod kills;
mod tables;

use crate::postgres::Database;
use crate::support::*;

/// Small enough that a snapshot takes many commits, and larger than any transaction here.
const COMMITS: &str = "[commit]\nbytes = '128KiB'\ninterval = '20ms'\n";

/// Its `p.toml` copies what `source` reads.
fn copying(source: &str, copy: &Database, settings: &str) -> Project {
    let project = Project::new();
    let sink = copy.sink(&format!("input = 'changes', {settings}"));
    project.write("p.toml", format!("{source}{sink}{COMMITS}"));
    project
}

/// The `[source]` that reads all of a database, whose user gets what that takes.
fn postgres_cdc(source: &Database) -> String {
    source.admin(&format!("ALTER ROLE {} REPLICATION", source.name));
    let table = source.source("tables = ['public.*']");
    table.replace("postgres-source", "postgres-cdc")
}

/// Waits within the server until `condition` holds, and fails if `invariant` ever does not. A table
/// that is still missing makes a condition false.
#[track_caller]
fn watch(copy: &Database, condition: &str, invariant: &str) {
    copy.sql(&format!(
        "DO $$ BEGIN LOOP
             ASSERT {invariant}, 'a reader saw half of a transaction';
             ASSERT clock_timestamp() < now() + '{PATIENCE:?}', 'gave up waiting';
             BEGIN EXIT WHEN {condition}; EXCEPTION WHEN undefined_table OR undefined_column THEN END;
             PERFORM pg_sleep(0.005);
         END LOOP; END $$"
    ));
}

/// Waits until the copy has all that the source has done, which must have a table `zz_marks`.
#[track_caller]
fn catch_up(source: &Database, copy: &Database) {
    let mark = source.sql("INSERT INTO zz_marks SELECT count(*) FROM zz_marks RETURNING id");
    watch(
        copy,
        &format!("EXISTS (SELECT FROM zz_marks WHERE id = {mark})"),
        "true",
    );
}

/// A source with these tables, and one whose snapshot is the last.
fn marked(schema: &str) -> Database {
    let marks = "CREATE TABLE zz_marks (id int PRIMARY KEY); INSERT INTO zz_marks VALUES (0)";
    Database::for_cdc(&format!("{schema}; {marks}"))
}

const HAS_SNAPSHOT: &str = "EXISTS (SELECT FROM zz_marks WHERE id = 0)";

#[track_caller]
fn assert_equal(source: &Database, copy: &Database, tables: &[&str]) {
    for table in tables {
        let rows = format!("SELECT t::text COLLATE \"C\" FROM {table} t ORDER BY 1");
        assert_same_lines(&source.sql(&rows), &copy.sql(&rows));
    }
}

#[track_caller]
fn assert_same_lines(source: &str, copy: &str) {
    (source.lines().zip(copy.lines())).for_each(|(source, copy)| assert_eq!(copy, source));
    assert_eq!(copy.lines().count(), source.lines().count());
}
