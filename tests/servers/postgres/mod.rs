//! A PostgreSQL to test against. What Penstock wrote is read back by psql, a separate program.

mod applying;
mod cdc;
mod cluster;
mod commits;
mod creating;
mod failover;
mod faults;
mod polling;
mod relay;
mod routing;
mod sink;
mod source;
mod values;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use serde_json::Value;

use crate::server::*;
use crate::support::*;

const PASSWORD: &str = "sluice-gate";

/// Each table of the user's own, with its columns, their types and whether they are of its key.
pub const COLUMNS: &str = "
SELECT attrelid::regclass::text, string_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod),
    (SELECT 'key' FROM pg_index WHERE indrelid = attrelid AND indisprimary AND attnum = ANY (indkey))),
    ', ' ORDER BY attnum)
FROM pg_attribute JOIN pg_stat_user_tables ON relid = attrelid
WHERE attnum > 0 AND NOT attisdropped AND relname <> 'penstock_commits' GROUP BY 1 ORDER BY 1";

/// A new database, and a user of the same name who owns it and has no other rights.
#[derive(Clone)]
pub struct Database {
    folder: PathBuf,
    pub name: String,
    /// Where pipelines connect to.
    port: u16,
}

impl Database {
    /// On the server that all tests share.
    pub fn new(schema: &str) -> Self {
        Self::at(folder_of("postgres"), schema)
    }

    /// On a server apart from that. A new slot waits for every open transaction of its server, and
    /// tests of lost connections leave some behind.
    pub fn for_cdc(schema: &str) -> Self {
        static STARTED: Once = Once::new();
        let folder = folder_of("postgres.cdc");
        STARTED.call_once(|| server("start", &folder));
        Self::at(folder, schema)
    }

    fn at(folder: PathBuf, schema: &str) -> Self {
        let name = unique("test");
        let database = Self {
            port: port_in(&folder),
            folder,
            name: name.clone(),
        };
        let role = format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'");
        let create = format!("CREATE DATABASE {name} OWNER {name}");
        database.psql("admin", "postgres", &[&role, &create]);
        database.sql(schema);
        database
    }

    /// Rows are lines, with `|` between values and `NULL` for null.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.psql(&self.name, &self.name, &[sql])
    }

    #[track_caller]
    pub fn admin(&self, sql: &str) -> String {
        self.psql("admin", &self.name, &[sql])
    }

    #[track_caller]
    pub fn wait_for_sql(&self, sql: &str, expected: &str) {
        wait_until(&format!("{sql} to give {expected}"), || {
            self.sql(sql) == expected
        });
    }

    #[track_caller]
    fn psql(&self, user: &str, database: &str, statements: &[&str]) -> String {
        let mut command = self.psql_command(user, database);
        for statement in statements {
            command.args(["--command", statement]);
        }
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        let rows = String::from_utf8(output.stdout).unwrap();
        rows.trim_end_matches('\n').to_owned()
    }

    fn psql_command(&self, user: &str, database: &str) -> Command {
        let port = port_in(&self.folder);
        let mut command = Command::new("/usr/lib/postgresql/15/bin/psql");
        command
            .arg(format!("postgres://{user}@127.0.0.1:{port}/{database}"))
            .args(["-XAtq", "--pset=null=NULL", "--set=ON_ERROR_STOP=1"])
            .envs([("PGPASSWORD", PASSWORD), ("PGCLIENTENCODING", "UTF8")])
            .envs([("PGTZ", "UTC"), ("PGSSLMODE", "disable")]);
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://{0}@127.0.0.1:{1}/{0}", self.name, self.port)
    }

    /// The setting that turns TLS on.
    fn ca(&self) -> String {
        let pem = fact(&self.folder, "ca.pem");
        format!("ca = {pem:?}")
    }

    /// `settings` are the rest of its config.
    pub fn sink(&self, settings: &str) -> String {
        self.table("sink", settings)
    }

    pub fn source(&self, settings: &str) -> String {
        self.table("source", settings)
    }

    fn table(&self, kind: &str, settings: &str) -> String {
        format!(
            "[{kind}]\nplugin = 'postgres-{kind}'\nallow = {{ net = ['127.0.0.1:{}'] }}\n\
             config = {{ url = '{}', password = '{PASSWORD}', {settings} }}\n",
            self.port,
            self.url()
        )
    }

    /// A project whose `p.toml` writes these lines to the table `t`, and skips the bad ones.
    fn loading(&self, lines: &str, settings: &str) -> Project {
        let project = Project::new();
        let sink = self.sink(&format!("table = 't', {settings}"));
        project
            .write("in/rows", lines)
            .write("p.toml", file_source("") + &sink + &handler("skip", ""));
        project
    }

    /// The same, but it goes on to follow `in/rows`.
    fn following(&self, lines: &str, settings: &str) -> Project {
        let project = self.loading(lines, settings);
        edit(&project, "'in/*',", "'in/*', follow = true,");
        project
    }
}

fn port_in(folder: &Path) -> u16 {
    let port = fact(folder, "port");
    port.parse().unwrap()
}

#[track_caller]
pub fn edit(project: &Project, from: &str, to: &str) {
    let pipeline = project.read("p.toml");
    assert!(pipeline.contains(from), "no {from:?} in {pipeline}");
    project.write("p.toml", pipeline.replace(from, to));
}

/// Objects with these values of `id`, one on each line.
fn ids(ids: impl IntoIterator<Item = u32>) -> String {
    let lines = ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n"));
    lines.collect()
}

/// One of a dead letter's details, or nothing.
fn detail<'a>(letter: &'a Value, name: &str) -> &'a str {
    let mut details = letter["details"].as_array().unwrap().iter();
    let found = details.find(|pair| pair[0] == name);
    found.map_or("", |pair| pair[1].as_str().unwrap())
}

/// The position and SQLSTATE of each dead letter of `p.toml`, as in `line 3 23505`.
fn refusals(project: &Project) -> Vec<String> {
    let describe = |letter: &Value| {
        let position = letter["position"].as_str().unwrap();
        format!("{position} {}", detail(letter, "sqlstate"))
    };
    project
        .dead_letters("p.toml")
        .iter()
        .map(describe)
        .collect()
}

/// The SQL that an error says to run, from its first word to the end of its line.
#[track_caller]
pub fn advice<'a>(ended: &'a Finished, first_word: &str) -> &'a str {
    let line = ended.stderr.lines().rfind(|line| line.contains(first_word));
    let line = line.unwrap();
    &line[line.find(first_word).unwrap()..]
}

#[test]
fn both_plugins_keep_the_contract() {
    let database = Database::new(
        "CREATE TABLE t (id text);
         CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u SELECT generate_series(-700, 700)",
    );
    let (url, port) = (database.url(), database.port);
    let read_back =
        format!("PGPASSWORD={PASSWORD} /usr/lib/postgresql/15/bin/psql -X {url} -c 'TABLE t'");
    for (plugin, flags, rules) in [
        (
            "sink",
            &["--set=table=t", "--read-back", &read_back][..],
            12,
        ),
        ("source", &[r#"--set=tables=["u"]"#], 13),
    ] {
        let project = Project::new();
        let mut command = project.command(&format!(
            "try postgres-{plugin} --conformance --json --allow-net 127.0.0.1:{port} \
             --set url={url} --set password={PASSWORD}"
        ));
        command.args(flags);
        let findings = Running::spawn(command).finish().json_lines();
        assert_eq!(
            column(&findings, "result"),
            vec!["passed"; rules],
            "{findings:?}"
        );
    }
}
