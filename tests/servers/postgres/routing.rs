//! A template for `table`.

use serde_json::json;

use super::relay::{Fault, Relay};
use super::*;

const TWO: &str = "CREATE TABLE t_a (id int PRIMARY KEY); CREATE TABLE t_b (id int PRIMARY KEY)";
const ROWS: &str = "SELECT string_agg(t || id, ' ' ORDER BY t, id)
    FROM (SELECT 'a' t, id FROM t_a UNION ALL SELECT 'b', id FROM t_b) both_tables";

/// Its records name their tables by the field `to`, which goes to no column.
fn routing(database: &Database, template: &str, lines: &str, settings: &str) -> Project {
    let project = database.loading(lines, &format!("ignore = ['to'], {settings}"));
    edit(&project, "table = 't'", &format!("table = '{template}'"));
    project
}

fn lines<'a>(rows: impl IntoIterator<Item = (&'a str, u32)>) -> String {
    let line = |(to, id)| format!("{}\n", json!({ "to": to, "id": id }));
    rows.into_iter().map(line).collect()
}

fn on_missing_tables(response: &str) -> String {
    let rule = format!("{{ code = 'unknown-topic', stage = 'write', response = '{response}' }}");
    handler("rules", &format!("rules = [{rule}]"))
}

#[test]
fn rows_go_to_many_tables_once_across_kills() {
    let (tables, kills) = crate::sized((70, 6), (500, 20));
    let names: Vec<_> = (0..tables).map(|number| number.to_string()).collect();
    let create =
        |name| format!("CREATE TABLE t_{name} (CHECK (id % {tables} = {name})) INHERITS (t);");
    let database = Database::new(&format!(
        "CREATE TABLE t (id int); {}",
        names.iter().map(create).collect::<String>()
    ));
    let relay = Relay::new(&database);
    let project = routing(&relay.database, "t_{{ .to }}", "", "");
    let (mut random, step) = (fastrand::Rng::with_seed(8), tables * 3);
    for part in 0..kills {
        let ids = part * step..(part + 1) * step;
        project.append(
            "in/rows",
            lines(ids.map(|id| (&*names[(id % tables) as usize], id))),
        );
        let moments: [&[&str]; 3] = [&["COPY"], &["COPY", "UPDATE"], &["COPY", "COMMIT"]];
        let fault = [Fault::Freeze, Fault::CutReply][random.usize(..2)];
        relay.break_at(moments[part as usize % 3], fault);
        let running = project.start("run p.toml");
        relay.wait_for_trap();
        running.kill();
    }
    project.run("run p.toml").exits(0);
    relay.thaw();
    // Each subtransaction that wrote has left an id of its own, and there is none for each table.
    let counts = "SELECT count(*), count(DISTINCT id), count(DISTINCT xmin::text) < 40 FROM t";
    assert_eq!(database.sql(counts), format!("{0}|{0}|t", kills * step));
    assert_eq!(refusals(&project), [""; 0]);
}

