//! Types, keys and changes of schema.

use super::*;
use crate::mysql;
use crate::postgres::{COLUMNS, advice, edit};

const EVERY_TYPE: &str = include_str!("every_type.sql");

#[test]
fn mysql_s_types_keep_their_values() {
    let (source, copy) = (mysql::Server::<false>::shared(), Database::for_cdc(""));
    let values = "18446744073709551615, -128, 12.30, 0.1, 1e300, b'101', 2024, '2024-02-29', \
        '-838:59:59', '2024-02-29 23:59:07.000120', '2024-02-29 23:59:07.12', 'é', 'b ', 'c', \
        x'00ff', 'y', 'x,y', 'null', '{\"a\": [1]}'";
    source.run(format!(
        "DROP DATABASE IF EXISTS kinds; CREATE DATABASE kinds; SET time_zone = '+00:00';
         CREATE TABLE kinds.t (id INT PRIMARY KEY, a BIGINT UNSIGNED, b TINYINT, c DECIMAL(12,2), d FLOAT,
             e DOUBLE, f BIT(3), g YEAR, h DATE, i TIME, j DATETIME(6), k TIMESTAMP(3) NULL, l CHAR(3),
             m VARCHAR(5), n TEXT, o BLOB, p ENUM('x', 'y'), q SET('x', 'y'), r JSON, s JSON);
         INSERT INTO kinds.t VALUES (1, {values})"
    ));
    let project = copying(
        &source.copying("tables = ['kinds.t']"),
        &copy,
        "create = true",
    );
    let _running = project.start("run p.toml");
    watch(&copy, "EXISTS (TABLE t)", "true");
    source.run(format!(
        "SET time_zone = '+00:00'; INSERT INTO kinds.t VALUES (2, {values})"
    ));
    watch(&copy, "(SELECT count(*) = 2 FROM t)", "true");
    let row = "18446744073709551615|-128|12.30|0.1|1e+300|5|2024|2024-02-29|-838:59:59|\
        2024-02-29 23:59:07.00012|2024-02-29 23:59:07.12+00|é|b |c|\\x00ff|y|x,y|null|{\"a\": [1]}";
    assert_eq!(copy.sql("TABLE t ORDER BY id"), format!("1|{row}\n2|{row}"));
    assert_eq!(
        copy.sql(COLUMNS),
        "t|id integer key, a numeric(20,0), b smallint, c numeric(12,2), d real, e double precision, \
         f smallint, g smallint, h date, i interval, j timestamp without time zone, \
         k timestamp with time zone, l character varying(3), m character varying(5), n text, o bytea, \
         p text, q text, r jsonb, s jsonb"
    );
}

#[test]
fn a_table_of_every_built_in_type_comes_through_equal() {
    let (source, copy) = (marked(EVERY_TYPE), Database::for_cdc(""));
    let left_out = "SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace \
        AND typtype IN ('b', 'r', 'm') AND typcategory <> 'A' AND typarray <> 0 \
        AND typname <> 'gtsvector' \
        AND oid NOT IN (SELECT atttypid FROM pg_attribute WHERE attrelid = 'keyed'::regclass)";
    assert_eq!(source.sql(left_out), "");
    // No value may depend on how either session shows or reads it.
    for database in [&source, &copy] {
        database.sql("ALTER ROLE CURRENT_USER SET DateStyle = 'SQL, DMY'");
    }
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let _running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    assert_eq!(copy.sql(COLUMNS), source.sql(COLUMNS));
    assert_equal(&source, &copy, &["keyed", "bare"]);
    for change in [
        "UPDATE keyed SET id = id + 100; UPDATE bare SET id = id + 100",
        "UPDATE keyed SET id = id; DELETE FROM bare WHERE id % 2 = 0",
    ] {
        source.sql(change);
        catch_up(&source, &copy);
        assert_equal(&source, &copy, &["keyed", "bare"]);
    }
}

#[test]
fn large_values_foreign_keys_and_partitions_come_through() {
    let schema = "
        CREATE TABLE parent (id int PRIMARY KEY, n int, body text);
        ALTER TABLE parent ALTER body SET STORAGE EXTERNAL;
        CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON UPDATE CASCADE
            ON DELETE CASCADE) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 1)";
    let fill = "INSERT INTO parent SELECT i, 0, repeat(i::text, 3000) FROM generate_series(1, 9) i;
        INSERT INTO child SELECT i, i FROM generate_series(1, 9) i";
    let (source, copy) = (
        marked(&format!("{schema}; {fill}")),
        Database::for_cdc(schema),
    );
    let grant = format!(
        "GRANT SET ON PARAMETER session_replication_role TO {}",
        copy.name
    );
    copy.admin(&grant);
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let _running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    for change in [
        "UPDATE parent SET n = 1; DELETE FROM parent WHERE id = 2",
        "UPDATE parent SET id = id + 10; UPDATE parent SET id = id + 10; UPDATE child SET id = -id",
        &format!("TRUNCATE parent CASCADE; {fill}"),
    ] {
        source.sql(change);
        catch_up(&source, &copy);
        assert_equal(&source, &copy, &["parent", "child"]);
    }
}

