//! `ALTER TABLE`, which writes no row events for the values that it changes.

use super::*;
use crate::changes::wait_for_position;

pub fn an_alter_table_stops_only_if_it_may_change_values(sql: &Sql) {
    let reader = Reader::open(&sql.spec(&["migrated"]));
    let columns = "n SMALLINT UNSIGNED, price DECIMAL(6,2) UNSIGNED, ratio DOUBLE, flags BIT(9), \
        name VARCHAR(70), code CHAR(2), note TEXT CHARSET latin1, hash BINARY(4), data BLOB, doc JSON, \
        size ENUM('s','l'), tags SET('a','b'), day DATE, at DATETIME(3), seen TIMESTAMP NULL";
    // There is nothing to change in a table that has had no rows.
    sql.run(format!(
        "CREATE TABLE migrated (id INT PRIMARY KEY, old INT, {columns});
         ALTER TABLE migrated MODIFY old TINYINT NOT NULL DEFAULT 1;
         INSERT INTO migrated (id, n) VALUES (0, 0)"
    ));
    reader.expect(&["c0"]);
    let mut id = 0;
    let mut alter = |clauses: &str, why: Option<&str>| {
        id += 1;
        let statement = format!("ALTER TABLE migrated {clauses}");
        sql.run(format!(
            "{statement}; INSERT INTO migrated (id, n) VALUES ({id}, 0)"
        ));
        if let Some(why) = why {
            let item = reader.expect(&["unsupported"]).remove(0);
            item.says(why);
            item.says("penstock skip");
            assert_eq!(item.text(), statement);
        }
        reader.expect(&[&format!("c{id}")]);
    };
    let restated = columns.replace(", ", " COMMENT 'as it was', MODIFY ");
    alter(&format!("MODIFY {restated}"), None);
    alter(
        "MODIFY id BIGINT, MODIFY n INT, MODIFY price DECIMAL(9,3), MODIFY name VARCHAR(300),
         MODIFY note MEDIUMTEXT CHARSET latin1, MODIFY size ENUM('s','m','l'), MODIFY at DATETIME(6)",
        None,
    );
    alter("ADD extra INT, ADD INDEX (n), ALTER n SET DEFAULT 7", None);
    alter("DROP old, RENAME COLUMN extra TO spare", None);
    for (clauses, why) in [
        ("MODIFY price DECIMAL(9,1)", "redefines `price`"),
        ("MODIFY name VARCHAR(299)", "redefines `name`"),
        ("MODIFY flags BIT(8)", "redefines `flags`"),
        ("MODIFY n INT NOT NULL", "redefines `n`"),
        ("ADD state INT DEFAULT 1", "fills the new column `state`"),
        ("DROP spare, ADD spare INT", "the name `spare`"),
        ("CONVERT TO CHARACTER SET ascii", "to ascii"),
    ] {
        alter(clauses, Some(why));
    }
}

pub fn a_table_s_columns_are_remembered_across_restarts(sql: &Sql) {
    sql.run("CREATE TABLE remembered (id INT PRIMARY KEY, price DECIMAL(6,2))");
    let project = Project::new();
    let pipeline = sql.pipeline("tables = ['remembered']") + &file_sink("");
    let running = project.write("p.toml", pipeline).start("run p.toml");
    wait_for_position(&project, |_| true);
    sql.run("INSERT INTO remembered VALUES (1, 1.25)");
    project.wait_for_read("p.toml", 1);
    running.stop().exits(0);

    sql.run(
        "ALTER TABLE remembered CHANGE price cost DECIMAL(8,2);
         ALTER TABLE remembered MODIFY id BIGINT;
         ALTER TABLE remembered MODIFY cost DECIMAL(8,1);
         INSERT INTO remembered VALUES (2, 2)",
    );
    for _ in 0..2 {
        project.run("run p.toml").exits(1).says("redefines `cost`");
    }
    project.run("skip p.toml").exits(0);
    let _running = project.start("run p.toml");
    wait_until("the row behind the statement", || {
        project.read("out/lines").contains(r#""cost":"2.0""#)
    });
}
