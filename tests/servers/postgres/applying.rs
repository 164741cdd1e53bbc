//! `input = "changes"`, from files of change events.

use serde_json::json;

use super::*;

const DEBEZIUM_SOURCE: &str = include_str!("debezium/source.sql");
const DEBEZIUM_EVENTS: &str = include_str!("debezium/events.jsonl");

/// One line. `more` are further members of the event.
fn event(op: &str, table: &str, before: Value, after: Value, mut more: Value) -> String {
    more["op"] = op.into();
    (more["before"], more["after"]) = (before, after);
    more["source"] = json!({ "connector": "postgresql", "schema": "public", "table": table });
    format!("{more}\n")
}

fn insert(table: &str, row: Value) -> String {
    event("c", table, Value::Null, row, json!({}))
}

fn update(table: &str, before: Value, after: Value) -> String {
    event("u", table, before, after, json!({}))
}

/// One that leaves `body` as it was.
fn touch(op: &str, row: Value) -> String {
    event(op, "t", Value::Null, row, json!({ "unchanged": ["body"] }))
}

fn delete(table: &str, row: Value) -> String {
    event("d", table, row, Value::Null, json!({}))
}

fn truncate(table: &str) -> String {
    event("t", table, Value::Null, Value::Null, json!({}))
}

/// Its `p.toml` applies these events, and skips the bad ones.
fn applying(database: &Database, events: &str, settings: &str) -> Project {
    let project = Project::new();
    let sink = database.sink(&format!("input = 'changes', {settings}"));
    project
        .write("in/rows", events)
        .write("p.toml", file_source("") + &sink + &handler("skip", ""));
    project
}

#[test]
fn folded_changes_end_as_they_would_one_by_one() {
    // A trigger that fires in a replica's session keeps the sink from folding.
    let watched =
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
        ALTER TABLE t ENABLE ALWAYS TRIGGER f";
    let mut random = fastrand::Rng::with_seed(17);
    let mut rows = std::collections::BTreeMap::from_iter((0..300).map(|id| (id, (0, 0))));
    let row = |id: u32, (n, body): (u32, u32)| json!({ "id": id, "n": n, "body": body });
    let mut events = String::from_iter(rows.iter().map(|(id, it)| insert("t", row(*id, *it))));
    for step in 1..3000 {
        let (id, other) = (random.u32(..400), random.u32(..400));
        match (rows.remove(&id), random.u32(..100)) {
            (None, _) => events += &insert("t", row(id, *rows.entry(id).or_insert((step, step)))),
            (Some(_), ..20) => events += &delete("t", json!({ "id": id })),
            (Some((_, body)), 20..23) if !rows.contains_key(&other) => {
                rows.insert(other, (step, body));
                events += &delete("t", json!({ "id": id }));
                events += &touch("c", json!({ "id": other, "n": step }));
            }
            (Some(old), 23..30) if !rows.contains_key(&other) => {
                rows.insert(other, (step, step));
                events += &update("t", row(id, old), row(other, (step, step)));
            }
            (Some((_, body)), ..65) => {
                rows.insert(id, (step, body));
                events += &touch("u", json!({ "id": id, "n": step }));
            }
            (Some(_), _) => {
                rows.insert(id, (step, step));
                events += &update("t", Value::Null, row(id, (step, step)));
            }
        }
    }
    let expected = rows
        .iter()
        .map(|(id, (n, body))| format!("{id}|{n}|{body}"));
    let expected = Vec::from_iter(expected).join("\n");
    for more in ["", watched] {
        let table = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, body int NOT NULL)";
        let database = Database::new(&format!("{table}; {more}"));
        let project = applying(&database, &events, "");
        project.run("run p.toml").exits(0);
        assert_eq!(refusals(&project), [""; 0]);
        assert_eq!(database.sql("TABLE t ORDER BY id"), expected);
    }
}