#[test]
fn a_value_is_one_name_and_an_unusable_table_fails_only_its_own_records() {
    let longest = "x".repeat(63);
    let database = Database::new(&format!(
        r#"{TWO}; CREATE TABLE "T_a" (LIKE t_a INCLUDING ALL); CREATE TABLE {longest} (LIKE t_a INCLUDING ALL);
           CREATE SCHEMA s; CREATE TABLE s.t (LIKE t_a INCLUDING ALL);
           CREATE TABLE keyless (id int); CREATE TABLE other (n int PRIMARY KEY);
           CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY)"#
    ));
    database.admin("CREATE TABLE private (id int PRIMARY KEY)");
    let too_long = longest.clone() + "y";
    let cases = [
        ("", "invalid-record", "is empty"),
        ("../t_a", "invalid-record", "punctuation"),
        ("s\".\"t", "invalid-record", "punctuation"),
        ("t_a'; DROP TABLE t_b; --", "invalid-record", "punctuation"),
        ("t_a\0", "invalid-record", "control character"),
        (&too_long, "invalid-record", "too long"),
        ("pg_class", "invalid-record", "belongs to the system"),
        ("penstock_commits", "invalid-record", "is for commits"),
        ("notes", "invalid-record", "is for commits"),
        ("absent", "unknown-topic", "does not exist"),
        ("s.t", "unknown-topic", "keeps its capitals and dots"),
        ("T_B", "unknown-topic", "keeps its capitals and dots"),
        ("keyless", "unknown-topic", "no primary key"),
        ("other", "unknown-topic", "has no column \"id\""),
        ("private", "unknown-topic", "permission denied"),
        ("t_a_pkey", "unknown-topic", "cannot be used"),
        ("fleeting", "unknown-topic", "SET LOGGED"),
    ];
    let rows = (0..)
        .zip(&cases)
        .flat_map(|(id, case)| [(case.0, id), ("t_b", id)]);
    let rows = lines(rows.chain([("t_a", 1), ("T_a", 2), (&longest, 3)])) + &ids([4]);
    let settings = "key = ['id'], commit_table = 'notes'";
    let project = routing(&database, "{{ .to }}", &rows, settings);
    project.append("p.toml", on_missing_tables("continue"));
    project.run("run p.toml").exits(0).says("written 20");

    let letters = project.dead_letters("p.toml");
    assert_eq!(letters.len(), cases.len() + 1);
    let missing = ("", "invalid-record", "is missing");
    for (letter, (value, code, why)) in letters.iter().zip(cases.iter().chain([&missing])) {
        let message = letter["message"].as_str().unwrap();
        assert!(
            letter["code"] == *code && message.contains(why),
            "{value}: {letter}"
        );
    }
    let stored = format!(
        r#"SELECT (TABLE t_a), (TABLE "T_a"), (TABLE {longest}), (TABLE s.t), count(*) FROM t_b"#
    );
    assert_eq!(database.sql(&stored), "1|2|3|NULL|17");
}

#[test]
fn a_value_can_choose_the_schema_and_is_never_cut() {
    let longest = "s".repeat(63);
    let database = Database::new(&format!(
        "CREATE SCHEMA s_a; CREATE TABLE s_a.t (id int);
         CREATE SCHEMA {longest}; CREATE TABLE {longest}.t (id int)"
    ));
    let rows = lines([("_a", 1), (&longest, 2), (&longest[1..], 3)]);
    let project = routing(&database, "s{{ .to }}.t", &rows, "");
    project.run("run p.toml").exits(0);
    assert_eq!(refusals(&project), ["line 2 42622"]);
    let stored =
        format!("SELECT (TABLE s_a.t), (TABLE {longest}.t), count(*) FROM public.penstock_commits");
    assert_eq!(database.sql(&stored), "1|3|1");
}

#[test]
fn a_record_can_wait_for_its_table() {
    let database = Database::new("CREATE TABLE t_a (id int)");
    let rows = lines([("a", 1), ("b", 2), ("a", 3)]);
    let project = routing(&database, "t_{{ .to }}", &rows, "");
    project.append("p.toml", on_missing_tables("retry"));
    let running = project.start("run p.toml");
    running.wait_for_log("t_b does not exist");
    database.sql("CREATE TABLE t_b (id int)");
    running.finish().exits(0);
    assert_eq!(database.sql(ROWS), "a1 a3 b2");
}

#[test]
fn a_table_can_change_between_transactions() {
    let database = Database::new(TWO);
    let project = routing(&database, "t_{{ .to }}", &lines([("a", 1), ("b", 1)]), "");
    edit(&project, "'in/*',", "'in/*', follow = true,");
    project.append("p.toml", on_missing_tables("continue"));
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 2);
    database.sql("ALTER TABLE t_a ADD n int; DROP TABLE t_b");
    project.append(
        "in/rows",
        lines([("b", 2)]) + "{\"to\":\"a\",\"id\":2,\"n\":7}\n",
    );
    project.wait_for_read("p.toml", 4);
    running.stop().exits(0);
    assert_eq!(database.sql("TABLE t_a ORDER BY id"), "1|NULL\n2|7");
    assert_eq!(refusals(&project), ["line 3 42P01"]);
}

