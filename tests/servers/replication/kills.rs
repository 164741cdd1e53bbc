//! The copy ends equal to a source that is written all the while, and no reader sees half of a
//! transaction. `PENSTOCK_KILLS` sets how often the pipeline is killed.

use std::ops::Range;
use std::process::Command;
use std::sync::mpsc::{TryRecvError, channel};
use std::time::Duration;

use super::*;
use crate::mongodb::Mongo;
use crate::postgres::COLUMNS;
use crate::{mysql, sized};

/// Rows at the start, for the sources that pgbench cannot load.
const ACCOUNTS: u32 = 20_000;

/// Kills the pipeline at random, in its snapshot and then as it streams, while `write` is called
/// again and again. `invariant` is a condition on the copy, which holds once the snapshot has ended.
/// Gives the pipeline, running, and the source at rest.
fn kill_under_load(
    project: &Project,
    copy: &Database,
    invariant: &str,
    mut write: impl FnMut(u32) + Send,
) -> Running {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(sized(4, 50), |it| it.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(kills);
    // The number in the sink's last commit.
    let commits = "(SELECT coalesce(max(nullif(split_part(last_commit, '-', 2), '')::int), 0) \
                   FROM penstock_commits WHERE owner <> '')";
    let mut kill = |round: u64, invariant: &str| {
        let so_far = if round == 0 {
            "0".into()
        } else {
            copy.sql(&format!("SELECT {commits}"))
        };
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
        let mut in_snapshot = 0;
        for round in 0..kills / 2 {
            kill(round, "true");
            in_snapshot += u64::from(copy.sql("SELECT to_regclass('zz_marks')") == "NULL");
        }
        println!("{in_snapshot} of {kills} kills came during the snapshot");
        assert!(in_snapshot > 0);
        let running = project.start("run p.toml");
        watch(copy, HAS_SNAPSHOT, "true");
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

/// Each number, with the accounts that its transfer is from and to.
fn transfers(numbers: Range<u32>) -> impl Iterator<Item = (u32, u32, u32)> {
    numbers.map(|number| {
        let from = fastrand::Rng::with_seed(number.into()).u32(1..ACCOUNTS);
        (number, from, ACCOUNTS - from / 2)
    })
}

#[test]
fn pgbench_s_tables_end_equal_across_kills() {
    let (source, copy) = (marked(""), Database::for_cdc(""));
    pgbench(&source, "--initialize --quiet --foreign-keys");
    let project = copying(&postgres_cdc(&source), &copy, "create = true");
    let balances = "(SELECT coalesce(sum(delta), 0) FROM pgbench_history) = ALL (VALUES \
        ((SELECT sum(tbalance) FROM pgbench_tellers)), ((SELECT sum(bbalance) FROM pgbench_branches)))";
    let _running = kill_under_load(&project, &copy, balances, |_| {
        pgbench(
            &source,
            "--no-vacuum --client=2 --rate=100 --transactions=50",
        );
    });
    catch_up(&source, &copy);
    assert_eq!(copy.sql(COLUMNS), source.sql(COLUMNS));
    let tables = ["accounts", "branches", "history", "tellers"].map(|it| format!("pgbench_{it}"));
    assert_equal(&source, &copy, &tables.each_ref().map(String::as_str));
}

#[test]
fn tables_of_mysql_end_equal_across_kills() {
    let (source, copy) = (mysql::Server::<false>::shared(), Database::for_cdc(""));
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
    let project = copying(
        &source.copying("tables = ['bank.*']"),
        &copy,
        "create = true",
    );
    let invariant = "(SELECT sum(balance) = 0 FROM accounts)";
    let _running = kill_under_load(&project, &copy, invariant, |round| {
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
    watch(
        &copy,
        "EXISTS (SELECT FROM zz_marks WHERE id = 1)",
        invariant,
    );
    for (columns, table) in [
        ("id, balance, char_length(name)", "accounts"),
        ("n, coalesce(note, 'none')", "moves"),
        ("id, n", "recent"),
    ] {
        let rows = source.run(format!("SELECT {columns} FROM bank.{table} ORDER BY 1, 2"));
        let copied = copy.sql(&format!("SELECT {columns} FROM {table} ORDER BY 1, 2"));
        assert_same_lines(&rows.replace('\t', "|"), &copied);
    }
}

#[test]
fn collections_of_mongodb_end_equal_across_kills() {
    let (mut source, copy) = (Mongo::shared("bank"), Database::for_cdc(""));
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
    let project = copying(
        &source.watching("database = 'bank'"),
        &copy,
        "create = true",
    );
    let invariant = "(SELECT sum(balance) = 0 FROM accounts)";
    let writer = &mut source;
    let _running = kill_under_load(&project, &copy, invariant, move |round| {
        for (n, from, to) in transfers(round * 20..(round + 1) * 20) {
            writer.run(&format!(
                "with client.start_session() as s: s.with_transaction(lambda s: transfer({n}, {from}, {to}, s))\n\
                 time.sleep(0.02)"
            ));
        }
    });
    source.run("db.zz_marks.insert_one(dict(_id=1, id=1))");
    watch(
        &copy,
        "EXISTS (SELECT FROM zz_marks WHERE id = 1)",
        invariant,
    );
    for table in ["accounts", "recent"] {
        let documents = source.run(&format!("result = list(db.{table}.find().sort('_id'))"));
        let rows = format!("SELECT jsonb_strip_nulls(to_jsonb(t)) FROM {table} t ORDER BY _id");
        let rows = copy.sql(&rows);
        let rows = rows
            .lines()
            .map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
        assert!(
            rows.eq(documents.as_array().unwrap().iter().cloned()),
            "{table} differs"
        );
    }
}
