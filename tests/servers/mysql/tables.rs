//! What the records say of their tables, and of what befalls a table as a whole.

use super::*;
use crate::changes::wait_for_position;

pub fn keys_of_different_tables_do_not_collide(sql: &Sql) {
    let both = sql.spec(&["twin_*"]).set("tombstones", true);
    let specs = [
        both.clone(),
        both.set("table_in_key", false),
        sql.spec(&["twin_a"]),
    ];
    let [both, bare, one] = specs.each_ref().map(Reader::open);
    sql.run(
        "CREATE TABLE twin_a (id INT PRIMARY KEY); CREATE TABLE twin_b LIKE twin_a;
         INSERT INTO twin_a VALUES (1); INSERT INTO twin_b VALUES (1); DELETE FROM twin_b",
    );
    let tables = ["twin_a", "twin_b", "twin_b", "twin_b"];
    for (item, table) in both.expect(&["c1", "c1", "d1", "-1"]).iter().zip(tables) {
        let key = format!(r#"{{"id":1,"__db":"shop","__table":"{table}"}}"#);
        assert_eq!(item.record.key.as_deref(), Some(key.as_bytes()));
        let headers = [("__db", "shop"), ("__table", table)];
        let headers = headers.map(|(name, value)| (name.into(), Some(value.into())));
        assert_eq!(item.record.headers[..2], headers);
    }
    for reader in [bare, one] {
        assert_eq!(
            reader.next().record.key.as_deref(),
            Some(&br#"{"id":1}"#[..])
        );
    }

    // A further table must not change the keys of the first unasked.
    let project = Project::new();
    let reading = |settings| project.write("p.toml", sql.pipeline(settings) + &file_sink(""));
    let running = reading("tables = ['twin_a']").start("run p.toml");
    wait_for_position(&project, |_| true);
    running.stop().exits(0);
    reading("tables = ['twin_*']")
        .run("run p.toml")
        .exits(2)
        .says("`table_in_key`");
    let _running = reading("tables = ['twin_*'], table_in_key = true").start("run p.toml");
    sql.run("INSERT INTO twin_b VALUES (2)");
    project.wait_for_read("p.toml", 1);
}

pub fn rows_that_come_or_go_with_a_statement_give_an_event_or_an_error(sql: &Sql) {
    let reader = Reader::open(&sql.spec(&["ddl_*", "gone.t", "vanished.*"]));
    let mut id = 0;
    let mut gives = |statements: &str, expected: &[&str]| {
        id += 1;
        sql.run(format!("{statements}; INSERT INTO ddl_log VALUES ({id})"));
        for expected in expected {
            let item = reader.next();
            match expected.strip_prefix("t ") {
                Some(table) => {
                    assert_eq!(item.outline(), "t", "{statements}");
                    assert_eq!(item.event()["source"]["table"], table);
                }
                None => item.says(expected),
            }
        }
        reader.expect(&[&format!("c{id}")]);
    };
    gives(
        "CREATE TABLE ddl_log (id INT PRIMARY KEY); CREATE TABLE ddl_a LIKE ddl_log;
         CREATE TABLE ddl_b LIKE ddl_log; CREATE TABLE unread LIKE ddl_log; ALTER TABLE ddl_a ADD n INT",
        &[],
    );
    gives(
        "DROP TABLE ddl_a, unread, ddl_b; CREATE TABLE ddl_a LIKE ddl_log",
        &["t ddl_a", "t ddl_b"],
    );
    gives("RENAME TABLE ddl_a TO ddl_b", &["t ddl_a", "`ddl_b`"]);
    gives("ALTER TABLE ddl_b RENAME TO unread", &["t ddl_b"]);
    // After a swap the table is not empty, so a `t` would be wrong.
    gives(
        "CREATE TABLE ddl_a LIKE ddl_log; RENAME TABLE ddl_a TO spare, unread TO ddl_a",
        &["`ddl_a`"],
    );
    gives(
        "CREATE TABLE ddl_p (id INT PRIMARY KEY) PARTITION BY LIST (id)
             (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2));
         ALTER TABLE ddl_p TRUNCATE PARTITION a; ALTER TABLE ddl_p DROP PARTITION a;
         ALTER TABLE ddl_p EXCHANGE PARTITION b WITH TABLE ddl_a; ALTER TABLE ddl_p TRUNCATE PARTITION ALL",
        &["`ddl_p`", "`ddl_p`", "`ddl_p` and `shop`.`ddl_a`", "t ddl_p"],
    );
    let made_and_dropped = ["gone", "unseen", "vanished"]
        .map(|name| format!("CREATE DATABASE {name}; DROP DATABASE {name}"));
    gives(
        &made_and_dropped.join(";"),
        &["t t", "the tables of `vanished`"],
    );
    if sql.is_mariadb {
        gives("CREATE OR REPLACE TABLE ddl_a (id INT)", &["t ddl_a"]);
    }
}

pub fn a_versioned_table_gives_the_changes_to_its_current_rows(sql: &Sql) {
    let spec = sql.spec(&["past_*"]);
    let ends = json!({"past_own": "until", "past_copy": ""});
    let [guessing, told] = [spec.clone(), spec.set("row_end", ends)]
        .each_ref()
        .map(Reader::open);
    let changes = |table| {
        format!(
            "INSERT INTO {table} (id, n) VALUES (1, 1); UPDATE {table} SET n = 2;
             REPLACE INTO {table} (id, n) VALUES (1, 3); UPDATE {table} SET id = 2; DELETE FROM {table};
             INSERT INTO {table} (id, n) VALUES (2, 4); DELETE HISTORY FROM {table};"
        )
    };
    let outlines = ["c1", "u1", "d1", "c1", "d1", "c2", "d2", "c2"];
    sql.run(format!(
        "CREATE TABLE past_usual (id INT PRIMARY KEY, n INT) WITH SYSTEM VERSIONING; {}
         CREATE TABLE past_log (id INT, a TIMESTAMP(6), b TIMESTAMP(6), PRIMARY KEY (id, b));
         INSERT INTO past_log VALUES (5, NOW(6), NOW(6));
         CREATE TABLE past_copy (id INT, row_start TIMESTAMP(6), row_end TIMESTAMP(6));
         INSERT INTO past_copy VALUES (6, '2020-01-01', '2021-01-01');
         CREATE TABLE past_own (id INT PRIMARY KEY, since TIMESTAMP(6) AS ROW START,
             until TIMESTAMP(6) AS ROW END, n INT, PERIOD FOR SYSTEM_TIME (since, until)) WITH SYSTEM VERSIONING; {}
         INSERT INTO past_usual VALUES (7, 0)",
        changes("past_usual"),
        changes("past_own"),
    ));
    for reader in [&guessing, &told] {
        let update = reader.expect(&outlines)[1].event();
        assert_eq!([&update["before"]["n"], &update["after"]["n"]], [1, 2]);
        assert_eq!(reader.next().event()["after"]["id"], 5);
    }
    told.expect(&["c"]);
    told.expect(&outlines);
    told.expect(&["c7"]);
    let doubts = guessing.expect(&["unsupported"; 2]);
    doubts[0].says(r#"row_end = { "shop.past_copy" = "" }"#);
    doubts[1].says(r#"row_end = { "shop.past_own" = "until" }"#);

    // A snapshot has the current rows, just as the log does.
    let spec = sql.copying_spec(&["past_own", "past_usual"]);
    let copying = Reader::open(&spec.set("row_end", json!({"past_own": "until"})));
    let rows = copying.expect(&["r2", "r2", "r7"]);
    sql.run("DELETE FROM past_own; DELETE FROM past_usual");
    for (row, delete) in rows.iter().zip(copying.expect(&["d2", "d2", "d7"])) {
        assert_eq!(row.event()["after"], delete.event()["before"]);
        assert_eq!(row.record.headers, delete.record.headers);
    }
}

pub fn a_change_that_may_have_cascaded_is_reported(sql: &Sql) {
    sql.run("CREATE DATABASE family; GRANT REFERENCES ON family.* TO penstock@'127.0.0.1'");
    let spec = sql.spec(&["family.child", "family.tree", "child"]);
    let [strict, lax] = [spec.clone(), spec.set("ignore_cascades", true)]
        .each_ref()
        .map(Reader::open);
    let gives = |statements: &str, outlines: &[&str]| {
        sql.run(format!("USE family; {statements}"));
        let changes = outlines.iter().copied().filter(|it| *it != "unsupported");
        lax.expect(&changes.collect::<Vec<_>>());
        strict.expect(outlines)
    };
    let tables = "CREATE TABLE parent (id INT PRIMARY KEY, n INT, code INT UNIQUE);
        CREATE TABLE child (id INT PRIMARY KEY, code INT,
            parent INT REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO parent VALUES (1, 0, 1), (2, 0, 2); INSERT INTO child VALUES (1, 1, 1)";
    gives(tables, &["c1"]);
    gives(
        "UPDATE parent SET n = 1, code = code + 10; INSERT INTO child VALUES (2, 12, 2);
         UPDATE parent SET id = 3 WHERE id = 2; DELETE FROM parent WHERE id = 1",
        &["c2", "unsupported", "unsupported"],
    )[2]
    .says("rows of `family`.`child`");
    // A key may refer to any indexed column, and to its own table.
    gives(
        "ALTER TABLE child ADD FOREIGN KEY (code) REFERENCES parent (code) ON UPDATE CASCADE;
         UPDATE parent SET n = 2; UPDATE parent SET code = 13; DELETE FROM child",
        &["unsupported", "d2"],
    );
    gives(
        "CREATE TABLE tree (id INT PRIMARY KEY, n INT, code INT UNIQUE,
             up INT REFERENCES tree (code) ON UPDATE SET NULL);
         INSERT INTO tree VALUES (1, 0, 1, NULL); UPDATE tree SET n = 1; UPDATE tree SET code = 2",
        &["c1", "u1", "u1", "unsupported"],
    );
    // The account cannot see the keys of `shop`.
    gives(
        &format!("USE shop; {tables}; UPDATE parent SET n = 1"),
        &["c1", "unsupported"],
    )[1]
    .says("REFERENCES");
}
