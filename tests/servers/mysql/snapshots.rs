//! The rows that are already there.

use std::collections::BTreeMap;
use std::thread;

use super::copy::Copy;
use super::*;
use crate::changes::wait_for_position;

/// A query for the numbers below `count`, as `i`.
fn numbers(count: usize) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} d"));
    let digits = format!("({})", digits.collect::<Vec<_>>().join(" UNION "));
    format!(
        "(SELECT a.d + 10 * (b.d + 10 * (c.d + 10 * (d.d + 10 * e.d))) i
          FROM {digits} a, {digits} b, {digits} c, {digits} d, {digits} e HAVING i < {count}) numbers"
    )
}

pub fn the_copy_ends_equal_across_kills_under_load(sql: &Sql) {
    let (kills, rows) = crate::sized((8, 6000), (50, 40_000));
    sql.run(format!(
        "CREATE TABLE load_keyed (id INT PRIMARY KEY, n INT, pad CHAR(99) DEFAULT 'pad');
         CREATE TABLE load_keyless (id INT, n INT, INDEX (id)); CREATE TABLE stop_load (id INT);
         INSERT INTO load_keyed (id, n) SELECT i, 0 FROM {}; INSERT INTO load_keyless SELECT i DIV 2, 0 FROM {};
         DELIMITER //
         CREATE PROCEDURE make_load(seed INT) BEGIN
             DECLARE CONTINUE HANDLER FOR 1062, 1213 BEGIN END;
             WHILE NOT EXISTS (SELECT * FROM stop_load) DO
                 SET seed = (seed * 75 + 74) % 65537, @id = seed % {rows}, @few = seed % 500;
                 START TRANSACTION;
                 UPDATE load_keyed SET n = n + 1 WHERE id IN (@id, @few);
                 DELETE FROM load_keyed WHERE id = @id + 1;
                 INSERT INTO load_keyed (id, n) VALUES (@id + 2, seed);
                 UPDATE load_keyed SET id = {rows} - @id WHERE id = @id + 3;
                 INSERT INTO load_keyless VALUES (@few, 0);
                 IF seed % 3 = 0 THEN
                     UPDATE load_keyless SET n = n + 1 WHERE id = @few LIMIT 1;
                     DELETE FROM load_keyless WHERE id = @few + 1 LIMIT 1;
                 END IF;
                 COMMIT;
                 DO SLEEP(0.02);
             END WHILE;
         END //",
        numbers(rows),
        numbers(rows / 2),
    ));
    let (copy, settings) = (Copy::new(sql), "tables = ['load_*']");
    let mut random = fastrand::Rng::with_seed(1);
    let size = || fs::metadata(copy.project.path("out/lines")).map_or(0, |file| file.len());
    thread::scope(|scope| {
        let _stop = OnDrop(|| drop(sql.run("INSERT INTO stop_load VALUES (1)")));
        for seed in [1, 2] {
            scope.spawn(move || sql.run(format!("CALL make_load({seed})")));
        }
        for round in 0..kills {
            let goal = size() + random.u64(1..20_000);
            let running = copy.start(settings);
            wait_until("the file to grow", || size() > goal);
            if round % 7 == 5 {
                let table = random.choice(["load_keyed", "load_keyless"]).unwrap();
                let command = format!("source p.toml snapshot {table}");
                copy.project.run(&command).exits(0);
            }
            assert_eq!(running.kill().code, None, "it had ended by itself");
        }
    });
    let running = copy.start(settings);
    copy.catch_up("load_keyed");
    running.stop().exits(0);
    copy.assert_equal("load_keyed", true);
    copy.assert_equal("load_keyless", false);

    // No kill made a snapshot of the table with a key start over.
    let outlines = copy.outlines("load_keyed");
    for snapshot in outlines.split('t') {
        let read = (snapshot.split(' ')).filter_map(|it| it.strip_prefix('r')?.parse::<u32>().ok());
        assert!(read.is_sorted_by(|one, next| one < next));
    }
    assert!(outlines.contains('r') && outlines.contains('u'));
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

pub fn every_kind_of_key_is_followed_from_chunk_to_chunk(sql: &Sql) {
    let text = "CONCAT(ELT(i % 4 + 1, 'a', 'B', 'é', '\\''), i)";
    let mut keys = vec![
        ("k VARCHAR(20)", text, "PRIMARY KEY (k)"),
        (
            "k VARCHAR(20) COLLATE latin1_german2_ci",
            text,
            "PRIMARY KEY (k DESC)",
        ),
        ("k CHAR(9) CHARSET utf16", text, "PRIMARY KEY (k)"),
        ("k TEXT", text, "PRIMARY KEY (k(5))"),
        (
            "k BINARY(16)",
            "UNHEX(LEFT(SHA2(i, 256), 32))",
            "PRIMARY KEY (k)",
        ),
        (
            "k BIGINT UNSIGNED",
            "18446744073709551615 - i",
            "PRIMARY KEY (k)",
        ),
        (
            "k DECIMAL(40,9) ZEROFILL",
            "1000000000000000000000000 + i / 1000",
            "PRIMARY KEY (k)",
        ),
        ("k FLOAT", "i % 7 / 10", "PRIMARY KEY (k, id)"),
        ("k DOUBLE", "(i - 150) / 3e20", "PRIMARY KEY (k)"),
        ("k BIT(64)", "~i", "PRIMARY KEY (k)"),
        (
            "k ENUM('z','m','a')",
            "i % 3 + 1",
            "PRIMARY KEY (k, id DESC)",
        ),
        ("k SET('z','m','a')", "i % 8", "PRIMARY KEY (k DESC, id)"),
        (
            "k TIME(2)",
            "SEC_TO_TIME((i - 150) * 999.25)",
            "PRIMARY KEY (k)",
        ),
        (
            "k DATE",
            "IF(i < 200, '0000-00-00', '2024-00-01')",
            "PRIMARY KEY (k, id)",
        ),
        (
            "k TIMESTAMP(3)",
            "FROM_UNIXTIME(1e9 + i / 8)",
            "PRIMARY KEY (k)",
        ),
        ("k YEAR", "IF(i < 200, 0, 1999)", "PRIMARY KEY (k, id)"),
        ("k INT NOT NULL", "-i", "KEY (id), UNIQUE (k)"),
        // These do not serve as primary keys.
        ("k VARCHAR(20) NOT NULL", text, "UNIQUE (k(9))"),
        ("k INT", "i", "UNIQUE (k)"),
    ];
    if sql.is_mariadb {
        keys.push(("k TEXT NOT NULL", text, "UNIQUE (k)"));
        keys.push(("k UUID", "CONCAT(LEFT(LEFT(SHA2(i, 256), 32), 12), '1234', '8', RIGHT(LEFT(SHA2(i, 256), 32), 15))", "PRIMARY KEY (k)"));
        keys.push((
            "k INET6",
            "UNHEX(LEFT(SHA2(i, 256), 32))",
            "PRIMARY KEY (k)",
        ));
    }
    let (mut statements, rows) = (String::from("SET sql_mode = '';"), numbers(300));
    statements +=
        &format!("CREATE TABLE counted (i INT); INSERT INTO counted SELECT i FROM {rows};");
    for (index, (column, value, key)) in keys.iter().enumerate() {
        statements += &format!(
            "CREATE TABLE `key_{index:02} ``` (id INT, {column}, {key});
             INSERT INTO `key_{index:02} ``` SELECT i, {value} FROM counted;"
        );
    }
    sql.run(statements);
    let reader = Reader::open(&sql.copying_spec(&["key_*"]));
    let mut first_keys = Vec::new();
    for key in &keys {
        let items = std::iter::repeat_with(|| reader.next());
        let items = items.filter(|item| item.outline() != "t").take(300);
        let by_id = items.map(|item| {
            (
                item.event()["after"]["id"].as_i64().unwrap(),
                item.record.key,
            )
        });
        let mut by_id: BTreeMap<_, _> = by_id.collect();
        assert!(by_id.keys().copied().eq(0..300), "{key:?}");
        first_keys.push(by_id.remove(&0).unwrap());
    }
    let delete = |index| format!("DELETE FROM `key_{index:02} ``` WHERE id = 0;");
    sql.run((0..keys.len()).map(delete).collect::<String>());
    for key in first_keys {
        let item = reader.next();
        assert_eq!(item.record.key, key, "{}", item.text());
    }
}

pub fn tables_are_read_when_they_are_added_or_asked_for(sql: &Sql) {
    sql.run(
        "CREATE TABLE some_a (id INT PRIMARY KEY, n INT); INSERT INTO some_a VALUES (1, 0);
         CREATE TABLE later_b (id INT, n INT) ENGINE = MyISAM; INSERT INTO later_b VALUES (2, 0), (2, 0);
         CREATE TABLE aside LIKE some_a; INSERT INTO aside VALUES (3, 0);
         CREATE VIEW some_view AS SELECT * FROM some_a",
    );
    let (copy, both) = (Copy::new(sql), "tables = ['some_*', 'later_*']");
    let running = copy.start("tables = ['some_*']");
    copy.catch_up("some_a");
    sql.run(
        "CREATE TABLE IF NOT EXISTS some_made LIKE some_a; INSERT INTO some_made VALUES (4, 0);
         RENAME TABLE aside TO some_moved; ALTER TABLE some_a MODIFY n BIGINT",
    );
    copy.catch_up("some_a");
    // The log has had no row of this table.
    sql.run("ALTER TABLE some_moved MODIFY n BIGINT");
    copy.project.run("source p.toml snapshot some_a").exits(0);
    copy.catch_up("some_made");
    running.stop().exits(0);

    sql.run(
        "CREATE TABLE some_meanwhile (id INT, n INT); INSERT INTO some_meanwhile VALUES (5, 0)",
    );
    let running = copy.start(both);
    copy.catch_up("some_made");
    sql.run("ALTER TABLE some_made ADD filled INT DEFAULT 7");
    running
        .finish()
        .exits(1)
        .says("penstock source FILE snapshot");
    (copy.project.run("source p.toml snapshot shop.some_made")).exits(0);
    let running = copy.start(both);
    copy.catch_up("some_a");
    running.stop().exits(0);
    for (table, outlines) in [
        ("some_a", "r1 t r1"),
        ("some_made", "c4 t r4"),
        ("some_moved", "t r3"),
        ("some_meanwhile", "c5"),
        ("later_b", "t r2 r2"),
        ("some_view", ""),
    ] {
        assert_eq!(copy.outlines(table), outlines, "{table}");
    }
    assert_eq!(
        copy.events("some_made").pop().unwrap()["after"]["filled"],
        7
    );
}

pub fn what_a_snapshot_cannot_read_is_reported(sql: &Sql) {
    sql.run(
        "CREATE TABLE flawed (id INT PRIMARY KEY, text TEXT CHARSET cp1250, data LONGBLOB);
         INSERT INTO flawed VALUES (1, x'81', ''), (2, '', REPEAT('x', 70000)), (3, '', '');
         CREATE USER partial@'127.0.0.1'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO partial@'127.0.0.1';
         GRANT SELECT (id) ON flawed TO partial@'127.0.0.1'",
    );
    let reader = Reader::open(
        &sql.copying_spec(&["flawed"])
            .set("max_event_bytes", "64KiB"),
    );
    reader.expect(&["malformed-record", "record-too-large", "r3"]);

    // The catalog hides from this user what it may not read.
    let project = Project::new();
    for (tables, scope) in [
        ("flawed", "`shop`.`flawed`"),
        ("flaw*", "`shop`.*"),
        ("*.flawed", "*.*"),
    ] {
        let source = sql.source_as("partial", &format!("tables = ['{tables}']"));
        project.write("p.toml", source + &file_sink(""));
        let grant = format!("GRANT SELECT ON {scope} TO `partial`@`127.0.0.1`");
        assert_ne!(project.run("check p.toml").says(&grant).code, Some(0));
        sql.run(grant);
        project.run("check p.toml").exits(0);
    }
}

/// With semisynchronous replication and no replica, a commit is logged and then waits.
pub fn a_snapshot_waits_for_a_commit_that_is_logged_and_not_yet_shown(sql: &Sql) {
    let (_server, sql) = sql.apart("semisync");
    let prefix = sql.either("rpl_semi_sync_source", "rpl_semi_sync_master");
    sql.run(format!(
        "{} SET GLOBAL {prefix}_timeout = 600000, GLOBAL {prefix}_wait_point = AFTER_SYNC;
         CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)",
        sql.either(
            "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so';",
            ""
        )
    ));
    for &has_gtids in sql.either(&[true, false][..], &[true]) {
        if !has_gtids {
            sql.turn_gtids_off();
        }
        let copy = Copy::new(&sql);
        let running = copy.start("start = 'latest'");
        wait_for_position(&copy.project, |_| true);
        thread::scope(|scope| {
            let _release = OnDrop(|| drop(sql.run(format!("SET GLOBAL {prefix}_enabled = OFF"))));
            scope.spawn(|| {
                sql.run(format!(
                    "SET GLOBAL {prefix}_enabled = ON; UPDATE t SET n = n + 1"
                ))
            });
            copy.project.wait_for_read("p.toml", 1);
            copy.project.run("source p.toml snapshot t").exits(0);
            let task = wait_for("the snapshot to be tried", || {
                copy.project.status("p.toml")["tasks"].get(0).cloned()
            });
            assert_eq!(
                (&task["name"], &task["done"]),
                (&json!("snapshot of shop.t"), &json!(0))
            );
        });
        copy.catch_up("t");
        running.stop().exits(0);
        assert_eq!(copy.outlines("t"), "u1 t r1");
        copy.assert_equal("t", true);
    }
    a_table_with_no_key_is_read_while_its_writers_never_pause(&sql);
}

