//! Ids, and which changes give records.

use penstock::{MessageId, Position};

use super::*;
use crate::changes::wait_for_position;

pub fn reading_can_go_on_from_every_record(sql: &Sql) {
    // Other readers of a log would be told of an XA transaction that they saw only the end of.
    let (_server, sql) = sql.apart("ids");
    let reader = Reader::open(&sql.spec(&["a", "b", "é"]).set("tombstones", true));
    let compress = sql.either(
        "SET binlog_transaction_compression = ON",
        "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
    );
    // A session that has prepared a transaction can do nothing else.
    sql.run(
        "CREATE TABLE a (id INT PRIMARY KEY, n INT, pad TEXT); CREATE TABLE b LIKE a; CREATE TABLE other LIKE a;
         BEGIN;
         INSERT INTO a (id) VALUES (1), (2); INSERT INTO other (id) VALUES (1); INSERT INTO b (id) VALUES (3);
         SAVEPOINT s; DELETE FROM a; ROLLBACK TO s;
         UPDATE a SET id = 4 WHERE id = 2;
         COMMIT;
         XA START 'kept'; INSERT INTO a (id) VALUES (5), (6); XA END 'kept'; XA PREPARE 'kept'",
    );
    sql.run(
        "FLUSH BINARY LOGS;
         XA START 'undone'; INSERT INTO a (id) VALUES (99); XA END 'undone'; XA PREPARE 'undone'",
    );
    sql.run(format!(
        "{compress};
         BEGIN;
         INSERT INTO b VALUES (7, 0, REPEAT('x', 9000)), (8, 0, REPEAT('y', 9000));
         UPDATE b SET n = 1 WHERE id = 7; DELETE FROM b WHERE id = 8;
         COMMIT;
         SET GLOBAL binlog_checksum = NONE;
         XA COMMIT 'kept';
         XA START 'quick'; INSERT INTO a VALUES (9, 0, REPEAT('z', 900)); XA END 'quick'; XA COMMIT 'quick' ONE PHASE;
         XA ROLLBACK 'undone';
         SET GLOBAL binlog_checksum = CRC32;
         TRUNCATE other; TRUNCATE /* all */ TABLE `shop`.b;
         CREATE TABLE é (PRIMARY KEY (id)) SELECT 10 AS id;"
    ));
    sql.run(b"SET NAMES latin1; TRUNCATE `\xe9`; INSERT INTO a (id) VALUES (11)");
    let listing = sql.run("SHOW BINARY LOGS");
    let listing = listing.lines().map(|line| {
        let file = line.split('\t').next().unwrap();
        sql.run(format!("SHOW BINLOG EVENTS IN '{file}'"))
    });
    let compressed = sql.either("Transaction_payload", "Write_rows_compressed");
    assert!(listing.collect::<String>().contains(compressed));

    let outlines = "c1 c2 c3 d2 -2 c4 c7 c8 u7 d8 -8 c5 c6 c9 t c10 t c11";
    let outlines: Vec<_> = outlines.split(' ').collect();
    let items = reader.expect(&outlines);
    let ids = |items: &[super::reader::Item]| {
        items.iter().map(|item| item.id.clone()).collect::<Vec<_>>()
    };
    for (index, id) in ids(&items).into_iter().flatten().enumerate() {
        for (position, from) in [
            (Position::After(id.clone()), index + 1),
            (Position::At(id), index),
        ] {
            reader.seek(position);
            assert_eq!(ids(&reader.expect(&outlines[from..])), ids(&items[from..]));
        }
    }
    reader.seek(Position::Earliest);
    reader.expect(&outlines[..1]);
    reader.seek(Position::Latest);
    sql.run("INSERT INTO a (id) VALUES (12)");
    reader.expect(&["c12"]);
}

