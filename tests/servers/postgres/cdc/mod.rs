//! `postgres-cdc`, into a file.

mod changes;
mod history;
mod setup;
mod snapshots;
mod values;

use std::cell::Cell;
use std::collections::BTreeMap;

use super::cluster::{Node, Transaction, repoint};
use super::*;
use crate::changes::wait_for_position;

const OUTPUT: &str = "out/lines";

/// An expression of 12 KB that does not compress, and so is stored apart from its row.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

/// A pipeline, and how much of its output the test has looked at.
struct Capture {
    database: Database,
    project: Project,
    seen: Cell<usize>,
}

impl Capture {
    fn new(schema: &str, settings: &str) -> Self {
        Self::of(&Database::for_cdc(schema), settings)
    }

    /// Its user may replicate.
    fn of(database: &Database, settings: &str) -> Self {
        database.admin(&format!("ALTER ROLE {} REPLICATION", database.name));
        Self::unprepared(database, settings)
    }

    fn unprepared(database: &Database, settings: &str) -> Self {
        let project = Project::new();
        let source = database
            .source(settings)
            .replace("postgres-source", "postgres-cdc");
        project.write(
            "p.toml",
            source + &file_sink("") + "[commit]\ninterval = '50ms'\n",
        );
        Self {
            database: database.clone(),
            project,
            seen: Cell::new(0),
        }
    }

    /// Waits until the slot is there, and no snapshot is due.
    #[track_caller]
    fn start(&self) -> Running {
        let running = self.project.start("run p.toml");
        wait_for_position(&self.project, |line| line["topic"] == "wal");
        self.catch_up();
        running
    }

    /// Waits until all that the database has logged is committed, and no snapshot is due.
    #[track_caller]
    fn catch_up(&self) {
        for _ in 0..2 {
            // The second round commits the end of the snapshots.
            let end = self
                .database
                .admin("SELECT pg_logical_emit_message(true, '', '')");
            let sql = format!("SELECT bool_or(confirmed_flush_lsn > '{end}') {OWN_SLOTS}");
            self.database.wait_for_sql(&sql, "t");
            wait_until("the snapshots to end", || self.tasks().is_empty());
        }
    }

    fn tasks(&self) -> Vec<Value> {
        let status = self.project.status("p.toml");
        status["tasks"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.database.sql(sql)
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> Finished {
        self.project.run(arguments)
    }

    /// The whole lines so far.
    fn lines(&self) -> Vec<String> {
        let text = self.project.read(OUTPUT);
        let lines = text
            .split_inclusive('\n')
            .filter_map(|it| it.strip_suffix('\n'));
        lines.map(str::to_owned).collect()
    }

    /// Waits for so many more events.
    #[track_caller]
    fn take(&self, count: usize) -> Vec<String> {
        let from = self.seen.replace(self.seen.get() + count);
        let what = format!("{count} events after the first {from}");
        wait_for(&what, || {
            Some(self.lines().get(from..from + count)?.to_vec())
        })
    }

    /// The next events are these, each as its `op`, its table, and the rows that it has.
    #[track_caller]
    fn expect(&self, expected: &[&str]) {
        let found = Vec::from_iter(self.take(expected.len()).iter().map(|it| brief(it)));
        assert_eq!(found, expected);
    }

    /// Stops the pipeline, which has given no event but those that were looked at.
    #[track_caller]
    fn finish(&self, running: Running) {
        self.catch_up();
        running.stop().exits(0);
        assert_eq!(self.lines()[self.seen.get()..], [""; 0]);
    }

    /// Whether the events so far, applied in order, give the table's rows. `id` tells rows apart.
    fn is_copy_equal(&self, table: &str) -> bool {
        let mut copy = BTreeMap::new();
        let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
        let events = self.lines().into_iter().map(|line| parse(&line));
        for event in events.filter(|event| event["source"]["table"] == table) {
            let old = event["before"]["id"]
                .as_i64()
                .or(event["after"]["id"].as_i64());
            let old = old.and_then(|id| copy.remove(&id));
            let mut row = event["after"].clone();
            match (
                event["op"].as_str().unwrap(),
                event["unchanged"].as_array(),
                old,
            ) {
                ("t", ..) => copy.clear(),
                ("d", ..) | (_, Some(_), None) => continue,
                (_, Some(names), Some::<Value>(old)) => {
                    for name in names.iter().filter_map(Value::as_str) {
                        row[name] = old[name].clone();
                    }
                }
                ("c" | "r", _, Some(_)) if table == "bag" => panic!("{event} came twice"),
                _ => {}
            }
            copy.extend(row["id"].as_i64().map(|id| (id, row)));
        }
        let rows = self.sql(&format!("SELECT to_json(it) FROM {table} it ORDER BY id"));
        copy.into_values().eq(rows.lines().map(parse))
    }
}

const OWN_SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

/// The text between two others.
fn between<'a>(line: &'a str, from: &str, to: &str) -> &'a str {
    line.split_once(from).unwrap().1.split_once(to).unwrap().0
}

fn brief(line: &str) -> String {
    let event: Value = serde_json::from_str(line).unwrap();
    let unchanged = event["unchanged"].to_string();
    let words = [
        event["op"].as_str().unwrap(),
        event["source"]["table"].as_str().unwrap(),
        between(line, r#""before":"#, r#","after":"#),
        between(line, r#","after":"#, r#","source":"#),
        &unchanged,
    ];
    Vec::from_iter(words.into_iter().filter(|it| *it != "null")).join(" ")
}

/// The statements that an error says to run.
#[track_caller]
fn statements(ended: &Finished) -> Vec<&str> {
    let all = &advice(ended, "run: ")["run: ".len()..];
    all.split_inclusive(';').map(str::trim).collect()
}

#[test]
fn the_newest_version_behaves_the_same() {
    let node = Node::of_version(18, "");
    let database = |schema| Database::at(node.folder.clone(), schema);
    values::every_type(&database(""));
    changes::large_values(&database(""));
    changes::partitions(&database(""));
    snapshots::kills(&database(""));

    // It refuses an update whose replica identity has a generated column that is not published.
    let capture = Capture::of(
        &database(
            "CREATE TABLE s (n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
             CREATE TABLE v (n int, twice int GENERATED ALWAYS AS (2 * n) VIRTUAL);
             ALTER TABLE s REPLICA IDENTITY FULL; ALTER TABLE v REPLICA IDENTITY FULL;
             INSERT INTO s VALUES (1); INSERT INTO v VALUES (1)",
        ),
        "",
    );
    let running = capture.start();
    capture.sql("UPDATE s SET n = 2");
    capture.expect(&[
        r#"r s {"n":1,"twice":2}"#,
        r#"r v {"n":1}"#,
        r#"u s {"n":1,"twice":2} {"n":2,"twice":4}"#,
    ]);
    capture.sql("UPDATE v SET n = 2");
    running.finish().exits(1).says("no-replica-identity");
}
