//! Privileges, slots and publications.

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";
const OBJECTS: &str =
    "SELECT (SELECT count(*) FROM pg_publication), count(*) FROM pg_replication_slots
                       WHERE database = current_database()";

#[test]
fn check_gives_a_reader_every_statement_that_it_lacks() {
    let node = Node::primary("");
    node.admin(
        "CREATE SCHEMA sales; CREATE TABLE sales.t (id int PRIMARY KEY); INSERT INTO sales.t VALUES (1);
         ALTER TABLE sales.t ENABLE ROW LEVEL SECURITY; CREATE TABLE bag (n int)",
    );
    for setting in [
        "wal_level = replica",
        "max_replication_slots = 0",
        "max_wal_senders = 0",
        "track_counts = off",
    ] {
        node.admin(&format!("ALTER SYSTEM SET {setting}"));
    }
    node.admin(&format!(
        "ALTER ROLE {} SET default_transaction_read_only = on",
        node.name
    ));
    node.crash();
    node.start();
    let capture = Capture::unprepared(&node, "");
    let refused = capture.run("check p.toml").exits(2);
    assert_eq!(statements(&refused).len(), 11, "{}", refused.stderr);
    for statement in statements(&refused) {
        node.admin(statement);
    }
    node.crash();
    node.start();
    capture.run("check p.toml").exits(0);
    assert_eq!(node.sql(OBJECTS), "2|0");
    let running = capture.start();
    node.admin("INSERT INTO bag VALUES (1)");
    capture.expect(&[r#"r t {"id":1}"#, r#"c bag {"n":1}"#]);
    capture.finish(running);

    node.admin("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
    node.admin(&statements(&capture.run("run p.toml")).concat());
    let running = capture.start();
    capture.expect(&[r#"r later {"id":1}"#]);
    capture.finish(running);

    node.admin("ALTER SYSTEM SET synchronous_standby_names = '*'");
    node.admin("SELECT pg_reload_conf()");
    node.wait_for_sql("SHOW synchronous_standby_names", "*");
    capture
        .run("check p.toml")
        .exits(2)
        .says("commits would wait");
}

#[test]
fn statements_that_do_not_fit_in_an_error_come_as_a_script() {
    let capture = Capture::new("", "");
    let tables = (0..70).map(|n| format!("CREATE TABLE table_{n} (id int PRIMARY KEY);"));
    capture.database.admin(&String::from_iter(tables));
    capture.run("check p.toml").exits(2).says("setup-sql");
    capture
        .database
        .admin(&capture.run("source p.toml setup-sql").exits(0).stdout);
    capture.run("check p.toml").exits(0);
}

#[test]
fn bad_settings_are_named() {
    let database = Database::for_cdc(
        r#"CREATE TABLE "Orders" (id int PRIMARY KEY); CREATE UNLOGGED TABLE u (id int)"#,
    );
    database.admin("SELECT pg_create_physical_replication_slot(current_database())");
    for (settings, expected) in [
        ("tables = ['Orders']", "needs double quotes"),
        ("tables = ['u']", r#"ALTER TABLE "public"."u" SET LOGGED;"#),
        ("tables = []", "it is empty"),
        ("slot = 'My-Slot'", "lower-case letters"),
        (
            &format!("slot = '{}'", database.name),
            "not a `pgoutput` slot",
        ),
        ("start = 'now'", "snapshot"),
    ] {
        Capture::of(&database, settings)
            .run("check p.toml")
            .exits(2)
            .says(expected);
    }
    assert_eq!(database.sql(OBJECTS), "0|0");
}

#[test]
fn a_given_slot_and_publication_are_used_as_they_are() {
    let database = Database::for_cdc(
        "CREATE TABLE t (id int PRIMARY KEY, secret text); INSERT INTO t VALUES (1, 'x'), (-1, 'x');
         CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1);
         CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE p0 PARTITION OF p DEFAULT;
         CREATE PUBLICATION \"It's mine\" FOR TABLE t (id) WHERE (id > 0), p WITH (publish_via_partition_root)",
    );
    database.admin("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')");
    database.sql(
        "INSERT INTO t VALUES (2, 'x'), (-2, 'x'); INSERT INTO p VALUES (1, 1); DELETE FROM p",
    );
    let settings = format!(
        "slot = '{}', publication = \"It's mine\", start = 'earliest'",
        database.name
    );
    let capture = Capture::of(&database, &settings);
    let running = capture.start();
    capture.expect(&[
        r#"c t {"id":2}"#,
        r#"c p {"id":1,"n":1}"#,
        r#"d p {"id":1}"#,
    ]);
    capture.run("source p.toml snapshot t").exits(0);
    capture.expect(&["t t", r#"r t {"id":1}"#, r#"r t {"id":2}"#]);
    capture.finish(running);

    edit(&capture.project, "start =", "tables = ['*'], start =");
    let refused = capture.run("check p.toml").exits(2);
    assert_eq!(
        statements(&refused),
        [r#"ALTER PUBLICATION "It's mine" ADD TABLE ONLY "public"."other";"#]
    );
    capture.run("source p.toml drop-slot --yes").exits(0);
    assert_eq!(database.sql(OBJECTS), "1|0");
}

#[test]
fn a_given_slot_may_be_older_than_the_publication() {
    let database = Database::for_cdc(TABLE);
    database.admin("SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput')");
    database.sql("INSERT INTO t VALUES (2)");
    let capture = Capture::of(&database, &format!("slot = '{}'", database.name));
    let running = capture.start();
    database.sql("INSERT INTO t VALUES (3)");
    capture.expect(&[r#"r t {"id":1}"#, r#"r t {"id":2}"#, r#"c t {"id":3}"#]);
    capture.finish(running);
}

#[test]
fn a_pipeline_never_takes_the_slot_of_another_and_drops_its_own() {
    let first = Capture::new(TABLE, "");
    let running = first.start();
    first.run("source p.toml drop-slot --yes").exits(1);
    running.stop().exits(0);
    let second = Capture::of(&first.database, "");
    second
        .run("run p.toml")
        .exits(1)
        .says("in-use")
        .says("drop-slot");
    assert_eq!(first.sql(OBJECTS), "2|1");
    second.run("source p.toml drop-slot --yes").exits(0);
    assert_eq!(first.sql(OBJECTS), "0|0");
    let running = second.start();
    second.expect(&[r#"r t {"id":1}"#]);
    second.finish(running);
    first.run("run p.toml").exits(1).says("history-lost");
}

#[test]
fn the_slot_follows_commits_alone_and_advances_while_other_databases_are_written() {
    let capture = Capture::new(TABLE, "");
    let running = capture.start();
    let elsewhere = Database::for_cdc(TABLE).sql("SELECT pg_current_wal_lsn()");
    let has_passed = |lsn: &str| format!("SELECT confirmed_flush_lsn >= '{lsn}' {OWN_SLOTS}");
    capture.database.wait_for_sql(&has_passed(&elsewhere), "t");
    running.stop().exits(0);

    // The sink refuses this row, so it is read and never committed.
    edit(
        &capture.project,
        "'out/lines',",
        "'out/lines', max_record_bytes = 500,",
    );
    capture
        .project
        .append("p.toml", live::retry_in_an_hour("rules"));
    let running = capture.project.start("run p.toml");
    capture.sql("ALTER TABLE t ADD body text; INSERT INTO t VALUES (2, repeat('x', 500))");
    let end = capture.sql("SELECT pg_current_wal_lsn()");
    running.wait_for_log("record-too-large");
    let has_arrived = format!(
        "SELECT write_lsn >= '{end}' FROM pg_stat_replication WHERE usename = current_database()"
    );
    wait_until("the server to hear of it", || {
        capture.database.admin(&has_arrived) == "t"
    });
    let last_row = "SELECT count(*) FROM pg_logical_slot_peek_binary_changes((SELECT slot_name OWN), NULL, NULL,
        'proto_version', '1', 'publication_names', (SELECT slot_name::text OWN)) WHERE get_byte(data, 0) = ascii('I')";
    running.kill();
    capture
        .database
        .wait_for_sql(&format!("SELECT active {OWN_SLOTS}"), "f");
    assert_eq!(capture.sql(&last_row.replace("OWN", OWN_SLOTS)), "1");
}

#[test]
fn a_first_start_says_that_it_waits_for_open_transactions() {
    let node = Node::primary(TABLE);
    let capture = Capture::of(&node, "");
    let mut open = Transaction::begin(&node, "INSERT INTO t VALUES (2)");
    let running = capture.project.start("run p.toml");
    running.wait_for_log("open transactions");
    open.run("COMMIT");
    capture.expect(&[r#"r t {"id":1}"#, r#"r t {"id":2}"#]);
    capture.finish(running);
}

#[test]
fn it_logs_in_with_a_client_certificate() {
    let node = Node::primary(TABLE);
    node.admin(&format!("CREATE ROLE certified ROLE {}", node.name));
    let capture = Capture::of(&node, &node.ca());
    capture.run("check p.toml").exits(2).says("certificate");
    let mut openssl = Command::new("openssl");
    openssl.current_dir(&node.folder).args(
        format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={} -CA ca.pem \
             -CAkey ca.key -addext basicConstraints=CA:FALSE -keyout client.key -out client.pem",
            node.name
        )
        .split(' '),
    );
    assert!(openssl.output().unwrap().status.success());
    let [certificate, key] = ["client.pem", "client.key"].map(|name| fact(&node.folder, name));
    let identity = format!("client_cert = {certificate:?}, client_key = {key:?}");
    edit(
        &capture.project,
        &format!("password = '{PASSWORD}'"),
        &identity,
    );
    let running = capture.start();
    node.sql("INSERT INTO t VALUES (2)");
    capture.expect(&[r#"r t {"id":1}"#, r#"c t {"id":2}"#]);
    capture.finish(running);
}

#[test]
fn a_trial_shows_keys_and_leaves_nothing_behind() {
    let capture = Capture::new(
        "CREATE TABLE t (a text, b int, PRIMARY KEY (b, a)); INSERT INTO t VALUES ('x', 1)",
        "",
    );
    let (url, port) = (capture.database.url(), capture.database.port);
    let trial = format!(
        "try postgres-cdc --json --allow-net 127.0.0.1:{port} --set url={url} --set password={PASSWORD}"
    );
    let shown = capture
        .run(&format!("{trial} --limit 1"))
        .exits(0)
        .json_lines();
    assert_eq!(
        shown[0]["key"],
        r#"{"b":1,"a":"x","__db":"public","__table":"t"}"#
    );
    capture.sql("INSERT INTO t SELECT 'y', generate_series(1, 1500)");
    let findings = capture.run(&format!("{trial} --conformance")).json_lines();
    // The others are about positions, which a temporary slot does not keep.
    let passed = findings.iter().filter(|it| it["result"] == "passed");
    assert_eq!(passed.count(), 7, "{findings:?}");
    capture.database.wait_for_sql(OBJECTS, "0|0");
}
