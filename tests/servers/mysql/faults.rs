//! Logs that cannot be read, in part or at all.

use std::os::unix::fs::FileExt;

use penstock::Position;

use super::*;
use crate::changes::wait_for_position;

pub fn what_cannot_be_decoded_is_reported_in_its_place(sql: &Sql) {
    let (_server, sql) = sql.apart("faults");
    sql.turn_gtids_off();
    sql.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, text TEXT CHARSET cp1250, data LONGBLOB, doc JSON);
         CREATE TABLE other LIKE t; CREATE TABLE noise LIKE t;
         XA START 'early'; INSERT INTO t (id) VALUES (99); XA END 'early'; XA PREPARE 'early'",
    );
    let reader = Reader::open(&sql.spec(&["t"]).set("exclude", json!(["noise"])));
    let mut id = 0;
    let mut fails = |statements: &str, outlines: &[&str], advice: &str| {
        id += 1;
        sql.run(statements);
        sql.run(format!("INSERT INTO t (id) VALUES ({id})"));
        let failure = reader.expect(outlines).pop().unwrap();
        failure.says(advice);
        reader.expect(&[&format!("c{id}")]);
        failure
    };
    let malformed = &["malformed-record"];

    fails("XA COMMIT 'early'", &["history-lost"], "prepared before");
    let failure = fails(
        "SET binlog_format = STATEMENT; INSERT INTO noise (id) VALUES (1); UPDATE t SET n = 1",
        &["unsupported"],
        "`shop`.`t` was logged as a statement",
    );
    assert_eq!(failure.text(), "UPDATE t SET n = 1");
    let failure = fails(
        "SET binlog_row_image = MINIMAL; UPDATE t SET n = 2 WHERE id = 1",
        malformed,
        "binlog_row_image = FULL",
    );
    assert_eq!(failure.event()["after"], json!({"n": 2}));
    let failure = fails(
        "INSERT INTO t (id, text) VALUES (20, 'fine'), (21, x'81')",
        &["c20", "malformed-record"],
        "`text` is given in base64",
    );
    assert_eq!(failure.event()["after"]["text"], "gQ==");
    fails(
        "SET GLOBAL binlog_row_metadata = MINIMAL; INSERT INTO other (id) VALUES (1);
         INSERT INTO t (id) VALUES (22); SET GLOBAL binlog_row_metadata = FULL",
        malformed,
        "does not name its columns",
    );
    if !sql.is_mariadb {
        fails(
            "INSERT INTO t (id, doc) VALUES (23, JSON_ARRAY(1, REPEAT('x', 99)));
             SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET doc = JSON_SET(doc, '$[0]', 2) WHERE id = 23",
            &["c23", "malformed-record"],
            "binlog_row_value_options",
        );
    }
    let failure = fails(
        "INSERT INTO other (id, data) VALUES (2, REPEAT('x', 34000000));
         INSERT INTO t (id, data) VALUES (24, REPEAT('x', 34000000))",
        &["record-too-large"],
        "`max_event_bytes` is 32MiB",
    );
    let truncated = ("truncated".into(), "true".into());
    assert!(failure.error.unwrap().details.contains(&truncated));

    // This one takes two frames, and is within the limit.
    let size = crate::sized(17_100_000, 33_000_000);
    sql.run(format!(
        "INSERT INTO t (id, data) VALUES (25, REPEAT('x', {size}))"
    ));
    assert!(reader.next().event()["after"]["data"] == "eHh4".repeat(size / 3));
    drop(reader);

    damage_is_found(&sql);
    a_long_pause_keeps_the_connection(&sql);
}

fn damage_is_found(sql: &Sql) {
    sql.run("FLUSH BINARY LOGS");
    let (file, position) = sql.end();
    sql.run("BEGIN; INSERT INTO t (id) VALUES (30); INSERT INTO t (id, text) VALUES (31, 'bit rot'); INSERT INTO t (id) VALUES (32); COMMIT");
    let path = sql.folder.join("data").join(&file);
    let log = fs::read(&path).unwrap();
    let offset = log
        .windows(7)
        .rposition(|bytes| bytes == b"bit rot")
        .unwrap();
    let log = fs::File::options().write(true).open(path).unwrap();
    log.write_all_at(b"f", offset as u64).unwrap();

    let reader = Reader::open(&sql.spec(&["t"]).set("start", format!("{file}:{position}")));
    let items = reader.expect(&["c30", "malformed-record", "c32"]);
    items[1].says("checksum");
    reader.seek(Position::After(items[1].id.clone().unwrap()));
    reader.expect(&["c32"]);
}

