//! Servers that belong to one test: primaries, their standbys and backups, and poolers.

use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::process::{Child, Stdio};

use super::*;

/// A database on a server that ends with it.
pub(super) struct Node(Database);

impl Node {
    pub fn primary(schema: &str) -> Self {
        Self::of_version(15, schema)
    }

    pub fn of_version(version: u32, schema: &str) -> Self {
        let folder = new_folder();
        server_with("start", &folder, &[version.to_string()]);
        Self(Database::at(folder, schema))
    }

    /// With crash recovery, unless it is a standby.
    pub fn start(&self) {
        server("start", &self.folder);
    }

    pub fn crash(&self) {
        server("stop", &self.folder);
    }

    /// Not yet started.
    pub fn backup(&self) -> Self {
        Self::beside(self, "copy", &[])
    }

    pub fn standby(&self) -> Self {
        let standby = Self::beside(self, "copy", &["standby"]);
        standby.start();
        standby
    }

    pub fn pooler(database: &Database, mode: &str) -> Self {
        Self::beside(database, "pool", &[mode, &database.name])
    }

    pub fn catch_up(&self, primary: &Database) {
        let lsn = primary.sql("SELECT pg_current_wal_flush_lsn()");
        self.wait_for_sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{lsn}'"), "t");
    }

    /// It keeps what it has, and gets no more.
    pub fn fall_behind(&self, primary: &Database) {
        self.catch_up(primary);
        self.admin("ALTER SYSTEM SET primary_conninfo = ''");
        self.admin("SELECT pg_reload_conf()");
        self.wait_for_sql("SELECT count(*) FROM pg_stat_wal_receiver", "0");
    }

    pub fn promote(&self) {
        assert_eq!(self.admin("SELECT pg_promote(true, 120)"), "t");
    }

    fn beside(database: &Database, verb: &str, more: &[&str]) -> Self {
        let folder = new_folder();
        server_with(
            verb,
            &database.folder,
            &[&[folder.to_str().unwrap()], more].concat(),
        );
        Self(Database {
            port: port_in(&folder),
            folder,
            name: database.name.clone(),
        })
    }
}

impl Deref for Node {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.0
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.crash();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

/// An open transaction of another program.
pub struct Transaction(Child);

impl Transaction {
    pub fn begin(database: &Database, sql: &str) -> Self {
        let mut psql = database.psql_command("admin", &database.name);
        let psql = psql.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut transaction = Self(psql.unwrap());
        transaction.run(&format!("BEGIN; {sql}"));
        transaction
    }

    pub fn run(&mut self, sql: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{sql};\n\\echo done").unwrap();
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "done"));
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Points `p.toml` at another server or database.
pub fn repoint(project: &Project, from: &Database, to: &Database) {
    edit(project, &from.url(), &to.url());
    edit(
        project,
        &format!(":{}']", from.port),
        &format!(":{}']", to.port),
    );
}

fn new_folder() -> PathBuf {
    folder_of(&unique("postgres.own"))
}
