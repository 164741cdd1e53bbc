//! The source reads each row once or stops, whatever happens to its tables and its server.

use super::cluster::{Node, Transaction, repoint};
use super::relay::Relay;
use super::source::{reading, run};
use super::*;

const SERIAL: &str =
    "CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (DEFAULT), (DEFAULT)";
const ONE_MORE: &str = "INSERT INTO t DEFAULT VALUES";

/// A table that is read after `t`, by which a test can tell that `t` was polled.
const TICKS: &str = "CREATE TABLE z (tick serial PRIMARY KEY)";

fn wait_for_rounds(database: &Database, project: &Project) {
    for _ in 0..2 {
        let tick = database.sql("INSERT INTO z DEFAULT VALUES RETURNING tick");
        wait_until("a round", || {
            project
                .read("out/lines")
                .contains(&format!("\"tick\":{tick}}}"))
        });
    }
}

fn ids_read(project: &Project) -> Vec<u64> {
    let lines = project.read("out/lines");
    let rows = lines.lines().filter_map(|line| line.parse::<Value>().ok());
    rows.filter_map(|row| row["id"].as_u64()).collect()
}

#[track_caller]
fn assert_lost(project: &Project, why: &str) {
    let before = project.read("out/lines");
    for _ in 0..2 {
        (project.run("run p.toml").exits(1))
            .says("history-lost")
            .says(why);
    }
    assert_eq!(project.read("out/lines"), before);
}

#[test]
fn a_row_that_commits_late_is_read() {
    let table = "CREATE TABLE t (id serial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now())";
    let partitioned =
        format!("{table} PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT");
    // The value is drawn by the insert, ahead of it, by BEGIN, or by a program that writes directly.
    for (schema, cursor, first, then) in [
        (table, "id", ONE_MORE, "SELECT"),
        (
            table,
            "id",
            "SELECT nextval('t_id_seq')",
            "INSERT INTO t VALUES (1)",
        ),
        (table, "at", "SELECT", "INSERT INTO t VALUES (1)"),
        (&partitioned, "id", "INSERT INTO p VALUES (1)", "SELECT"),
    ] {
        let database = Database::new(&format!("{schema}; {TICKS}"));
        let settings =
            format!("tables = ['t', 'z'], cursor = {{ t = '{cursor}' }}, interval = '20ms'");
        let project = reading(&database, &settings);
        let running = project.start("run p.toml");
        let mut late = Transaction::begin(&database, first);
        database.sql("INSERT INTO t VALUES (2)");
        wait_for_rounds(&database, &project);
        late.run(&format!("{then}; COMMIT"));
        wait_until("both rows", || ids_read(&project) == [1, 2]);
        running.stop().exits(0);
    }
}

#[test]
fn a_single_reading_names_the_writer_that_it_waits_for() {
    let database = Database::new(SERIAL);
    let project = reading(&database, "tables = ['t'], timeout = '3s'");
    let mut late = Transaction::begin(&database, ONE_MORE);
    database.sql(ONE_MORE);
    let running = project.start("run p.toml");
    running.wait_for_log("the open transaction of the server's process");
    late.run("COMMIT");
    running.finish().exits(0);
    assert_eq!(ids_read(&project), [1, 2, 3, 4]);
}

