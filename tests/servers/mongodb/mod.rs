//! `mongodb-source` against a real replica set, with the official driver at the other end.

mod events;
mod faults;
mod logins;
mod origins;
mod positions;
mod snapshots;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::changes::{self, Change, Database, wait_for_position};
use crate::server::*;
use crate::support::*;

#[test]
fn changes_reach_a_file_once_across_kills() {
    changes::reach_a_file_once_across_kills::<Mongo>();
}

#[test]
fn it_resumes_after_the_server_dies_or_freezes() {
    changes::resume_after_the_server_dies_or_freezes::<Mongo>();
}

/// A server, and a Python process that is connected to it.
pub struct Mongo {
    folder: PathBuf,
    address: String,
    shell: RefCell<Child>,
}

impl Mongo {
    /// The server that the tests share. Each has a database of its own, which Python knows as `db`.
    pub fn shared(database: &str) -> Self {
        let mongo = Self::at(folder_of(Self::SERVER));
        mongo.run(&format!(
            "db = client['{database}']; db.command('dropAllUsersFromDatabase'); client.drop_database(db)"
        ));
        mongo
    }

    /// Runs Python, and gives what it left in `result`.
    #[track_caller]
    pub fn run(&self, code: &str) -> Value {
        let mut shell = self.shell.borrow_mut();
        writeln!(shell.stdin.as_mut().unwrap(), "{}", Value::from(code)).unwrap();
        let mut answer = String::new();
        let mut output = BufReader::new(shell.stdout.as_mut().unwrap());
        output.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "Python failed at: {code:.500}");
        serde_json::from_str(&answer).unwrap()
    }

    /// A `[source]` table. `HOST` in `config` stands for the server's address.
    fn table(&self, config: &str) -> String {
        let config = config.replace("HOST", &self.address);
        let allow = format!("net = ['{}']", self.address);
        format!(
            "[source]\nplugin = 'mongodb-source'\nconfig = {{ {config} }}\nallow = {{ {allow} }}\n"
        )
    }

    /// The same, logged in as the user who may do anything.
    pub fn watching(&self, settings: &str) -> String {
        self.table(&format!(
            "url = 'mongodb://penstock@HOST', password = 'sluice-gate', {settings}"
        ))
    }

    /// With no snapshot, which might find the first documents that a test makes.
    fn streaming(&self, settings: &str) -> String {
        self.watching(&format!("start = 'latest', {settings}"))
    }
}

impl Drop for Mongo {
    fn drop(&mut self) {
        let shell = self.shell.get_mut();
        let _ = shell.kill();
        let _ = shell.wait();
    }
}

impl Database for Mongo {
    const SERVER: &str = "mongodb";

    fn at(folder: PathBuf) -> Self {
        let shell = script("shell", &folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self {
            address: fact(&folder, "address"),
            folder,
            shell: RefCell::new(shell.unwrap()),
        }
    }

    fn create(&self, table: &str) {
        self.run(&format!(
            "client.changes.create_collection('{table}', {WITH_IMAGES})"
        ));
    }

    fn source(&self, table: &str, settings: &str) -> String {
        self.streaming(&format!(
            "database = 'changes', collections = ['{table}'], {settings}"
        ))
    }

    fn apply(&self, table: &str, changes: &[Change]) {
        let writes = changes.iter().map(|change| match change {
            Change::Insert { id, n } => format!("InsertOne(dict(_id={id}, n={n})),"),
            Change::Update { id, n } => {
                format!("UpdateOne(dict(_id={id}), {{'$set': dict(n={n})}}),")
            }
            Change::Delete { id } => format!("DeleteOne(dict(_id={id})),"),
        });
        self.run(&format!(
            "from pymongo import InsertOne, UpdateOne, DeleteOne\n\
             write = lambda session: client.changes['{table}'].bulk_write([{}], session=session)\n\
             with client.start_session() as session: session.with_transaction(write)",
            writes.collect::<String>()
        ));
    }

    fn change_in(event: &Value) -> Change {
        let number = |image: &str, name: &str| event[image][name].as_i64().unwrap();
        let after = || (number("after", "_id"), number("after", "n"));
        match event["op"].as_str().unwrap() {
            "d" => Change::Delete {
                id: number("before", "_id"),
            },
            op => match (op, after()) {
                ("c", (id, n)) => Change::Insert { id, n },
                ("u", (id, n)) => Change::Update { id, n },
                _ => panic!("{event}"),
            },
        }
    }
}

const WITH_IMAGES: &str = "changeStreamPreAndPostImages={'enabled': True}";

/// A project whose `p.toml` has these tables, and goes into a file.
fn pipeline(tables: &str) -> Project {
    let project = Project::new();
    project.write("p.toml", file_sink("") + tables);
    project
}

/// Starts `p.toml`, and waits until it would miss no change.
fn watch(project: &Project) -> Running {
    let running = project.start("run p.toml");
    wait_for_position(project, |_| true);
    running
}

/// Waits for this many lines in the file, and gives all that it has.
#[track_caller]
fn lines(project: &Project, count: usize) -> Vec<Value> {
    let text = wait_for(&format!("{count} lines"), || {
        Some(project.read("out/lines"))
            .filter(|text| text.ends_with('\n') && text.lines().count() >= count)
    });
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    lines.collect()
}

/// Each event in short, such as `c orders 17`.
fn outline(events: &[Value]) -> Vec<String> {
    let short = |event: &Value| {
        let parts = [
            &event["op"],
            &event["source"]["collection"],
            &event["documentKey"]["_id"],
        ];
        let parts = parts.iter().filter(|part| !part.is_null());
        let parts: Vec<_> = parts.map(ToString::to_string).collect();
        parts.join(" ").replace('"', "")
    };
    events.iter().map(short).collect()
}
