//! What every source of change events must survive, against any database that is a [`Database`].

use std::ops::Range;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::server::*;
use crate::sized;
use crate::support::*;

/// A change to a table whose rows have the primary key `id` and the integer `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert { id: i64, n: i64 },
    Update { id: i64, n: i64 },
    Delete { id: i64 },
}

pub trait Database: Sized {
    /// The folder of its `server` script.
    const SERVER: &str;

    /// The running server that has this folder.
    fn at(folder: PathBuf) -> Self;

    /// Makes an empty table.
    fn create(&self, table: &str);

    /// The `[source]` table that reads that table alone. `settings` are more of its config.
    fn source(&self, table: &str, settings: &str) -> String;

    /// Makes the changes in order, as one transaction, and waits until that is durable.
    fn apply(&self, table: &str, changes: &[Change]);

    /// The change that a record's value tells of.
    fn change_in(event: &Value) -> Change;
}

/// Penstock is killed again and again, while it reads and while it is idle, and changes go on
/// while it is down.
pub fn reach_a_file_once_across_kills<D: Database>() {
    let database = D::at(folder_of(D::SERVER));
    // Commits this small fall inside the database's transactions.
    let mut trial = Trial::new(&database, "kills", "", "[commit]\nbytes = '16KiB'\n");
    // The first run sees no change, but must have saved where it began.
    trial.start_afresh().kill();

    let (rows, output) = (200, trial.project.path(OUTPUT));
    for round in 0..sized(6, 20) {
        trial.change(round * 2 * rows..(round * 2 + 1) * rows);
        let size = || std::fs::metadata(&output).map_or(0, |file| file.len());
        let written = size();
        let running = trial.project.start("run p.toml");
        wait_until("the file to grow", || size() > written);
        if round % 3 > 0 {
            trial.change((round * 2 + 1) * rows..(round * 2 + 2) * rows);
        }
        if round % 3 == 2 {
            trial.wait_for_all();
        }
        assert_eq!(running.kill().code, None, "it had ended by itself");
    }
    let running = trial.project.start("run p.toml");
    trial.change(-10..0);
    trial.finish(running);
}

/// The server is killed, and later frozen. Each time a handler is asked, and no change is missed.
pub fn resume_after_the_server_dies_or_freezes<D: Database>() {
    let server = OwnServer::start(D::SERVER, "outages");
    let database = D::at(server.folder.clone());
    let patient = handler(
        "rules",
        "rules = [{ code = 'unavailable', cause = 'transient', response = 'retry', delay = '1100ms' }, \
         { response = 'fail' }]",
    );
    // Only that rule waits this long, so this in the log shows that the handler had the error.
    let retried = "retrying in 1s 100ms";
    let mut trial = Trial::new(&database, "outages", "timeout = '4s'", &patient);
    let running = trial.start_afresh();
    trial.change(0..50);
    trial.wait_for_all();

    server.stop();
    running.wait_for_log(retried);
    server.restart();
    trial.change(50..100);
    trial.wait_for_all();
    // The log sums up repeated failures, so the next one needs a log of its own.
    running.stop().exits(0);

    let running = trial.project.start("run p.toml");
    trial.change(100..150);
    trial.wait_for_all();
    let before = running.count_in_log(retried);
    signal_server(&server.folder, Signal::STOP);
    running.wait_for_count(retried, before + 1);
    running.wait_for_log("is silent");
    signal_server(&server.folder, Signal::CONT);
    trial.change(150..200);
    trial.finish(running);
}

const OUTPUT: &str = "out/lines";

/// A pipeline from one table into a file, and the changes that the file should hold.
struct Trial<'a, D> {
    database: &'a D,
    table: String,
    project: Project,
    expected: Vec<Change>,
}

impl<'a, D: Database> Trial<'a, D> {
    fn new(database: &'a D, name: &str, settings: &str, rest: &str) -> Self {
        let table = format!("{name}_{}", std::process::id());
        database.create(&table);
        let project = Project::new();
        let source = database.source(&table, settings);
        project.write("p.toml", source + &file_sink("") + rest);
        Self {
            database,
            table,
            project,
            expected: Vec::new(),
        }
    }

    fn start_afresh(&self) -> Running {
        let running = self.project.start("run p.toml");
        wait_for_position(&self.project, |_| true);
        running
    }

    /// Inserts these rows, updates some twice, and deletes some.
    fn change(&mut self, ids: Range<i64>) {
        let inserts = ids.clone().map(|id| Change::Insert { id, n: 0 });
        let updates = |step, n| (ids.clone().step_by(step)).map(move |id| Change::Update { id, n });
        let deletes = ids.clone().step_by(3).map(|id| Change::Delete { id });
        let changes = inserts.chain(updates(2, 1)).chain(updates(5, 2));
        let changes: Vec<_> = changes.chain(deletes).collect();
        self.database.apply(&self.table, &changes);
        self.expected.extend(changes);
    }

    fn wait_for_all(&self) {
        wait_until("every change to be committed", || {
            self.project.status("p.toml")["read"].as_u64() >= Some(self.expected.len() as u64)
        });
    }

    fn finish(self, running: Running) {
        self.wait_for_all();
        running.stop().exits(0);
        let text = self.project.read(OUTPUT);
        for (index, (line, expected)) in text.lines().zip(&self.expected).enumerate() {
            let found = D::change_in(&serde_json::from_str(line).unwrap());
            assert_eq!(found, *expected, "line {}", index + 1);
        }
        assert_eq!(text.lines().count(), self.expected.len());
    }
}

/// Waits until the source of `p.toml` has a saved position whose line of `positions` is as wanted.
pub fn wait_for_position(project: &Project, wanted: impl Fn(&Value) -> bool) -> Value {
    // Until the pipeline has its state, `positions` would open the source for itself.
    project.wait_for_state("p.toml", "running");
    wait_for("a saved position", || {
        let lines = project.run("positions p.toml --json").json_lines();
        (lines.into_iter()).find(|line| line["id"].is_string() && wanted(line))
    })
}