/// The pause outlasts both the server's wait for a slow reader and the plugin's for a silent server.
fn a_long_pause_keeps_the_connection(sql: &Sql) {
    sql.run("SET GLOBAL net_write_timeout = 1");
    let reader = Reader::open(&sql.spec(&["t"]).set("timeout", "6s"));
    // The first rows fill the queue, and the next the socket.
    let insert = |table, id, size| {
        format!("INSERT INTO {table} (id, data) VALUES ({id}, REPEAT('x', {size}));")
    };
    let statements = [
        insert("t", 40, 4_000_000),
        insert("t", 41, 4_000_000),
        insert("other", 40, 60_000_000),
        insert("t", 42, 0),
    ];
    sql.run(statements.concat() + "DO SLEEP(7)");
    reader.expect(&["c40", "c41", "c42"]);
}

fn a_wrong_start_is_not_saved(sql: &Sql) {
    let (project, (file, position)) = (Project::new(), sql.end());
    let position: u32 = position.parse().unwrap();
    sql.run("INSERT INTO t (id) VALUES (-1)");
    let starting_at = |position| {
        let source = sql.pipeline(&format!("start = '{file}:{position}'"));
        source + &file_sink("") + &handler("rules", "rules = [{ response = 'fail' }]")
    };
    project.write("p.toml", starting_at(position + 1));
    project.run("run p.toml").exits(1);
    let _running = (project.write("p.toml", starting_at(position))).start("run p.toml");
    project.wait_for_read("p.toml", 1);
}

pub fn a_log_that_is_unfit_or_lost_says_what_to_do(sql: &Sql) {
    let (_server, sql) = sql.apart("history");
    let project = Project::new();
    project.write("p.toml", sql.pipeline("") + &file_sink(""));

    sql.run("SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = NOBLOB, GLOBAL binlog_row_metadata = MINIMAL");
    let refusal = project.run("run p.toml").exits(1).stderr;
    let (_, advice) = refusal.split_once("run `").unwrap();
    sql.run(advice.split_once('`').unwrap().0);
    project.run("check p.toml").exits(0);

    sql.run("CREATE TABLE t (id INT PRIMARY KEY, pad TEXT)");
    a_wrong_start_is_not_saved(&sql);
    let mut read = 0;
    let mut start_and_read_one = || {
        let running = project.start("run p.toml");
        wait_for_position(&project, |_| true);
        read += 1;
        sql.run(format!("INSERT INTO t (id) VALUES ({read})"));
        project.wait_for_read("p.toml", read);
        running
    };
    let is_lost = |running: Running, why: &str| {
        let finished = running.finish().exits(1).says("history-lost").says(why);
        finished.says("penstock seek FILE binlog=earliest");
        project.run("seek p.toml binlog=latest").exits(0);
    };
    let reset = sql.either("RESET BINARY LOGS AND GTIDS", "RESET MASTER");

    start_and_read_one().stop().exits(0);
    sql.run("FLUSH BINARY LOGS");
    wait_until("the old files to be purged", || {
        let listing = sql.run(format!(
            "PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS",
            sql.end().0
        ));
        listing.lines().count() == 1
    });
    is_lost(project.start("run p.toml"), "purged");

    let running = start_and_read_one();
    sql.run(reset);
    is_lost(running, "reset");

    // Now the new file has the old one's name, and is longer.
    start_and_read_one().stop().exits(0);
    sql.run(format!(
        "DO SLEEP(1); {reset}; INSERT INTO t VALUES (0, REPEAT('x', 9000))"
    ));
    is_lost(project.start("run p.toml"), "has another binlog.000001");
    start_and_read_one().stop().exits(0);
}
