//! From each change source into `postgres-sink`.

use std::ops::Range;
use std::process::Command;
use std::sync::mpsc::{TryRecvError, channel};
use std::time::Duration;

use crate::mongodb::Mongo;
use crate::postgres::{COLUMNS, Database, advice, edit};
use crate::support::*;
use crate::{mysql, sized};

const EVERY_TYPE: &str = include_str!("postgres/every_type.sql");

/// Small enough that a snapshot takes many commits, and larger than any transaction here.
const COMMITS: &str = "[commit]\nbytes = '128KiB'\ninterval = '20ms'\n";

/// Rows at the start, for the sources that pgbench cannot load.
const ACCOUNTS: u32 = 20_000;

/// Its `p.toml` copies what `source` reads.
fn copying(source: &str, copy: &Database, settings: &str) -> Project {
    let project = Project::new();
    let sink = copy.sink(&format!("input = 'changes', {settings}"));
    project.write("p.toml", format!("{source}{sink}{COMMITS}"));
    project
}

/// The `[source]` that reads all of a database, whose user gets what that takes.
fn postgres_cdc(source: &Database) -> String {
    source.admin(&format!("ALTER ROLE {} REPLICATION", source.name));
    let table = source.source("tables = ['public.*']");
    table.replace("postgres-source", "postgres-cdc")
}

/// Waits within the server until `condition` holds, and fails if `invariant` ever does not. A table
/// that is still missing makes a condition false.
#[track_caller]
fn watch(copy: &Database, condition: &str, invariant: &str) {
    copy.sql(&format!(
        "DO $$ BEGIN LOOP
             ASSERT {invariant}, 'a reader saw half of a transaction';
             ASSERT clock_timestamp() < now() + '{PATIENCE:?}', 'gave up waiting';
             BEGIN EXIT WHEN {condition}; EXCEPTION WHEN undefined_table OR undefined_column THEN END;
             PERFORM pg_sleep(0.005);
         END LOOP; END $$"
    ));
}