#[test]
fn a_cursor_that_is_not_known_to_rise_is_not_polled() {
    let database = Database::new(
        "CREATE TABLE a (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
         CREATE TABLE b (id text PRIMARY KEY);
         CREATE TABLE c (shop int, id serial, PRIMARY KEY (shop, id));
         CREATE TABLE d (id int PRIMARY KEY DEFAULT random() * 1e9);
         CREATE TABLE e (id int PRIMARY KEY GENERATED ALWAYS AS IDENTITY (CACHE 20));
         CREATE TABLE f (id date PRIMARY KEY); INSERT INTO f VALUES ('2020-01-01'), ('9999-12-31');
         CREATE TABLE g (id int GENERATED ALWAYS AS IDENTITY, day date, PRIMARY KEY (id, day))",
    );
    for (table, why) in [
        ("a", "it is a UUID"),
        ("b", "it is text"),
        ("c", "only the first column"),
        ("d", "its default is no sequence"),
        ("e", "CACHE"),
        ("f", "row 9999-12-31 of public.f lies in the future"),
    ] {
        let project = reading(&database, &format!("tables = ['{table}'], interval = '1h'"));
        let refused = project
            .run("run p.toml")
            .says("not known to rise")
            .says(why);
        assert_ne!(refused.code, Some(0));
    }
    let settings =
        "tables = ['b', 'c', 'g'], cursor = { c = 'id' }, rising = ['b'], interval = '1h'";
    reading(&database, settings).run("check p.toml").exits(0);
}

#[test]
fn a_row_that_turns_up_behind_the_position_stops_it() {
    let database =
        Database::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (10), (20)");
    let project = reading(&database, "tables = ['t'], interval = '20ms'");
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 2);
    database.sql("INSERT INTO t VALUES (15)");
    running.finish().exits(1).says("never read");
    edit(&project, ", interval = '20ms'", "");
    assert_lost(&project, "does not always rise");

    project.run("seek p.toml public.t=latest").exits(0);
    database.sql("INSERT INTO t SELECT generate_series(100, 250000)");
    assert_eq!(run(&project).lines().count(), 249_901);
    database.sql("DELETE FROM t WHERE id = 200000");
    assert_eq!(run(&project), "");
    database.sql("INSERT INTO t VALUES (200000)");
    assert_lost(&project, "never read");
}

/// Even ids, enough for several counted ranges.
const LARGE: &str = "CREATE TABLE t (id int PRIMARY KEY);
                     INSERT INTO t SELECT generate_series(2, 400000, 2)";

#[test]
fn a_row_that_turns_up_far_behind_the_position_stops_it() {
    let database = Database::new(LARGE);
    let once = reading(&database, "tables = ['t']");
    assert_eq!(run(&once).lines().count(), 200_000);
    // This one has read none of them, and accepts those that it finds.
    let sought = reading(&database, "tables = ['t']");
    sought.run("seek p.toml public.t=latest").exits(0);
    assert_eq!(run(&sought), "");
    edit(&sought, "['t']", "['t'], interval = '20ms'");
    let running = sought.start("run p.toml");

    // The deletes outnumber it, but lie in another range.
    database.sql("INSERT INTO t VALUES (3); DELETE FROM t WHERE id BETWEEN 200000 AND 200100");
    assert_lost(&once, "at least 1 between the start and row ");
    running.finish().exits(1).says("never read");
    assert_lost(&sought, "never read");
}

#[test]
fn a_late_row_is_noticed_among_deleted_ones() {
    let database = Database::new(LARGE);
    let project = reading(&database, "tables = ['t']");
    run(&project);
    // The ranges shrink, and are then merged.
    database.sql("DELETE FROM t WHERE id % 1000 <> 0");
    for _ in 0..3 {
        assert_eq!(run(&project), "");
    }
    // The count stays as it was.
    database.sql("DELETE FROM t WHERE id = 1000; INSERT INTO t VALUES (1001)");
    assert_lost(&project, "never read");
    database.sql("DELETE FROM t WHERE id = 1001");
    assert_eq!(run(&project), "");
}

