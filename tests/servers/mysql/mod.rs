//! `mysql-source` against MySQL. The same tests run against MariaDB. The server's own client makes
//! the changes.

pub mod access;
mod copy;
pub mod failover;
pub mod faults;
pub mod migrations;
pub mod origins;
mod reader;
pub mod snapshots;
pub mod tables;
pub mod transactions;
pub mod values;

use std::fs;
use std::path::PathBuf;

use penstock::Spec;
use serde_json::{Value, json};

use self::reader::Reader;
use crate::changes::{Change, Database};
use crate::server::*;
use crate::support::*;

macro_rules! family_tests {
    ($server:ty) => {
        $crate::mysql::family_tests!($server;
            access::each_way_to_log_in_works_or_says_why_not
            access::a_client_certificate_is_shown
            failover::reading_goes_on_from_a_replica_that_has_taken_over
            faults::what_cannot_be_decoded_is_reported_in_its_place
            faults::a_log_that_is_unfit_or_lost_says_what_to_do
            migrations::a_table_s_columns_are_remembered_across_restarts
            migrations::an_alter_table_stops_only_if_it_may_change_values
            origins::a_position_belongs_to_one_server_and_one_history
            origins::a_server_that_would_leave_changes_out_is_refused
            snapshots::a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_shown
            snapshots::every_kind_of_key_is_followed_from_chunk_to_chunk
            snapshots::tables_are_read_when_they_are_added_or_asked_for
            snapshots::the_copy_ends_equal_across_kills_under_load
            snapshots::what_a_snapshot_cannot_read_is_reported
            tables::keys_of_different_tables_do_not_collide
            tables::rows_that_come_or_go_with_a_statement_give_an_event_or_an_error
            transactions::only_what_was_committed_is_delivered
            transactions::reading_can_go_on_from_every_record
            transactions::only_the_chosen_tables_are_read_and_others_move_the_position
            values::every_type_is_exact
            values::columns_have_the_names_that_they_had_at_the_time
        );

        #[test]
        fn changes_reach_a_file_once_across_kills() {
            $crate::changes::reach_a_file_once_across_kills::<$server>();
        }

        #[test]
        fn changes_resume_after_the_server_dies_or_freezes() {
            $crate::changes::resume_after_the_server_dies_or_freezes::<$server>();
        }
    };
    ($server:ty; $($module:ident::$test:ident)*) => {
        $(#[test]
        fn $test() {
            $crate::mysql::$module::$test(&<$server>::shared());
        })*
    };
}
pub(crate) use family_tests;

family_tests!(Server<false>);
family_tests!(Server<false>; access::the_password_goes_only_to_a_key_that_is_trusted);

const PASSWORD: &str = "sluice-gate";

/// A running server of either kind.
pub struct Sql {
    is_mariadb: bool,
    folder: PathBuf,
    address: String,
}

impl Sql {
    fn at(is_mariadb: bool, folder: PathBuf) -> Self {
        Self {
            is_mariadb,
            address: fact(&folder, "address"),
            folder,
        }
    }