#[test]
fn each_kind_of_table_takes_its_changes() {
    let database = Database::new(
        r#"CREATE TABLE bare (n numeric, doc json, at point);
         CREATE TABLE swapped (id int PRIMARY KEY, name text UNIQUE);
         INSERT INTO swapped VALUES (1, 'a'), (2, 'b');
         CREATE TABLE "Odd ""One""" (id int GENERATED ALWAYS AS IDENTITY, code varchar(2) PRIMARY KEY,
             twice int GENERATED ALWAYS AS (id * 2) STORED, doc jsonb, day date, image bytea);
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parent);
         INSERT INTO heir VALUES (1)"#,
    );
    let bare = |n: &str| json!({ "n": n, "doc": "{\"a\":  1}", "at": null });
    let name =
        |id: u32, name: &str| update("swapped", Value::Null, json!({ "id": id, "name": name }));
    let odd = json!({ "id": 4, "code": "a", "twice": 8, "doc": null, "day": "-000043-03-15", "image": "AP8=" });
    let nulls = json!({ "json_nulls": { "before": [], "after": ["doc"] } });
    let events = [
        insert("bare", bare("1.0")).repeat(3),
        insert("bare", bare("1.00")),
        delete("bare", bare("1.0")),
        update("bare", bare("1.00"), bare("2")),
        name(1, "c") + &name(2, "a") + &name(1, "b"),
        insert("Odd \"One\"", odd.clone()),
        event("u", "Odd \"One\"", Value::Null, odd, nulls),
        insert("parent", json!({ "id": 1 })) + &delete("parent", json!({ "id": 1 })),
        insert("parent", json!({ "id": 2 }))
            + &truncate("parent")
            + &insert("parent", json!({ "id": 3 })),
        // Lines 17 to 21 are bad.
        delete("bare", bare("7")),
        insert("Odd \"One\"", json!({ "code": "long" })),
        insert("parent", json!({ "id": null })),
        "{\"id\":1}\n".to_owned(),
        insert("parent", json!({ "id": "007" })),
    ];
    let project = applying(&database, &events.concat(), "");
    project.run("run p.toml").exits(0);
    assert_eq!(
        refusals(&project),
        [
            "line 17 02000",
            "line 18 22001",
            "line 19 23502",
            "line 20 22032",
            "line 21 22P02"
        ]
    );
    for (query, expected) in [
        ("SELECT n FROM bare ORDER BY n", "1.0\n1.0\n2"),
        ("SELECT DISTINCT doc::text FROM bare", "{\"a\":  1}"),
        ("TABLE swapped ORDER BY id", "1|b\n2|a"),
        (r#"TABLE "Odd ""One""""#, r"4|a|8|null|0044-03-15 BC|\x00ff"),
        (
            "SELECT tableoid::regclass, id FROM parent ORDER BY id",
            "heir|1\nparent|3",
        ),
    ] {
        assert_eq!(database.sql(query), expected);
    }
}

#[test]
fn foreign_keys_and_triggers_do_not_act_on_a_copy() {
    let database = Database::new(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.id = 9; RETURN NEW; END';
         CREATE TRIGGER f BEFORE INSERT ON child FOR EACH ROW EXECUTE FUNCTION f()",
    );
    let parent = || insert("parent", json!({ "id": 1 }));
    let events = insert("child", json!({ "id": 1, "parent": 1 }))
        + &parent()
        + &truncate("parent")
        + &parent();
    let project = applying(&database, &events, "");
    project.run("check p.toml").says("GRANT SET ON PARAMETER");
    let refused = project.run("run p.toml").exits(1);
    database.admin(advice(&refused, "GRANT"));
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql("SELECT * FROM child, parent"), "1|1|1");
}