#[test]
fn foreign_keys_and_triggers_see_the_records_in_order() {
    // With the trigger, `t_a` counts on deferral while `t_b` is checked at once.
    let trigger = "CREATE TABLE audit (id int REFERENCES t_a DEFERRABLE);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$;
        CREATE TRIGGER note BEFORE INSERT ON t_a FOR EACH ROW EXECUTE FUNCTION note()";
    for more in ["", trigger] {
        let database = Database::new(&format!(
            "{TWO}; ALTER TABLE t_b ADD FOREIGN KEY (id) REFERENCES t_a INITIALLY DEFERRED; {more}"
        ));
        let rows = lines([("a", 1), ("b", 1), ("b", 2), ("a", 2), ("a", 3), ("b", 3)]);
        let project = routing(&database, "t_{{ .to }}", &rows, "");
        project.run("run p.toml").exits(0);
        assert_eq!(refusals(&project), ["line 3 23503"]);
        assert_eq!(database.sql(ROWS), "a1 a2 a3 b1 b3");
    }
}

#[test]
fn a_letter_is_superseded_only_in_its_own_table() {
    let database = Database::new(&format!("{TWO}; ALTER TABLE t_a ADD n int CHECK (n > 0)"));
    let bad = |id| format!("{}\n", json!({ "to": "a", "id": id, "n": 0 }));
    let rows = bad(1) + &bad(2) + &lines([("b", 1), ("a", 2)]);
    let project = routing(&database, "t_{{ .to }}", &rows, "key = ['id']");
    project.run("run p.toml").exits(0);
    database.sql("ALTER TABLE t_a DROP CONSTRAINT t_a_n_check");
    project.run("dead replay p.toml").exits(0);
    assert_eq!(database.sql("TABLE t_a ORDER BY id"), "1|0\n2|NULL");
    assert_eq!(refusals(&project), ["line 2 23514"]);
}

#[test]
fn a_pipeline_can_take_up_a_template_and_keeps_its_history() {
    let database = Database::new(TWO);
    let project = routing(&database, "t_a", &lines([("b", 1)]), "max_destinations = 1");
    project.run("run p.toml").exits(0);
    edit(&project, "'t_a'", "'t_{to}'");
    project.run("check p.toml").exits(2).says("two braces");
    edit(&project, "{to}", "{{ .to }}");
    project.append("in/rows", lines([("b", 2), ("a", 3)]));
    let stopped = project.run("run p.toml");
    stopped.says("raise `max_destinations`");
    edit(&project, "max_destinations = 1", "max_destinations = 2");
    project.run("run p.toml").exits(0);
    edit(&project, "t_{{ .to }}", "t_b");
    project.append("in/rows", lines([("a", 4)]));
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql(ROWS), "a1 a3 b2 b4");

    edit(&project, "t_b", "t_{{ .to }}");
    database.sql("UPDATE penstock_commits SET last_commit = split_part(last_commit, '-', 1)");
    project.run("run p.toml").exits(1).says("history-lost");
}

#[test]
fn a_dead_letter_that_names_no_table_is_not_lost() {
    let database = Database::new("CREATE TABLE t (id int)");
    let project = database.loading("{\"id\":\"bad\"}\n", "");
    let local = project.read("p.toml");
    let letters = database.sink("table = 'dead_{{ .to }}'");
    project.append("p.toml", letters.replace("[sink]", "[dead_letters]"));
    project.run("run p.toml").exits(1).says("needs `.to`");
    project.write("p.toml", local).run("run p.toml").exits(0);
    assert_eq!(refusals(&project), ["line 1 22P02"]);
}