/// Kills the pipeline at random, in its snapshot and then as it streams, while `write` is called
/// again and again. `is_complete` and `invariant` are conditions on the copy. Once the first holds,
/// so must the second. Gives the pipeline, running, and the source at rest.
fn kill_under_load(
    project: &Project,
    copy: &Database,
    [is_complete, invariant]: [&str; 2],
    mut write: impl FnMut(u32) + Send,
) -> Running {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(sized(4, 50), |it| it.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(kills);
    // The number in the sink's last commit.
    let commits = "(SELECT coalesce(max(nullif(split_part(last_commit, '-', 2), '')::int), 0) \
                   FROM penstock_commits WHERE owner <> '')";
    let mut kill = |round: u64, invariant: &str| {
        let so_far = if round == 0 { "0".into() } else { copy.sql(&format!("SELECT {commits}")) };
        let running = project.start("run p.toml");
        // The first commit of a run is empty.
        watch(copy, &format!("{commits} > {so_far} + 1"), invariant);
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        let killed = running.kill();
        assert_eq!(killed.code, None, "{}", killed.stderr);
    };
    std::thread::scope(|scope| {
        let (_is_writing, stop) = channel::<()>();
        scope.spawn(move || {
            let rounds = (0..).take_while(|_| stop.try_recv() == Err(TryRecvError::Empty));
            rounds.for_each(&mut write);
        });
        (0..kills / 2).for_each(|round| kill(round, "true"));
        let running = project.start("run p.toml");
        watch(copy, is_complete, "true");
        running.kill();
        (kills / 2 + 1..kills).for_each(|round| kill(round, invariant));
        project.start("run p.toml")
    })
}

fn pgbench(source: &Database, arguments: &str) {
    let mut command = Command::new("/usr/lib/postgresql/15/bin/pgbench");
    command.args(arguments.split(' ')).arg(source.url());
    command.envs([("PGPASSWORD", "sluice-gate"), ("PGSSLMODE", "disable")]);
    Running::spawn(command).finish().exits(0);
}

/// Waits until the copy has all that the source has done, which must have a table `zz_marks`.
#[track_caller]
fn catch_up(source: &Database, copy: &Database) {
    let mark = source.sql("INSERT INTO zz_marks SELECT count(*) FROM zz_marks RETURNING id");
    watch(copy, &format!("EXISTS (SELECT FROM zz_marks WHERE id = {mark})"), "true");
}

/// A source with these tables, and one whose snapshot is the last.
fn marked(schema: &str) -> Database {
    let marks = "CREATE TABLE zz_marks (id int PRIMARY KEY); INSERT INTO zz_marks VALUES (0)";
    Database::new(&format!("{schema}; {marks}"))
}

const HAS_SNAPSHOT: &str = "EXISTS (SELECT FROM zz_marks WHERE id = 0)";

#[track_caller]
fn assert_equal(source: &Database, copy: &Database, tables: &[&str]) {
    for table in tables {
        let rows = format!("SELECT t::text COLLATE \"C\" FROM {table} t ORDER BY 1");
        assert_same_lines(&source.sql(&rows), &copy.sql(&rows));
    }
}

#[track_caller]
fn assert_same_lines(source: &str, copy: &str) {
    (source.lines().zip(copy.lines())).for_each(|(source, copy)| assert_eq!(copy, source));
    assert_eq!(copy.lines().count(), source.lines().count());
}

/// Each number, with the accounts that its transfer is from and to.
fn transfers(numbers: Range<u32>) -> impl Iterator<Item = (u32, u32, u32)> {
    numbers.map(|number| {
        let from = fastrand::Rng::with_seed(number.into()).u32(1..ACCOUNTS);
        (number, from, ACCOUNTS - from / 2)
    })
}

#[test]
fn pgbench_s_tables_end_equal_across_kills() {
    let (source, copy) = (marked(""), Database::new(""));
    pgbench(&source, "--initialize --quiet --foreign-keys");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let balances = "(SELECT coalesce(sum(delta), 0) FROM pgbench_history) = ALL (VALUES \
        ((SELECT sum(tbalance) FROM pgbench_tellers)), ((SELECT sum(bbalance) FROM pgbench_branches)))";
    let _running = kill_under_load(&project, &copy, [HAS_SNAPSHOT, balances], |_| {
        pgbench(&source, "--no-vacuum --client=2 --rate=100 --transactions=50");
    });
    catch_up(&source, &copy);
    assert_eq!(copy.sql(COLUMNS), source.sql(COLUMNS));
    let tables = ["accounts", "branches", "history", "tellers"].map(|it| format!("pgbench_{it}"));
    assert_equal(&source, &copy, &tables.each_ref().map(String::as_str));
}

#[test]
fn tables_of_mysql_end_equal_across_kills() {
    let (source, copy) = (mysql::Server::<false>::shared(), Database::new(""));
    source.run(format!(
        "DROP DATABASE IF EXISTS bank; CREATE DATABASE bank; USE bank;
         CREATE TABLE accounts (id INT PRIMARY KEY, balance DECIMAL(12,2), name VARCHAR(200));
         CREATE TABLE moves (n INT, note VARCHAR(9));
         CREATE TABLE recent (id INT PRIMARY KEY, n INT);
         CREATE TABLE zz_marks (id INT PRIMARY KEY); INSERT INTO zz_marks VALUES (0);
         SET cte_max_recursion_depth = {ACCOUNTS};
         INSERT INTO accounts WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n
             WHERE i < {ACCOUNTS}) SELECT i, 0, REPEAT('é', 100) FROM n"
    ));
    let project = copying(&source.copying("tables = ['bank.*']"), &copy, "create = true");
    let invariant = "(SELECT sum(balance) = 0 FROM accounts)";
    let _running = kill_under_load(&project, &copy, [HAS_SNAPSHOT, invariant], |round| {
        let transfers = transfers(round * 20..(round + 1) * 20).map(|(n, from, to)| {
            format!(
                "BEGIN; UPDATE accounts SET balance = balance - 1.25 WHERE id = {from};
                 INSERT INTO moves VALUES ({n} % 7, NULL); INSERT INTO recent VALUES ({n} + 1, {n});
                 UPDATE moves SET note = 'seen' WHERE n = {from} % 7 AND note IS NULL LIMIT 1;
                 DELETE FROM moves WHERE n = {to} % 20 LIMIT 1;
                 UPDATE recent SET id = -id WHERE id = {n} - 3; DELETE FROM recent WHERE id = 30 - {n};
                 UPDATE accounts SET balance = balance + 1.25 WHERE id = {to}; COMMIT; DO SLEEP(0.02);"
            )
        });
        source.run(format!("USE bank; {}", String::from_iter(transfers)));
    });
    source.run("INSERT INTO bank.zz_marks VALUES (1)");
    watch(&copy, "EXISTS (SELECT FROM zz_marks WHERE id = 1)", invariant);
    for (columns, table) in [("id, balance, char_length(name)", "accounts"), ("n, coalesce(note, 'none')", "moves"), ("id, n", "recent")] {
        let rows = source.run(format!("SELECT {columns} FROM bank.{table} ORDER BY 1, 2"));
        let copied = copy.sql(&format!("SELECT {columns} FROM {table} ORDER BY 1, 2"));
        assert_same_lines(&rows.replace('\t', "|"), &copied);
    }
}

