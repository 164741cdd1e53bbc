//! Bytes that change, and files that vanish.

use std::fs;

use super::DATABASE;
use crate::support::*;

/// A pipeline from a file into a topic that has failed at its third line, so that it has saved a
/// position, a token, a letter, a report, and a topic with a subscription.
fn with_everything() -> Project {
    let project = Project::new();
    let pipeline = file_source("")
        + &topic_sink("topic = 'kept', max_record_bytes = 12")
        + &handler(
            "rules",
            "rules = [{ code = 'record-too-large', response = 'continue' }]",
        );
    project
        .write("in/a", b"first-record\na-letter-for-being-long\n\xff\n")
        .write("p.toml", pipeline);
    project.run("run p.toml").exits(1).says("line 3");
    project.run("consume kept --subscription audit").exits(0);
    project
}

/// Changes one byte wherever `wanted` stands in the database, as a bad disk would.
fn flip(project: &Project, wanted: &[u8]) {
    // A run may end with its last commits still in the log.
    let database = rusqlite::Connection::open(project.path(DATABASE)).unwrap();
    database
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    drop(database);
    let mut file = fs::read(project.path(DATABASE)).unwrap();
    let places: Vec<_> = (0..file.len())
        .filter(|&at| file[at..].starts_with(wanted))
        .collect();
    assert!(!places.is_empty(), "{:?}", String::from_utf8_lossy(wanted));
    for at in places {
        file[at + wanted.len() - 1] ^= 1;
    }
    project.write(DATABASE, file);
}

/// Edits rows and leaves their checksums as they are.
fn tamper(project: &Project, sql: &str) {
    let database = rusqlite::Connection::open(project.path(DATABASE)).unwrap();
    database.execute_batch(sql).unwrap();
    assert!(database.total_changes() > 0, "{sql}");
}

#[test]
fn one_changed_byte_is_found_and_named() {
    let project = with_everything();
    let whole = fs::read(project.path(DATABASE)).unwrap();
    let position: String = (project.database())
        .query_row("SELECT position FROM positions", [], |row| row.get(0))
        .unwrap();
    for (wanted, command, words) in [
        (
            &position[..],
            "run p.toml",
            r#"the position of the pipeline "p" in "in/a""#,
        ),
        (
            "topic/1/",
            "run p.toml",
            r#"(token and counts) of the pipeline "p""#,
        ),
        (
            "a-letter-for",
            "dead list p.toml",
            r#"dead letter 1 of the pipeline "p""#,
        ),
        (
            "a-letter-for",
            "dead replay p.toml",
            r#"dead letter 1 of the pipeline "p""#,
        ),
        (
            "first-record",
            "consume kept",
            r#"records 1 to 1 of the topic "kept""#,
        ),
        ("audit", "consume kept", r#"the subscription "audiu""#),
        (
            "malformed-record",
            "status p.toml",
            "the report of the last run",
        ),
    ] {
        flip(project.write(DATABASE, &whole), wanted.as_bytes());
        let refused = project.run(command).exits(1).says("is damaged").says(words);
        assert!(!refused.stdout.contains("record"), "{}", refused.stdout);
        project.run("backup copy").exits(1).says("is damaged");
        assert!(!project.path("copy/state.db").exists());
    }
}

#[test]
fn every_column_is_covered_and_a_missing_row_is_missed() {
    let project = with_everything();
    (project.database())
        .execute_batch(
            "INSERT INTO plugin_state VALUES (1, 'source', 'key', x'00', 0);
             INSERT INTO stores VALUES (1, 1, 'sink topic', 1, 50, NULL, 0);
             INSERT INTO entries VALUES (1, x'61', x'00', NULL, 0);
             INSERT INTO sources VALUES (1, 'hash', x'00', 0);",
        )
        .unwrap();
    project.run("backup whole").exits(0);
    let whole = fs::read(project.path(DATABASE)).unwrap();
    let columns: Vec<(String, String, String)> = {
        let database = project.database();
        let sql = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%'";
        let mut select = database.prepare(sql).unwrap();
        let rows = select.query_map([], |row| row.try_into()).unwrap();
        rows.map(Result::unwrap).collect()
    };
    assert!(columns.len() > 70);
    for (table, column, kind) in columns {
        let other = match &kind[..] {
            "INTEGER" => format!("ifnull({column}, 0) + 100"),
            kind => format!("CAST(ifnull({column}, '') || '0' AS {kind})"),
        };
        let sql = format!("PRAGMA foreign_keys = OFF; UPDATE {table} SET {column} = {other}");
        tamper(project.write(DATABASE, &whole), &sql);
        let refused = project.run("backup copy");
        assert!(refused.stderr.contains("fails its checksum"), "{sql}");
    }
    for (table, command, words) in [
        ("positions", "run p.toml", "is missing from the pipeline"),
        ("plugin_state", "run p.toml", "is missing from the pipeline"),
        ("entries", "run p.toml", "is missing from the state store"),
        (
            "letters",
            "dead list p.toml",
            "0 dead letters, but stored 1",
        ),
        (
            "batches",
            "consume kept",
            "records 1 to 1 of the topic \"kept\" are missing",
        ),
    ] {
        tamper(
            project.write(DATABASE, &whole),
            &format!("DELETE FROM {table}"),
        );
        project.run(command).exits(1).says(words);
    }
}

#[test]
fn a_damaged_letter_or_batch_can_be_given_up_and_the_rest_is_kept() {
    let project = Project::new();
    for lines in [
        "good\n",
        "rotten-record\n",
        "long-and-rotten\nlong-and-whole\nlast\n",
    ] {
        project.run_with_input("produce t", lines).exits(0);
    }
    flip(&project, b"rotten-record");
    let source = topic_source("topic = 't', follow = false");
    let pipeline = source + &file_sink("max_record_bytes = 4");
    project.write("p.toml", &pipeline);
    let failed = project.run("run p.toml").exits(1).says("records 2 to 2");
    assert_eq!(project.read("out/lines"), "good\n");
    let position = &failed.stderr[failed.stderr.find("after:").unwrap()..];
    let position = position.split(' ').next().unwrap();
    project.run(&format!("seek p.toml t={position}")).exits(0);
    project.write("p.toml", pipeline + &handler("skip", ""));
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "good\nlast\n");

    flip(&project, b"long-and-rotten");
    for command in ["dead list p.toml", "dead purge p.toml --stage write"] {
        project.run(command).exits(1).says("dead purge --letter 1");
    }
    project.run("dead purge p.toml --letter 1").exits(0);
    assert_eq!(
        column(&project.dead_letters("p.toml"), "value"),
        ["long-and-whole"]
    );
}