#[test]
fn a_table_that_begins_again_stops_it() {
    let refill = "INSERT INTO t SELECT nextval('t_id_seq') FROM generate_series(1, 3)";
    for change in [
        "TRUNCATE t RESTART IDENTITY".to_owned(),
        format!("TRUNCATE t RESTART IDENTITY; {refill}"),
        format!("TRUNCATE t; SELECT setval('t_id_seq', 1, false); {refill}"),
        format!("DELETE FROM t; ALTER SEQUENCE t_id_seq RESTART; {refill}"),
        format!("DELETE FROM t; SELECT setval('t_id_seq', 1, false); {ONE_MORE}"),
        format!("DROP TABLE t; {SERIAL}; {ONE_MORE}"),
    ] {
        let database = Database::new(SERIAL);
        let project = reading(&database, "tables = ['t']");
        assert_eq!(run(&project), ids([1, 2]));
        database.sql(&change);
        assert_lost(&project, "penstock seek");
        project.run("seek p.toml public.t=earliest").exits(0);
        let count = database.sql("SELECT count(*) FROM t").parse().unwrap();
        assert_eq!(run(&project), ids(1..=count), "{change}");
    }
}

#[test]
fn ordinary_upkeep_does_not_stop_it() {
    let database = Database::new(SERIAL);
    let project = reading(&database, "tables = ['t']");
    run(&project);
    for (id, change) in (3..).zip([
        "UPDATE t SET id = id",
        "VACUUM FULL t",
        "ALTER TABLE t ALTER id TYPE bigint; ALTER SEQUENCE t_id_seq AS bigint",
        "DELETE FROM t WHERE id = (SELECT max(id) FROM t)",
        "TRUNCATE t",
        "DELETE FROM t",
    ]) {
        database.sql(change);
        database.sql(ONE_MORE);
        assert_eq!(run(&project), ids([id]), "{change}");
    }
    database.sql("CREATE MATERIALIZED VIEW v AS TABLE t; CREATE UNIQUE INDEX ON v (id)");
    let project = reading(&database, "tables = ['v'], cursor = 'id'");
    assert_eq!(run(&project), ids([8]));
    database.sql(&format!("{ONE_MORE}; REFRESH MATERIALIZED VIEW v"));
    assert_eq!(run(&project), ids([9]));
}

#[test]
fn another_database_stops_it_and_another_address_does_not() {
    let [database, other] = [(); 2].map(|()| Database::new(SERIAL));
    let project = reading(&database, "tables = ['*']");
    run(&project);
    other.sql(ONE_MORE);
    repoint(&project, &database, &other);
    assert_lost(&project, "public.t");
    // Its position outlasts a visit to a database that lacks the table.
    other.sql("DROP TABLE t; CREATE TABLE u (id int PRIMARY KEY)");
    assert_eq!(run(&project), "");
    repoint(&project, &other, &Relay::new(&database).database);
    database.sql(ONE_MORE);
    assert_eq!(run(&project), ids([3]));
}

#[test]
fn a_failover_or_restore_stops_the_source_only_if_what_it_read_is_gone() {
    let primary = Node::primary(SERIAL);
    let (whole, behind, backup) = (primary.standby(), primary.standby(), primary.backup());
    behind.fall_behind(&primary);
    primary.sql(ONE_MORE);
    let [sound, restarted, lagging, restored] = [(); 4].map(|()| {
        let project = reading(&primary, "tables = ['t']");
        assert_eq!(run(&project), ids(1..=3));
        project
    });
    let relay = Relay::new(&primary);
    let project = reading(&relay.database, "tables = ['t'], interval = '20ms'");
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 3);

    whole.catch_up(&primary);
    relay.redirect(&whole);
    primary.crash();
    whole.promote();
    whole.sql("INSERT INTO t VALUES (4)");
    project.wait_for_file("out/lines", &ids(1..=4));
    // Its WAL vouches for it, though the last row that was read has changed.
    let other = reading(&whole, "tables = ['t']");
    run(&other);
    whole.sql("UPDATE t SET id = id WHERE id = 3");
    repoint(&sound, &primary, &whole);
    assert_eq!(run(&sound), ids([4]));

    repoint(&lagging, &primary, &behind);
    assert_lost(&lagging, "a standby that was behind");
    behind.promote();
    behind.sql("INSERT INTO t SELECT generate_series(3, 9); SELECT FROM t");
    behind.admin("SELECT pg_switch_wal()");
    assert_lost(&lagging, "a standby that was behind");
    relay.redirect(&behind);
    whole.crash();
    running.finish().exits(1).says("history-lost");
    assert_eq!(project.read("out/lines"), ids(1..=4));
    lagging.run("seek p.toml public.t=latest").exits(0);
    behind.sql("INSERT INTO t VALUES (10)");
    assert_eq!(run(&lagging), ids([10]));

    // After a restart, neither server knows where its history began.
    whole.start();
    repoint(&restarted, &primary, &whole);
    assert_lost(&restarted, "is gone or is another");
    assert_eq!(run(&other), "");
    backup.start();
    for id in [5, 3] {
        backup.admin(&format!(
            "INSERT INTO t VALUES ({id}); SELECT pg_switch_wal()"
        ));
    }
    repoint(&restored, &primary, &backup);
    assert_lost(&restored, "a restore");
}

