//! The rows that are already there.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::sized;

/// `bag` has no key and is only inserted into. `heap` has none either, and is changed in every way.
pub fn kills(database: &Database) {
    database.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); CREATE SEQUENCE ids START 100000;
         INSERT INTO t SELECT n, 0, CASE WHEN n % 100 = 0 THEN {LARGE} END FROM generate_series(1, 6000) n;
         CREATE TABLE bag (id int); INSERT INTO bag SELECT generate_series(1, 2000);
         CREATE TABLE heap (id int, n int); ALTER TABLE heap REPLICA IDENTITY FULL;
         INSERT INTO heap SELECT generate_series(1, 1000), 0;
         CREATE PROCEDURE write() LANGUAGE plpgsql AS $$ DECLARE some_id int; BEGIN
             SET synchronous_commit = off;
             FOR round IN 1..20 LOOP
                 some_id := 50 * floor(random() * 120);
                 UPDATE t SET n = n + 1 WHERE id IN (some_id, some_id + 1);
                 UPDATE t SET id = -nextval('ids') WHERE id = some_id AND round % 7 = 0;
                 DELETE FROM t WHERE id = some_id + round + 1;
                 INSERT INTO bag VALUES (nextval('ids'));
                 UPDATE heap SET n = n + 1 WHERE id = some_id / 10;
                 DELETE FROM heap WHERE id = some_id / 10 + 1;
                 COMMIT;
                 PERFORM pg_sleep(0.01);
             END LOOP;
         END $$"
    ));
    let capture = Capture::of(database, "");
    edit(&capture.project, "[commit]", "[commit]\nbytes = '64KiB'");
    let (is_done, output) = (AtomicBool::new(false), capture.project.path(OUTPUT));
    let size = || std::fs::metadata(&output).map_or(0, |file| file.len());
    let mut random = fastrand::Rng::with_seed(1);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                database.sql("CALL write()");
            }
        });
        let kills = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 1..=sized(5, 50) {
                let (goal, running) = (
                    size() + random.u64(1..30_000),
                    capture.project.start("run p.toml"),
                );
                wait_until("the file to grow", || size() > goal);
                assert_eq!(running.kill().code, None, "it had ended by itself");
                if round % 10 == 0 {
                    capture.run("source p.toml snapshot *").exits(0);
                }
            }
        }));
        is_done.store(true, SeqCst);
        kills.unwrap();
    });
    let _running = capture.start();
    for table in ["t", "bag", "heap"] {
        assert!(capture.is_copy_equal(table), "{table}");
    }
}

#[test]
fn the_copy_ends_equal_under_writes_and_kills() {
    kills(&Database::for_cdc(""));
}

#[test]
fn chunks_follow_the_order_of_any_key() {
    let database = Database::for_cdc("");
    database.admin("CREATE SCHEMA extra; GRANT USAGE ON SCHEMA extra TO PUBLIC; CREATE EXTENSION citext SCHEMA extra");
    database.sql(
        "CREATE TYPE mood AS ENUM ('z', 'a'); CREATE DOMAIN feeling AS mood;
         CREATE TABLE t (id int, word extra.citext, m feeling, at timestamptz, PRIMARY KEY (m, word, at) INCLUDE (id));
         INSERT INTO t SELECT n, CASE WHEN n % 3 = 0 THEN upper(md5(n::text)) ELSE md5(n::text) END,
             (enum_range(NULL::mood))[1 + n % 2], now() FROM generate_series(1, 1500) n;
         CREATE TABLE u (id int, word char(40) COLLATE \"C\" NOT NULL UNIQUE);
         ALTER TABLE u REPLICA IDENTITY USING INDEX u_word_key; INSERT INTO u SELECT id, word FROM t",
    );
    let capture = Capture::of(&database, "");
    let running = capture.start();
    let ids = Vec::from_iter(
        capture
            .take(3000)
            .iter()
            .map(|it| between(it, r#""id":"#, ",").to_owned()),
    );
    assert_eq!(
        ids[..1500].join("\n"),
        database.sql("SELECT id FROM t ORDER BY m, word, at")
    );
    assert_eq!(
        ids[1500..].join("\n"),
        database.sql("SELECT id FROM u ORDER BY word")
    );
    capture.finish(running);
}

#[test]
fn a_table_is_read_alone_when_it_is_added_or_asked_for() {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1)",
        "tables = ['t*']",
    );
    let running = capture.start();
    capture.sql("CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t2 VALUES (1)");
    capture.expect(&[r#"r t {"id":1}"#, r#"r t2 {"id":1}"#]);
    capture.run("source p.toml snapshot t").exits(0);
    capture.expect(&["t t", r#"r t {"id":1}"#]);
    capture.finish(running);

    // This insert is made before the table is published, and committed after.
    let mut open = Transaction::begin(&capture.database, "INSERT INTO old VALUES (2)");
    edit(&capture.project, "'t*'", "'t*', 'old'");
    let running = capture.project.start("run p.toml");
    capture.sql("INSERT INTO t VALUES (2)");
    capture.expect(&[r#"c t {"id":2}"#]);
    assert_eq!(column(&capture.tasks(), "name"), ["snapshot of public.old"]);
    open.run("COMMIT");
    capture.expect(&[r#"r old {"id":1}"#, r#"r old {"id":2}"#]);
    capture.finish(running);
}

#[test]
fn changes_flow_while_a_snapshot_waits_for_a_lock() {
    let capture = Capture::new(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); ANALYZE t; CREATE TABLE u (id int PRIMARY KEY)",
        "start = 'latest'",
    );
    let running = capture.start();
    let mut lock = Transaction::begin(&capture.database, "LOCK t");
    capture.run("source p.toml snapshot public.t").exits(0);
    capture.sql("INSERT INTO u VALUES (1)");
    capture.expect(&[r#"c u {"id":1}"#]);
    let task = wait_for("a task", || capture.tasks().pop());
    assert_eq!((&task["done"], &task["total"]), (&0.into(), &1.into()));
    lock.run("COMMIT");
    capture.expect(&["t t", r#"r t {"id":1}"#]);
    wait_until("no lag", || capture.project.status("p.toml")["lag_ms"] == 0);
    capture.finish(running);
}