#[test]
fn mysql_s_types_keep_their_values() {
    let (source, copy) = (mysql::Server::<false>::shared(), Database::new(""));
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
    let project = copying(&source.copying("tables = ['kinds.t']"), &copy, "create = true");
    let _running = project.start("run p.toml");
    watch(&copy, "EXISTS (TABLE t)", "true");
    source.run(format!("SET time_zone = '+00:00'; INSERT INTO kinds.t VALUES (2, {values})"));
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
fn collections_of_mongodb_end_equal_across_kills() {
    let (mut source, copy) = (Mongo::shared("bank"), Database::new(""));
    source.run(&format!(
        "import time\n\
         db.accounts.insert_many(dict(_id=i + 1, balance=0, owner=dict(name='x' * 200)) for i in range({ACCOUNTS}))\n\
         db.create_collection('recent'); db.zz_marks.insert_one(dict(_id=0, id=0))\n\
         def transfer(n, payer, payee, session):\n \
             db.accounts.update_one(dict(_id=payer), {{'$inc': dict(balance=-1), '$set': dict(last=n)}}, session=session)\n \
             db.recent.insert_one(dict(_id=n, n=n), session=session)\n \
             db.recent.replace_one(dict(_id=n - 2), dict(old=True), session=session)\n \
             db.recent.delete_one(dict(_id=n - 9), session=session)\n \
             db.accounts.update_one(dict(_id=payee), {{'$inc': dict(balance=1), '$unset': dict(owner=1)}}, session=session)"
    ));
    let project = copying(&source.watching("database = 'bank'"), &copy, "create = true");
    let invariant = "(SELECT sum(balance) = 0 FROM accounts)";
    let writer = &mut source;
    let _running = kill_under_load(&project, &copy, [HAS_SNAPSHOT, invariant], move |round| {
        for (n, from, to) in transfers(round * 20..(round + 1) * 20) {
            writer.run(&format!(
                "with client.start_session() as s: s.with_transaction(lambda s: transfer({n}, {from}, {to}, s))\n\
                 time.sleep(0.02)"
            ));
        }
    });
    source.run("db.zz_marks.insert_one(dict(_id=1, id=1))");
    watch(&copy, "EXISTS (SELECT FROM zz_marks WHERE id = 1)", invariant);
    for table in ["accounts", "recent"] {
        let documents = source.run(&format!("result = list(db.{table}.find().sort('_id'))"));
        let rows = format!("SELECT jsonb_strip_nulls(to_jsonb(t)) FROM {table} t ORDER BY _id");
        let rows = copy.sql(&rows);
        let rows = rows.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
        assert!(rows.eq(documents.as_array().unwrap().iter().cloned()), "{table} differs");
    }
}

#[test]
fn a_table_of_every_built_in_type_comes_through_equal() {
    let (source, copy) = (marked(EVERY_TYPE), Database::new(""));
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
    let (source, copy) = (marked(&format!("{schema}; {fill}")), Database::new(schema));
    let grant = format!("GRANT SET ON PARAMETER session_replication_role TO {}", copy.name);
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
fn the_copy_follows_a_change_of_schema_or_says_what_to_run() {
    let source = marked(
        "CREATE TYPE mood AS ENUM ('ok');
         CREATE TABLE t (id int PRIMARY KEY, total numeric(12,2), code varchar(2), old text, mood mood);
         INSERT INTO t VALUES (0, 1, '1', 'a', 'ok')",
    );
    let copy = Database::new("");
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
        source.sql(&format!("INSERT INTO t VALUES (10 + {number}, 1, '2', 'c')"));
        source.sql(&format!("ALTER TABLE t {change}; INSERT INTO t VALUES (20 + {number}, 1, '2', 'd')"));
        let stopped = running.finish().exits(1).says("schema-mismatch");
        copy.sql(advice(&stopped, "ALTER TABLE"));
        running = project.start("run p.toml");
        catch_up(&source, &copy);
    }
    assert_eq!(copy.sql(COLUMNS), source.sql(COLUMNS).replace("mood mood", "mood text"));
    let rows = "TABLE t ORDER BY id";
    copy.wait_for_sql(rows, &source.sql(rows));

    // The first half of a migration's transaction meets the copy as it is after the migration.
    source.sql("UPDATE t SET new = 'e'; ALTER TABLE t RENAME new TO newer; INSERT INTO t VALUES (29, 1)");
    copy.sql(advice(&running.finish().exits(1), "ALTER TABLE"));
    project.run("run p.toml").exits(1).says(r#"`rename = { "new" ="#);
    edit(&project, "create = true", "create = true, rename = { new = 'newer' }");
    let _running = project.start("run p.toml");
    copy.wait_for_sql(rows, &source.sql(rows));

    source.sql("ALTER TABLE t DROP day; INSERT INTO t VALUES (30, 1)");
    catch_up(&source, &copy);
    assert_eq!(copy.sql("SELECT max(day) FROM t"), "2024-02-29");
}
