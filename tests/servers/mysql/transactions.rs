//! Ids, and which changes give records.

use penstock::Position;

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
    let log = running
        .stop()
        .exits(0)
        .says("DROP TABLE `shop`.`pick_a`")
        .stderr;
    assert!(!log.contains("picky"), "{log}");
    let events = project.read("out/lines");
    let table = |line| serde_json::from_str::<Value>(line).unwrap()["source"]["table"].take();
    assert_eq!(
        events.lines().map(table).collect::<Vec<_>>(),
        ["pick_a", "crates"]
    );
}