#[test]
fn events_that_were_encoded_for_kafka_connect_make_an_equal_copy() {
    let source = marked(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(12,2), doc jsonb, body text);
         ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i, 1, 'null', repeat('x', 3000) FROM generate_series(1, 3) i",
    );
    let copy = Database::for_cdc("");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    project.append("p.toml", transform("encode", "format = 'connect-json'"));
    let _running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    source.sql(
        "UPDATE t SET n = 2 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4)",
    );
    catch_up(&source, &copy);
    assert_eq!(copy.sql(COLUMNS), source.sql(COLUMNS));
    assert_equal(&source, &copy, &["t"]);
}

#[test]
fn a_database_is_not_applied_to_itself() {
    let source = marked("");
    let project = copying(&postgres_cdc(&source), &source, "");
    project.run("run p.toml").exits(2).says("come round again");
}

#[test]
fn a_bad_row_holds_up_nothing_and_can_be_replayed() {
    let source = marked(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 10), (3, 0)",
    );
    let copy = Database::for_cdc("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n < 10))");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    project.append("p.toml", handler("skip", ""));
    let running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    source.sql("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 10 WHERE id = 3");
    source
        .sql("ALTER TABLE t ALTER n TYPE bigint, ADD note text; INSERT INTO t VALUES (4, 4, 'a')");
    catch_up(&source, &copy);
    running.stop().exits(0);
    assert_eq!(copy.sql("SELECT id, n FROM t ORDER BY id"), "1|1\n3|0\n4|4");

    copy.sql("ALTER TABLE t DROP CONSTRAINT t_n_check");
    project.run("dead replay p.toml").exits(0);
    assert_equal(&source, &copy, &["t"]);
}

#[test]
fn the_copy_follows_a_change_of_schema_or_says_what_to_run() {
    let source = marked(
        "CREATE TYPE mood AS ENUM ('ok');
         CREATE TABLE t (id int PRIMARY KEY, total numeric(12,2), code varchar(2), old text, mood mood);
         INSERT INTO t VALUES (0, 1, '1', 'a', 'ok')",
    );
    let copy = Database::for_cdc("");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let mut running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    source.sql(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER total TYPE numeric(14,3), ALTER code TYPE text,
             ADD day date;
         INSERT INTO t VALUES (1 << 30, 1.005, '12345', 'b', 'ok', '2024-02-29')",
    );
    catch_up(&source, &copy);
    for (number, change) in [
        "RENAME old TO new",
        "ALTER code TYPE integer USING code::integer",
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, total)",
    ]
    .iter()
    .enumerate()
    {
        // The row that comes first must reach the copy as it was.
        source.sql(&format!(
            "INSERT INTO t VALUES (10 + {number}, 1, '2', 'c')"
        ));
        source.sql(&format!(
            "ALTER TABLE t {change}; INSERT INTO t VALUES (20 + {number}, 1, '2', 'd')"
        ));
        let stopped = running.finish().exits(1).says("schema-mismatch");
        copy.sql(advice(&stopped, "ALTER TABLE"));
        running = project.start("run p.toml");
        catch_up(&source, &copy);
    }
    assert_eq!(
        copy.sql(COLUMNS),
        source.sql(COLUMNS).replace("mood mood", "mood text")
    );
    let rows = "TABLE t ORDER BY id";
    copy.wait_for_sql(rows, &source.sql(rows));

    // The first half of a migration's transaction meets the copy as it is after the migration.
    source.sql(
        "UPDATE t SET new = 'e'; ALTER TABLE t RENAME new TO newer; INSERT INTO t VALUES (29, 1)",
    );
    copy.sql(advice(&running.finish().exits(1), "ALTER TABLE"));
    project
        .run("run p.toml")
        .exits(1)
        .says(r#"`rename = { "new" ="#);
    edit(
        &project,
        "create = true",
        "create = true, rename = { new = 'newer' }",
    );
    let _running = project.start("run p.toml");
    copy.wait_for_sql(rows, &source.sql(rows));

    source.sql("ALTER TABLE t DROP day; INSERT INTO t VALUES (30, 1)");
    catch_up(&source, &copy);
    assert_eq!(copy.sql("SELECT max(day) FROM t"), "2024-02-29");
}

#[test]
fn a_running_copy_is_checked_paused_and_reset() {
    let source = marked("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let copy = Database::for_cdc("");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let preview = project.run("check p.toml --preview 1").exits(0).stdout;
    assert!(preview.contains(r#""after":{"id":1}"#), "{preview}");
    let running = project.start("run p.toml");
    watch(&copy, HAS_SNAPSHOT, "true");
    project
        .run("check p.toml")
        .exits(0)
        .says("without opening: source\n");

    project.run("pause p.toml").exits(0);
    source.sql("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)");
    copy.sql("DELETE FROM t WHERE id = 2");
    project.run("reset p.toml --yes").exits(0);
    project.run("resume p.toml").exits(0);
    watch(&copy, "ARRAY(TABLE t ORDER BY 1) = '{2,3}'", "true");
    assert!(!running.log().contains("WARN"), "{}", running.log());
}