fn a_table_with_no_key_is_read_while_its_writers_never_pause(sql: &Sql) {
    sql.run(format!(
        "SET GLOBAL {} = 20000; CREATE TABLE hot (id INT, n INT); CREATE TABLE halt (id INT);
         DELIMITER //
         CREATE PROCEDURE heat() WHILE NOT EXISTS (SELECT * FROM halt) DO INSERT INTO hot VALUES (1, 1); END WHILE //",
        sql.either(
            "binlog_group_commit_sync_delay",
            "binlog_commit_wait_count = 9, GLOBAL binlog_commit_wait_usec"
        )
    ));
    let copy = Copy::new(sql);
    let running = thread::scope(|scope| {
        let _stop = OnDrop(|| drop(sql.run("INSERT INTO halt VALUES (1)")));
        for _ in 0..5 {
            scope.spawn(|| sql.run("CALL heat()"));
        }
        wait_until("the writers", || {
            sql.run("SELECT COUNT(*) > 50 FROM hot") == "1"
        });
        let running = copy.start("tables = ['hot']");
        wait_until("the snapshot", || copy.text().contains(r#""op":"r""#));
        running
    });
    copy.catch_up("hot");
    wait_until("the lag to end", || {
        copy.project.status("p.toml")["lag_ms"] == 0
    });
    running.stop().exits(0);
    copy.assert_equal("hot", false);
}