pub fn only_what_was_committed_is_delivered(sql: &Sql) {
    let (_server, sql) = sql.apart("rollbacks");
    sql.turn_gtids_off();
    let reader = Reader::open(&sql.spec(&["t", "plain"]));
    // The server logs what it undoes once a transaction has written to a table such as MyISAM's.
    sql.run(
        "CREATE TABLE t (id INT PRIMARY KEY, pad LONGBLOB); CREATE TABLE plain (id INT PRIMARY KEY) ENGINE = MyISAM;
         BEGIN; INSERT INTO t (id) VALUES (1); SAVEPOINT a; INSERT INTO t (id) VALUES (91); INSERT INTO plain VALUES (2);
         SAVEPOINT b; DELETE FROM t; ROLLBACK TO b; ROLLBACK TO A; INSERT INTO t (id) VALUES (3);
         SAVEPOINT a; INSERT INTO t (id) VALUES (92); ROLLBACK TO a; COMMIT;
         BEGIN; SAVEPOINT a; INSERT INTO t (id) VALUES (93); INSERT INTO plain VALUES (4); ROLLBACK TO a;
         INSERT INTO t (id) VALUES (5); COMMIT;
         BEGIN; INSERT INTO t (id) VALUES (94); CREATE TEMPORARY TABLE scratch (id INT); ROLLBACK;
         XA START 'a'; INSERT INTO t (id) VALUES (95); INSERT INTO plain VALUES (6); XA END 'a'; XA ROLLBACK 'a';
         XA START 'b'; INSERT INTO t (id) VALUES (96); INSERT INTO plain VALUES (7); XA END 'b'; XA PREPARE 'b'; XA ROLLBACK 'b';
         XA START 'c'; INSERT INTO t (id) VALUES (9); SAVEPOINT a; INSERT INTO t (id) VALUES (97); INSERT INTO plain VALUES (8);
         ROLLBACK TO a; XA END 'c'; XA PREPARE 'c'; XA COMMIT 'c'",
    );
    reader.expect(&["c2", "c1", "c3", "c4", "c5", "c6", "c7", "c8", "c9"]);

    // These are too large to hold until their ends.
    let bulk =
        "INSERT INTO t VALUES (98, REPEAT('x', 9000000)), (99, REPEAT('x', 9000000)), (100, '')";
    sql.run(format!(
        "BEGIN; INSERT INTO t (id) VALUES (11); SAVEPOINT a; {bulk}; INSERT INTO plain VALUES (10);
         ROLLBACK TO a; INSERT INTO t (id) VALUES (12); COMMIT;
         BEGIN; {bulk}; CREATE TEMPORARY TABLE scratch (id INT); ROLLBACK;
         INSERT INTO t (id) VALUES (13)"
    ));
    let items = reader.expect(&["c10", "c11", "c12", "c13"]);
    let id = items[1].id.clone().unwrap();
    // Ids that were saved without a fingerprint have only these bytes.
    let unmarked = MessageId::from_bytes(&id.as_bytes()[..34]);
    for id in [id, unmarked] {
        reader.seek(Position::After(id));
        assert_eq!(reader.expect(&["c12", "c13"])[0].id, items[2].id);
    }
}

pub fn only_the_chosen_tables_are_read_and_others_move_the_position(sql: &Sql) {
    let project = Project::new();
    let source = sql.pipeline("tables = ['pick_*', 'depot.*'], exclude = ['*.*_old']");
    project.write("p.toml", source + &file_sink(""));
    let running = project.start("run p.toml");
    wait_for_position(&project, |_| true);
    let mut statements = String::from("CREATE DATABASE depot;");
    for table in [
        "pick_a",
        "pick_old",
        "depot.crates",
        "depot.crates_old",
        "picky",
    ] {
        statements += &format!("CREATE TABLE {table} (id INT); INSERT INTO {table} VALUES (1);");
    }
    sql.run(statements + "DROP TABLE picky, pick_a; FLUSH BINARY LOGS");

    // The saved position reaches a file that has no record, so the older ones can be purged.
    let number = |text: &str| text[..6].parse::<u32>().unwrap();
    let newest = number(&sql.end().0["binlog.".len()..]);
    wait_for_position(&project, |line| {
        number(&line["position"].as_str().unwrap()["file ".len()..]) >= newest
    });
    running.stop().exits(0);
    let events = project.read("out/lines");
    let table = |line| serde_json::from_str::<Value>(line).unwrap()["source"]["table"].take();
    assert_eq!(
        events.lines().map(table).collect::<Vec<_>>(),
        ["pick_a", "crates", "pick_a"]
    );
}
