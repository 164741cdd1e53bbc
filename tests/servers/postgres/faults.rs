//! What is no record's fault.

use super::cluster::Node;
use super::relay::{Fault, Relay};
use super::*;

/// Behind `skip`, this stops the pipeline at a transient error, which would be retried.
fn impatient() -> String {
    handler("rules", "rules = [{ response = 'fail' }]")
}

#[test]
fn a_fault_of_the_server_skips_no_record() {
    let raise = |sqlstate: &str| {
        format!(
            "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
                 RAISE 'simulated' USING ERRCODE = '{sqlstate}'; END $$;
             ALTER TABLE t ADD n int; ALTER TABLE t ALTER n SET DEFAULT f()"
        )
    };
    let read_only = "ALTER ROLE CURRENT_USER SET default_transaction_read_only = on;
        SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
        WHERE usename = current_user AND pid <> pg_backend_pid()";
    let exhausted = "CREATE SEQUENCE s MAXVALUE 2 START 2; SELECT nextval('s');
        ALTER TABLE t ADD n int; ALTER TABLE t ALTER n SET DEFAULT nextval('s')";
    let outgrown = "CREATE SEQUENCE s START 2147483648;
        ALTER TABLE t ADD n int; ALTER TABLE t ALTER n SET DEFAULT nextval('s')";
    for (change, expected) in [
        (
            "REVOKE ALL ON t FROM CURRENT_USER",
            "fatal unauthorized 42501",
        ),
        ("DROP TABLE t", "transient unknown-topic 42P01"),
        (read_only, "transient unavailable 25006"),
        (exhausted, "fatal sql-error 2200H"),
        (outgrown, "fatal sql-error 22003"),
        // A full disk, and a server that has run out of transaction ids.
        (&raise("53100"), "transient unavailable 53100"),
        (&raise("54000"), "fatal sql-error 54000"),
    ] {
        let database = Database::new("CREATE TABLE t (id int)");
        let project = database.following(&ids([1]), "");
        project.append("p.toml", impatient());
        let running = project.start("run p.toml");
        project.wait_for_read("p.toml", 1);
        database.sql(change);
        project.append("in/rows", ids(2..=4));
        running.finish().exits(1);
        let status = project.status("p.toml");
        let failure = &status["failure"];
        let [cause, code] = ["cause", "code"].map(|field| failure[field].as_str().unwrap());
        assert_eq!(
            format!("{cause} {code} {}", detail(failure, "sqlstate")),
            expected
        );
        assert_eq!(
            (&status["read"], &status["skipped"]),
            (&1.into(), &0.into())
        );
    }
}

#[test]
fn a_deadlock_is_sent_again_with_no_handler_asked() {
    let database = Database::new("CREATE TABLE t (id int PRIMARY KEY, n int)");
    // The other session holds row 2, and goes for row 1 once the sink holds that and waits. Its
    // own check for deadlocks is put off, so the sink is the one to lose.
    database.admin(&format!(
        "ALTER ROLE {} SET deadlock_timeout = '3s'",
        database.name
    ));
    let mut other = database.psql_command("admin", &database.name);
    other.arg("--command").arg(
        "SET deadlock_timeout = '1h'; INSERT INTO t VALUES (2, 0);
         DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted
             AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) LOOP PERFORM pg_sleep(0.01);
         END LOOP; END $$;
         INSERT INTO t VALUES (1, 0)",
    );
    let other = Running::spawn(other);
    let writers = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = 'admin' AND backend_xid IS NOT NULL";
    database.wait_for_sql(writers, "1");
    let project = database.loading("{\"id\":1,\"n\":1}\n{\"id\":2,\"n\":1}\n", "key = ['id']");
    project.append("p.toml", impatient());
    project.run("run p.toml").exits(0);
    other.finish().exits(0);
    assert_eq!(database.sql("TABLE t ORDER BY id"), "1|1\n2|1");
    let deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()";
    database.wait_for_sql(deadlocks, "1");
}

#[test]
fn a_check_finds_what_is_wrong_and_creates_nothing() {
    let database = Database::new("CREATE TABLE t (id int, n int UNIQUE)");
    let project = database.loading(&ids([1]), "key = ['n']");
    let sound = project.read("p.toml");
    for (from, to, expected) in [
        (PASSWORD, "hush", "password authentication failed"),
        (&format!("password = '{PASSWORD}',"), "", "set `password`"),
        ("['n']", "['id']", "no primary key or unique index"),
        ("['n']", "['n'], tls = true", "`ca_file`"),
    ] {
        project.write("p.toml", sound.replace(from, to));
        project.run("check p.toml").exits(2).says(expected);
    }
    project.write("p.toml", sound.replace("'t'", "'T2'"));
    let missing = "the table t2 does not exist";
    project.run("check p.toml").exits(1).says(missing);
    project.write("p.toml", &sound).run("check p.toml").exits(0);
    assert_eq!(
        database.sql("SELECT to_regclass('penstock_commits')"),
        "NULL"
    );
    project.write("p.toml", sound.replace(PASSWORD, "hush"));
    let refused = project.run("run p.toml").exits(1).says("unauthorized");
    assert!(!refused.stderr.contains("hush"), "{}", refused.stderr);
}