    fn name(&self) -> &'static str {
        self.either("mysql", "mariadb")
    }

    fn either<T>(&self, mysql: T, mariadb: T) -> T {
        if self.is_mariadb { mariadb } else { mysql }
    }

    /// Another of the same kind, for a test that would disturb the other readers of a log.
    fn apart(&self, name: &str) -> (OwnServer, Self) {
        let server = OwnServer::start(self.name(), name);
        let sql = Self::at(self.is_mariadb, server.folder.clone());
        (server, sql)
    }

    /// Runs statements as root in the database `shop`, and gives what they select.
    #[track_caller]
    pub fn run(&self, statements: impl AsRef<[u8]>) -> String {
        let project = Project::new();
        project.write("sql", [b"USE shop;\n", statements.as_ref()].concat());
        let client = script("sql", &self.folder);
        let input = fs::File::open(project.path("sql")).unwrap();
        let finished = Running::start(client, input.into()).finish().exits(0);
        finished.stdout.trim_end().to_owned()
    }

    /// The file and position at which the log ends.
    fn end(&self) -> (String, String) {
        let status = self.run(self.either("SHOW BINARY LOG STATUS", "SHOW MASTER STATUS"));
        let mut fields = status.split('\t').map(String::from);
        (fields.next().unwrap(), fields.next().unwrap())
    }

    /// MySQL's, for a login without TLS.
    fn public_key(&self) -> PathBuf {
        self.folder.join("data/public_key.pem")
    }

    fn key_setting(&self) -> String {
        self.either(
            format!("server_public_key_file = {:?}, ", self.public_key()),
            String::new(),
        )
    }

    /// MySQL has them off by default, and the test servers on.
    fn turn_gtids_off(&self) {
        if !self.is_mariadb {
            let steps = ["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"];
            let steps = steps.map(|mode| format!("SET GLOBAL gtid_mode = {mode};"));
            self.run(steps.concat() + "SET GLOBAL enforce_gtid_consistency = OFF");
        }
    }

    /// Restarts the server with these further lines in its configuration.
    fn reconfigure(&self, server: &OwnServer, lines: &str) {
        let path = self.folder.join("my.cnf");
        let original = fs::read_to_string(&path).unwrap();
        server.stop();
        fs::write(&path, format!("{original}{lines}\n")).unwrap();
        server.restart();
        fs::write(path, original).unwrap();
    }

    /// Reads the changes to these tables of `shop`.
    fn spec(&self, tables: &[&str]) -> Spec {
        let url = format!("mysql://penstock@{}/shop", self.address);
        self.copying_spec(tables)
            .set("url", url)
            .set("start", "latest")
    }

    /// The same, behind a snapshot.
    fn copying_spec(&self, tables: &[&str]) -> Spec {
        let (host, port) = self.address.split_once(':').unwrap();
        let spec = Spec::new("mysql-source");
        let spec = match self.is_mariadb {
            true => spec,
            false => spec.set(
                "server_public_key",
                fs::read_to_string(self.public_key()).unwrap(),
            ),
        };
        spec.set("url", format!("mysql://copier@{}/shop", self.address))
            .set("password", PASSWORD)
            .set("tables", tables)
            .allow_net(host, port.parse().unwrap())
    }

    /// It reads only changes, unless `settings` has a `start`.
    fn source_table(&self, login: &str, settings: &str) -> String {
        let start = if settings.contains("start =") {
            ""
        } else {
            "start = 'latest', "
        };
        self.source_as(login, &format!("{start}{settings}"))
    }

    /// A `[source]` that begins with a snapshot, unless `settings` has a `start`.
    pub fn copying(&self, settings: &str) -> String {
        let key = self.key_setting();
        self.source_as(
            "copier",
            &format!("password = '{PASSWORD}', {key}{settings}"),
        )
    }

    fn source_as(&self, login: &str, settings: &str) -> String {
        let address = &self.address;
        format!(
            "[source]\nplugin = 'mysql-source'\nconfig = {{ url = 'mysql://{login}@{address}/shop', {settings} }}\n\
             allow = {{ net = ['{address}'], read = [{:?}] }}\n",
            self.folder
        )
    }

    fn pipeline(&self, settings: &str) -> String {
        let key = self.key_setting();
        self.source_table(
            "penstock",
            &format!("password = '{PASSWORD}', {key}{settings}"),
        )
    }
}

pub struct Server<const IS_MARIADB: bool>(Sql);

impl<const IS_MARIADB: bool> Server<IS_MARIADB> {
    pub fn shared() -> Sql {
        Self::at(folder_of(Self::SERVER)).0
    }
}

impl<const IS_MARIADB: bool> Database for Server<IS_MARIADB> {
    const SERVER: &str = if IS_MARIADB { "mariadb" } else { "mysql" };

    fn at(folder: PathBuf) -> Self {
        Self(Sql::at(IS_MARIADB, folder))
    }

    fn create(&self, table: &str) {
        (self.0).run(format!(
            "CREATE TABLE {table} (id BIGINT PRIMARY KEY, n INT)"
        ));
    }

    fn source(&self, table: &str, settings: &str) -> String {
        self.0
            .pipeline(&format!("tables = ['{table}'], {settings}"))
    }

    /// Inserts in a row share a statement, so that an event holds many rows.
    fn apply(&self, table: &str, changes: &[Change]) {
        let is_insert = |change: &Change| matches!(change, Change::Insert { .. });
        let mut sql = String::from("BEGIN");
        for run in changes.chunk_by(|one, next| is_insert(one) && is_insert(next)) {
            for (index, change) in run.iter().enumerate() {
                sql += &match change {
                    Change::Insert { id, n } if index > 0 => format!(", ({id}, {n})"),
                    Change::Insert { id, n } => {
                        format!(";\nINSERT INTO {table} VALUES ({id}, {n})")
                    }
                    Change::Update { id, n } => {
                        format!(";\nUPDATE {table} SET n = {n} WHERE id = {id}")
                    }
                    Change::Delete { id } => format!(";\nDELETE FROM {table} WHERE id = {id}"),
                };
            }
        }
        self.0.run(sql + ";\nCOMMIT");
    }

    fn change_in(event: &Value) -> Change {
        let number = |image: &str, column: &str| event[image][column].as_i64().unwrap();
        let after = || (number("after", "id"), number("after", "n"));
        match event["op"].as_str().unwrap() {
            "c" => Change::Insert {
                id: after().0,
                n: after().1,
            },
            "u" => Change::Update {
                id: after().0,
                n: after().1,
            },
            "d" => Change::Delete {
                id: number("before", "id"),
            },
            other => panic!("the op {other}"),
        }
    }
}