#[test]
fn a_pipeline_stops_at_the_next_commit_once_its_state_is_gone() {
    type Act = fn(&Project);
    let acts: [(Act, &str); 4] = [
        (
            |project| fs::remove_dir_all(project.path(".penstock")).unwrap(),
            "state.db was deleted, moved or replaced",
        ),
        (
            |project| {
                project.write(DATABASE, fs::read(project.path(DATABASE)).unwrap());
            },
            "state.db was deleted, moved or replaced",
        ),
        (
            |project| fs::remove_file(project.path(".penstock/state.db-wal")).unwrap(),
            "state.db-wal was deleted",
        ),
        (
            |project| {
                for file in fs::read_dir(project.path(".penstock")).unwrap() {
                    let path = file.unwrap().path();
                    if path.extension().is_some_and(|it| it == "lock") {
                        fs::remove_file(path).unwrap();
                    }
                }
            },
            ".lock was deleted",
        ),
    ];
    for (act, words) in acts {
        let project = Project::new();
        let sink = "[sink]\nplugin = 'sink'\nconfig.path = 'out/lines'\nallow.write = ['out']\n";
        project
            .install("rogue-sink", "sink")
            .write("in/a", "1\n")
            .write("p.toml", file_source("follow = true") + sink);
        let running = project.start("run p.toml");
        project.wait_for_read("p.toml", 1);
        act(&project);
        project.append("in/a", "2\n");
        (running.finish().exits(1).says("state-unavailable")).says(words);
        assert_eq!(project.read("out/lines"), "1\n");
    }
}

#[test]
fn a_log_that_is_deleted_after_a_crash_is_missed() {
    let project = Project::new();
    project
        .write("in/a", "1\n")
        .write("p.toml", live::following());
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);
    running.kill();
    fs::remove_file(project.path(".penstock/state.db-wal")).unwrap();
    for _ in 0..2 {
        (project.run("run p.toml").exits(1)).says("its write-ahead log was deleted");
    }
    assert_eq!(project.read("out/lines"), "1\n");
}

#[test]
fn damage_in_the_log_of_a_crashed_process_is_told_from_a_torn_last_commit() {
    const LOG: &str = ".penstock/state.db-wal";
    let project = Project::new();
    project.run_with_input("produce t", "first\n").exits(0);
    // While this runs, commits stay in the log.
    let follower = project.start("consume t --follow");
    wait_until("the follower", || follower.output() == "first\n");
    for line in ["second\n", "third\n"] {
        project.run_with_input("produce t", line).exits(0);
    }
    follower.kill();
    let [database, log] = [DATABASE, LOG].map(|name| fs::read(project.path(name)).unwrap());
    let place = |word: &[u8]| log.windows(word.len()).position(|it| it == word).unwrap();
    let damaged_at = |at: usize| {
        let mut log = log.clone();
        log[at] ^= 1;
        project.write(DATABASE, &database).write(LOG, log)
    };

    let torn = damaged_at(place(b"third")).run("consume t");
    assert_eq!(torn.exits(0).stdout, "first\nsecond\n");
    for at in [10, place(b"second")] {
        let refused = damaged_at(at)
            .run("consume t")
            .exits(1)
            .says("log has commits behind");
        let (_, size) = refused.stderr.split_once("truncate -s ").unwrap();
        let size: usize = size.split('`').next().unwrap().parse().unwrap();
        let rest = project.write(LOG, &log[..size]).run("consume t");
        assert_eq!(rest.exits(0).stdout, "first\n");
    }
}
