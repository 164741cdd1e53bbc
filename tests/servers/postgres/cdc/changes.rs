//! Each kind of change, and what changes rows with no word in the log.

use super::*;
use crate::sized;

#[test]
fn rows_and_changes_come_in_order_with_their_keys() {
    let capture = Capture::new(
        r#"CREATE TABLE t (n int, id int, PRIMARY KEY (id)); INSERT INTO t VALUES (0, 1);
           CREATE TABLE "O'dd ""one""" (a text, b int, PRIMARY KEY (b, a)); CREATE TABLE secret (id int);
           CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (0, 9)"#,
        "exclude = ['secret', 'heir']",
    );
    let running = capture.start();
    capture.sql(
        r#"UPDATE t SET n = 1; UPDATE t SET id = 2 WHERE id = 1; INSERT INTO secret VALUES (1);
           INSERT INTO "O'dd ""one""" VALUES ('a', 1); DELETE FROM t; TRUNCATE t, secret"#,
    );
    capture.sql("BEGIN; INSERT INTO t VALUES (0, 3); ROLLBACK");
    capture.sql("ALTER TABLE t ADD note text; INSERT INTO t VALUES (0, 4, 'x')");
    capture.expect(&[
        r#"r t {"n":0,"id":1}"#,
        r#"u t {"n":1,"id":1}"#,
        r#"d t {"id":1}"#,
        r#"c t {"n":1,"id":2}"#,
        r#"c O'dd "one" {"a":"a","b":1}"#,
        r#"d t {"id":2}"#,
        "t t",
        r#"c t {"n":0,"id":4,"note":"x"}"#,
    ]);
    capture.finish(running);
    let event: Value = serde_json::from_str(&capture.lines()[1]).unwrap();
    let source = &event["source"];
    assert_eq!(
        (&source["connector"], &source["schema"]),
        (&"postgresql".into(), &"public".into())
    );
    assert_eq!(source["db"], *capture.database.name);
    assert!(source["lsn"].is_u64() && source["txId"].is_u64());
}

pub fn large_values(database: &Database) {
    database.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 0, {LARGE});
         CREATE TABLE whole (LIKE t INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
         INSERT INTO whole TABLE t"
    ));
    let (capture, body) = (
        Capture::of(database, ""),
        database.sql(&format!("SELECT {LARGE}")),
    );
    let row = |id, n| format!(r#"{{"id":{id},"n":{n},"body":"{body}"}}"#);
    let running = capture.start();
    capture.sql("UPDATE t SET n = 1; UPDATE whole SET n = 1; UPDATE t SET id = 2");
    capture.expect(&[
        &format!("r t {}", row(1, 0)),
        &format!("r whole {}", row(1, 0)),
        r#"u t {"id":1,"n":1} ["body"]"#,
        &format!("u whole {} {}", row(1, 0), row(1, 1)),
        r#"d t {"id":1}"#,
        &format!("c t {}", row(2, 1)),
    ]);
    capture.sql("UPDATE t SET id = 3; UPDATE t SET id = 4");
    capture.expect(&[
        r#"d t {"id":2}"#,
        r#"c t {"id":3,"n":1} ["body"]"#,
        r#"d t {"id":3}"#,
        &format!("c t {}", row(4, 1)),
    ]);
    capture.finish(running);
}

#[test]
fn a_large_value_that_an_update_left_alone_is_never_null() {
    large_values(&Database::for_cdc(""));
}