#[test]
fn a_row_that_commits_late_is_read_from_a_standby() {
    let primary = Node::primary(&format!("{SERIAL}; {TICKS}"));
    let standby = primary.standby();
    let project = reading(
        &standby,
        "tables = ['t'], interval = '20ms', timeout = '3s'",
    );
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 2);
    let mut late = Transaction::begin(&primary, ONE_MORE);
    primary.sql(ONE_MORE);
    running.wait_for_log("an open transaction on the primary");
    late.run("COMMIT");
    project.wait_for_file("out/lines", &ids(1..=4));
    running.stop().exits(0);
}

#[test]
fn the_children_of_a_table_are_read_with_it() {
    let database = Database::new(
        "CREATE TABLE t (id int UNIQUE); INSERT INTO t VALUES (3);
         CREATE TABLE u (UNIQUE (id)) INHERITS (t); INSERT INTO u VALUES (2);
         CREATE TABLE v (UNIQUE (id)) INHERITS (u, t); INSERT INTO v VALUES (1)",
    );
    let project = reading(&database, "tables = ['t'], cursor = { t = 'id' }");
    assert_eq!(run(&project), ids([3, 2, 1]));
    database.sql("CREATE TABLE w () INHERITS (t)");
    let refused = project
        .run("run p.toml")
        .says("public.w has no primary key");
    assert_ne!(refused.code, Some(0));
    edit(&project, "['t']", "['t'], exclude = ['w']");
    assert_eq!(run(&project), "");
}

#[test]
fn rows_that_row_security_hides_are_not_passed_over_unasked() {
    let database = Database::new(&format!(
        "{SERIAL}; CREATE POLICY p ON t USING (id = 2);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    let project = reading(&database, "tables = ['t']");
    project
        .run("run p.toml")
        .exits(1)
        .says("`row_security = true`");
    edit(&project, "['t']", "['t'], row_security = true");
    assert_eq!(run(&project), ids([2]));
}

#[test]
fn rows_that_move_to_another_topic_are_read_once() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (1)",
    );
    let project = reading(&database, "tables = ['*']");
    assert_eq!(run(&project), ids([1]));
    database.sql("INSERT INTO t VALUES (2), (11); ALTER TABLE t DETACH PARTITION low");
    assert_eq!(run(&project), ids([2, 11]));
    database
        .sql("INSERT INTO t VALUES (12); ALTER TABLE t RENAME TO u; ALTER TABLE low RENAME TO old");
    assert_eq!(run(&project), ids([12]));

    database.sql("CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (21)");
    assert_eq!(run(&project), ids([21]));
    database.sql("ALTER TABLE u ATTACH PARTITION new DEFAULT");
    assert_lost(&project, "read as public.new");
    project.run("seek p.toml public.u=latest").exits(0);
    database.sql("INSERT INTO u VALUES (22)");
    assert_eq!(run(&project), ids([22]));
}