#[test]
fn a_user_who_may_only_insert_is_told_what_else_it_needs() {
    let database = Database::new("SELECT");
    let user = &database.name;
    database.admin(&format!(
        "CREATE SCHEMA s; CREATE TABLE s.t (id int, secret text);
         GRANT USAGE ON SCHEMA s TO {user}; GRANT INSERT (id) ON s.t TO {user}"
    ));
    let project = database.loading(&ids([1]), "");
    edit(&project, "table = 't'", "table = 's.t'");
    let refused = project.run("run p.toml").exits(1).says("unauthorized");
    database.admin(&advice(&refused, "CREATE TABLE").replace("the_user", user));
    project.run("run p.toml").exits(0);
    assert_eq!(database.admin("TABLE s.t"), "1|NULL");
}

#[test]
fn both_plugins_go_on_after_the_server_crashes() {
    let database = Node::primary(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE t (id int)",
    );
    let project = Project::new();
    let source = database.source(&format!(
        "tables = ['a'], interval = '100ms', {}",
        database.ca()
    ));
    project.write("p.toml", source + &database.sink("table = 't'"));
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    database.crash();
    running.wait_for_log("unavailable");
    database.start();
    database.sql("INSERT INTO a VALUES (2)");
    project.wait_for_read("p.toml", 2);
    assert_eq!(database.sql("TABLE t"), "1\n2");
    running.stop().exits(0);
}

#[test]
fn both_plugins_work_through_pgbouncer_and_know_its_refusals() {
    for mode in ["session", "transaction"] {
        let database = Database::new(
            "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2);
             CREATE TABLE t (id int PRIMARY KEY CHECK (id <> 2))",
        );
        let pooler = Node::pooler(&database, mode);
        let project = Project::new();
        let (source, sink) = (
            pooler.source("tables = ['a']"),
            pooler.sink("table = 't', key = ['id']"),
        );
        project.write("p.toml", source.clone() + &sink + &handler("skip", ""));
        project.run("run p.toml").exits(0);
        database.sql("INSERT INTO a VALUES (3)");
        project.run("run p.toml").exits(0);
        assert_eq!(database.sql("TABLE t"), "1\n3");

        let name = &database.name;
        for (from, to, status, expected) in [
            (PASSWORD, "hush", 1, "unauthorized"),
            (&format!("//{name}"), "//nobody", 1, "unauthorized"),
            (&format!("/{name}'"), "/nowhere'", 2, "no such database"),
        ] {
            for pipeline in [
                source.replace(from, to) + &sink,
                source.clone() + &sink.replace(from, to),
            ] {
                project.write("p.toml", pipeline);
                project.run("run p.toml").exits(status).says(expected);
            }
        }
    }
}

#[test]
fn both_plugins_work_with_a_server_that_hides_its_wal() {
    let database = Database::new(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE t (id int)",
    );
    database.admin("REVOKE ALL ON FUNCTION pg_walfile_name FROM PUBLIC");
    let project = Project::new();
    project.write(
        "p.toml",
        database.source("tables = ['a']") + &database.sink("table = 't'"),
    );
    project.run("run p.toml").exits(0);
    database.sql("INSERT INTO a VALUES (2)");
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql("TABLE t"), "1\n2");
}

#[test]
fn a_server_that_dies_or_freezes_under_the_source_reaches_the_handler() {
    for (words, fault, expected) in [
        (&["row_to_json"; 2][..], Fault::Freeze, "is silent"),
        (&["row_to_json"; 2], Fault::Cut, "closed the connection"),
        (&["relispartition"; 3], Fault::Freeze, "is silent"),
    ] {
        let database = Database::new(
            "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)",
        );
        let relay = Relay::new(&database);
        let project = Project::new();
        let source = (relay.database).source("tables = ['t'], interval = '50ms', timeout = '3s'");
        project.write("p.toml", source + &file_sink("") + &impatient());
        relay.break_at(words, fault);
        project.run("run p.toml").exits(1).says(expected);
        edit(&project, "interval = '50ms', timeout = '3s'", "");
        project.run("run p.toml").exits(0);
        assert_eq!(project.read("out/lines"), ids(1..=100));
    }
}