pub fn partitions(database: &Database) {
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
         CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE b PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
         CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO t VALUES (1, 0)",
    );
    let capture = Capture::of(database, "tables = ['t']");
    let running = capture.start();
    capture.sql("UPDATE t SET id = 11; CREATE TABLE c PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 0)");
    capture.sql("UPDATE c SET n = 1; TRUNCATE t; INSERT INTO t VALUES (2, 0), (12, 0)");
    capture.expect(&[
        r#"r t {"id":1,"n":0}"#,
        r#"d t {"id":1}"#,
        r#"c t {"id":11,"n":0}"#,
        r#"c t {"id":21,"n":0}"#,
        r#"u t {"id":21,"n":1}"#,
        "t t",
        r#"c t {"id":2,"n":0}"#,
        r#"c t {"id":12,"n":0}"#,
    ]);
    capture.sql("TRUNCATE a");
    capture.expect(&["t t", r#"r t {"id":12,"n":0}"#]);
    capture.sql(
        "CREATE TABLE d (n int, id int NOT NULL); INSERT INTO d VALUES (5, 31);
         ALTER TABLE t ATTACH PARTITION d FOR VALUES FROM (30) TO (40)",
    );
    capture.expect(&[r#"r t {"id":12,"n":0}"#, r#"r t {"id":31,"n":5}"#]);
    capture.finish(running);

    capture.sql("INSERT INTO t VALUES (13, 0)");
    capture.sql("DROP TABLE b");
    let running = capture.start();
    capture.expect(&[r#"c t {"id":13,"n":0}"#, "t t", r#"r t {"id":31,"n":5}"#]);
    capture.finish(running);
}

#[test]
fn a_partitioned_table_is_one_table_whatever_happens_to_its_partitions() {
    partitions(&Database::for_cdc(""));
}

#[test]
fn rows_that_an_alter_table_rewrites_are_read_again() {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)",
        "",
    );
    let running = capture.start();
    capture.expect(&[r#"r t {"id":1,"n":1}"#]);
    capture.sql("VACUUM FULL t");
    capture.sql("ALTER TABLE t ADD m int DEFAULT 7");
    capture.expect(&[r#"r t {"id":1,"n":1,"m":7}"#]);
    capture.sql("ALTER TABLE t ALTER n TYPE bigint USING n * 100");
    capture.expect(&[r#"r t {"id":1,"n":100,"m":7}"#]);
    capture.finish(running);

    // The old table's last row must not outlive it.
    capture.sql("INSERT INTO t VALUES (2)");
    capture.sql("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (3)");
    let running = capture.start();
    capture.expect(&[r#"c t {"id":2,"n":null,"m":7}"#, "t t", r#"r t {"id":3}"#]);
    capture.finish(running);
}

#[test]
fn a_table_with_no_replica_identity_stays_writable_and_its_updates_stop_the_pipeline() {
    let capture = Capture::new("CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)", "");
    let running = capture.start();
    capture.sql("INSERT INTO bag VALUES (1)");
    capture.expect(&[r#"r bag {"n":1}"#, r#"c bag {"n":1}"#]);
    capture.catch_up();
    capture.sql("UPDATE bag SET n = 2");
    running.finish().exits(1).says("no-replica-identity");
    capture
        .run("run p.toml")
        .exits(1)
        .says("no-replica-identity");

    capture.run("source p.toml snapshot bag").exits(0);
    let running = capture.start();
    capture.expect(&["t bag", r#"r bag {"n":2}"#, r#"r bag {"n":2}"#]);
    capture.sql("DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag)");
    capture.sql(statements(&running.finish().exits(1))[0]);
    let running = capture.start();
    capture.sql("UPDATE bag SET n = 3");
    capture.expect(&["t bag", r#"r bag {"n":2}"#, r#"u bag {"n":2} {"n":3}"#]);
    capture.finish(running);
}

#[test]
fn no_table_is_published_in_a_way_that_refuses_its_updates() {
    let capture = Capture::new(
        "CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE muted (id int PRIMARY KEY); ALTER TABLE muted REPLICA IDENTITY NOTHING;
         CREATE TABLE loses (id int PRIMARY KEY); CREATE UNLOGGED TABLE scratch (id int);
         CREATE TABLE parted (id int) PARTITION BY LIST (id); ALTER TABLE parted REPLICA IDENTITY FULL;
         CREATE TABLE one PARTITION OF parted FOR VALUES IN (1); ALTER TABLE one REPLICA IDENTITY FULL",
        "",
    );
    let running = capture.start();
    running.wait_for_log(r#""scratch" is not read, since it is unlogged"#);
    capture.sql("ALTER TABLE loses DROP CONSTRAINT loses_pkey");
    let edited = "SELECT string_agg(tablename, ' ') FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubupdate";
    capture.database.wait_for_sql(edited, "one");
    running.stop().exits(0);
    capture
        .sql("CREATE TABLE two PARTITION OF parted FOR VALUES IN (2); CREATE TABLE later (id int)");
    for table in ["deferred", "muted", "loses", "scratch", "parted", "later"] {
        capture.sql(&format!(
            "INSERT INTO {table} VALUES (1), (2); UPDATE {table} SET id = id; DELETE FROM {table}"
        ));
    }
}

#[test]
fn a_transaction_larger_than_memory_resumes_in_its_middle() {
    let capture = Capture::new("CREATE TABLE t (id int PRIMARY KEY, body text)", "");
    edit(
        &capture.project,
        "[sink]",
        "limits = { memory = '16MiB' }\n[sink]",
    );
    edit(&capture.project, "[commit]", "[commit]\nbytes = '1MiB'");
    capture.start().stop().exits(0);
    let rows = sized(20_000, 200_000);
    // The rows of a COPY share their places in the log.
    capture.database.admin(&format!(
        "COPY t FROM PROGRAM 'seq -f ''%.0f,{}'' {rows}' (FORMAT csv)",
        "x".repeat(1000)
    ));
    let running = capture.project.start("run p.toml");
    wait_until("a commit", || {
        capture.project.status("p.toml")["read"].as_u64() > Some(0)
    });
    running.kill();
    let running = capture.start();
    let ids = capture.take(rows).into_iter();
    assert!(
        ids.map(|it| between(&it, r#""id":"#, ",").parse::<usize>().unwrap())
            .eq(1..=rows)
    );
    capture.finish(running);
}

#[test]
fn a_row_over_the_limit_fails_alone_and_keeps_its_key() {
    let capture = Capture::new(
        "CREATE TABLE t (body text, id int PRIMARY KEY); INSERT INTO t VALUES (repeat('x', 30000000), 1), ('', 2);
         CREATE TABLE u (id int PRIMARY KEY, body text)",
        "max_record_bytes = '4KiB', table_in_key = false",
    );
    edit(
        &capture.project,
        "[sink]",
        "limits = { memory = '16MiB' }\n[sink]",
    );
    capture.project.append("p.toml", handler("skip", ""));
    let running = capture.start();
    capture.sql("INSERT INTO u VALUES (3, repeat('x', 30000000)), (4, repeat('x', 5000)), (5, '')");
    capture.expect(&[r#"r t {"body":"","id":2}"#, r#"c u {"id":5,"body":""}"#]);
    capture.finish(running);
    let letters = capture.project.dead_letters("p.toml");
    assert_eq!(column(&letters, "code"), ["record-too-large"; 3]);
    assert_eq!(
        column(&letters, "key"),
        [r#"{"id":1}"#, r#"{"id":3}"#, r#"{"id":4}"#]
    );
}