#[test]
fn a_replay_undoes_nothing_that_came_after_a_skipped_change() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int CONSTRAINT small CHECK (n < 10), body text);
         CREATE TABLE emptied (n int CONSTRAINT small CHECK (n < 10))",
    );
    let row = |id: u32, n: u32| json!({ "id": id, "n": n, "body": "b" });
    let bad = String::from_iter((1..=5).map(|id| insert("t", row(id, 10))));
    let first = [
        bad,
        touch("u", json!({ "id": 4, "n": 4 })),
        insert("emptied", json!({ "n": 10 })) + &truncate("emptied"),
        insert("emptied", json!({ "n": 11 })) + &insert("emptied", json!({ "n": 1 })),
    ];
    let project = applying(&database, &first.concat(), "");
    project.run("run p.toml").exits(0);
    let later = [
        update("t", Value::Null, row(1, 1)),
        delete("t", json!({ "id": 2 })),
        touch("u", json!({ "id": 5, "n": 5 })),
        // A snapshot has yet to bring this row.
        touch("u", json!({ "id": 6, "n": 6 })),
    ];
    project.append("in/rows", later.concat());
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql("TABLE t"), "1|1|b");

    database.sql("ALTER TABLE t DROP CONSTRAINT small; ALTER TABLE emptied DROP CONSTRAINT small");
    let summary = &project
        .run("dead replay p.toml --json")
        .exits(0)
        .json_lines()[0];
    let counts = ["delivered", "superseded", "unknown_key"].map(|name| &summary[name]);
    assert_eq!(counts, [6, 2, 1], "{summary}");
    assert_eq!(
        database.sql("TABLE t ORDER BY id"),
        "1|1|b\n3|10|b\n4|4|b\n5|5|b"
    );
    assert_eq!(database.sql("TABLE emptied ORDER BY n"), "1\n11");
}

#[test]
fn debezium_s_own_events_make_an_equal_copy() {
    let (source, copy) = (Database::new(DEBEZIUM_SOURCE), Database::new(""));
    let project = applying(&copy, DEBEZIUM_EVENTS, "create = true, key = ['id']");
    project.run("run p.toml").exits(0);
    for query in [COLUMNS, "TABLE items ORDER BY id", "TABLE log"] {
        assert_eq!(copy.sql(query), source.sql(query));
    }

    // A file has lost the records' keys.
    let keyless = Database::new("");
    let project = applying(&keyless, DEBEZIUM_EVENTS, "create = true");
    project.run("run p.toml").exits(1).says("ADD PRIMARY KEY");
}

#[test]
fn a_tombstone_deletes_the_row_of_a_delete_that_was_compacted_away() {
    let database = Database::new("CREATE TABLE t (id int PRIMARY KEY)");
    let events = String::from_iter((1..=2).map(|id| insert("t", json!({ "id": id }))));
    let project = applying(&database, &(events + "null\n"), "");
    let headers = r#"headers = { __db = '"public"', __table = '"t"' }"#;
    let keyed = format!("program = '.', key = '{{id: (.after.id // 1)}}', {headers}");
    project.append("p.toml", transform("jq", &keyed));
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql("TABLE t"), "2");
}

#[test]
fn tables_of_one_name_are_not_merged_unasked() {
    let database = Database::new("");
    let of = |db: &str, op: &str, id: u32| {
        let source = json!({ "connector": "mysql", "db": db, "table": "t" });
        format!(
            "{}\n",
            json!({ "op": op, "after": { "id": id }, "source": source })
        )
    };
    let events = of("a", "c", 1) + &of("b", "c", 2) + &of("a", "t", 0);
    let project = applying(&database, &events, "create = true");
    project
        .run("run p.toml")
        .exits(2)
        .says(r#"both "a.t" and "b.t""#);

    let database = Database::new("");
    let project = applying(&database, &events, "create = true, table = 't'");
    project.run("run p.toml").exits(0);
    assert_eq!(refusals(&project), ["line 3 0A000"]);
    assert_eq!(database.sql("TABLE t ORDER BY id"), "1\n2");
}

#[test]
fn change_events_are_not_taken_for_rows_unasked() {
    let database = Database::new("CREATE TABLE t (id int PRIMARY KEY)");
    let plain = insert("t", json!({ "id": 1 }));
    for (events, settings) in [
        (&*plain, ""),
        (&*plain, "key = ['id']"),
        (&*plain, "create = true"),
        (DEBEZIUM_EVENTS, ""),
    ] {
        let project = database.loading(events, settings);
        (project.run("run p.toml").exits(2)).says(r#"set `input = "changes"`"#);
        assert_eq!(refusals(&project), [""; 0]);
    }
    let project = database.loading(&plain, "create = true, input = 'rows'");
    edit(&project, "table = 't'", "table = 'audit'");
    project.run("run p.toml").exits(0);
    assert_eq!(
        database.sql("SELECT op, after FROM audit"),
        r#"c|{"id": 1}"#
    );
}
