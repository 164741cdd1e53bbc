//! What becomes of each record.

use std::collections::BTreeMap;

use serde_json::json;

use super::relay::Relay;
use super::*;

/// Loads `lines` both by COPY and by statements, and gives the one outcome.
#[track_caller]
fn load(columns: &str, lines: &[&str], query: &str) -> (String, Vec<String>) {
    let [first, second] = ["", "ALTER TABLE t ENABLE ROW LEVEL SECURITY"].map(|hindrance| {
        let database = Database::new(&format!(
            "CREATE DOMAIN short AS varchar(3) CHECK (VALUE <> 'no');
             CREATE TYPE mood AS ENUM ('glad');
             CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
             CREATE TABLE t ({columns}); {hindrance}"
        ));
        let project = database.loading(&lines.join("\n"), "");
        project.run("run p.toml").exits(0);
        (database.sql(query), refusals(&project))
    });
    assert_eq!(first, second);
    first
}

#[test]
fn values_arrive_exactly() {
    let columns = "big bigint, exact numeric, whole int, text text, doc jsonb, raw json, \
                   list text[], grid int[], docs jsonb[], yes bool, at timestamptz, bytes bytea";
    let line = r#"{"big":-9223372036854775808, "exact":123456789012345678901234567890.000000000001,
        "whole":3.0e2, "text":"\\.\t'); DROP TABLE t; --\r\n\\N é\ud834\udd1e",
        "doc":{"a":[1e30,null]}, "raw":{"b": 1.0}, "list":["a,\"b\"\\",null,"NULL",""],
        "grid":[[1,2],[3,null]], "docs":[[1],"x"], "yes":true, "at":"2024-02-29T23:30:00+01:00",
        "bytes":"\\x00ff"}"#;
    let expected = [
        "-9223372036854775808",
        "123456789012345678901234567890.000000000001",
        "300",
        "\\.\t'); DROP TABLE t; --\r\n\\N é𝄞",
        r#"{"a": [1000000000000000000000000000000, null]}"#,
        r#"{"b": 1.0}"#,
        r#"{"a,\"b\"\\",NULL,"NULL",""}"#,
        "{{1,2},{3,NULL}}",
        r#"{[1],"\"x\""}"#,
        "t",
        "2024-02-29 22:30:00+00",
        r"\x00ff",
    ];
    let outcome = load(columns, &[&line.replace('\n', "")], "TABLE t");
    assert_eq!(outcome, (expected.join("|"), vec![]));
}

#[test]
fn a_long_batch_has_the_same_outcome_wherever_an_odd_row_stands() {
    for (odd, sum, sqlstate) in [
        (r#"{"id":1,"n":1}"#, "999|999", Some("23505")),
        (r#"{"id":"x","n":1}"#, "999|999", Some("22P02")),
        (r#"{"id":0}"#, "1000|1006", None),
    ] {
        for place in [2, 1000] {
            let mut lines = Vec::from_iter((1..=1000).map(|id| format!(r#"{{"id":{id},"n":1}}"#)));
            lines[place - 1] = odd.to_owned();
            let lines = Vec::from_iter(lines.iter().map(String::as_str));
            let columns = "id int PRIMARY KEY, n int DEFAULT 7";
            let outcome = load(columns, &lines, "SELECT count(*), sum(n) FROM t");
            let refused = Vec::from_iter(sqlstate.map(|it| format!("line {place} {it}")));
            assert_eq!(outcome, (sum.to_owned(), refused));
        }
    }
}

#[test]
fn missing_null_and_empty_are_told_apart() {
    let (rows, refused) = load(
        "id int GENERATED ALWAYS AS IDENTITY, n int DEFAULT 7, s text DEFAULT 'd', m mood, \
         twice int GENERATED ALWAYS AS (n * 2) STORED",
        &[
            "{}",
            r#"{"n":null,"s":null}"#,
            r#"{"n":"","s":"","m":""}"#,
            r#"{"id":50,"n":"4","s":{"a":[1]},"m":"glad"}"#,
            r#"{"twice":2}"#,
            r#"{"N":2}"#,
        ],
        "TABLE t",
    );
    let expected =
        "1|7|d|NULL|14\n2|NULL|NULL|NULL|NULL\n3|NULL||NULL|NULL\n50|4|{\"a\":[1]}|glad|8";
    assert_eq!(rows, expected);
    assert_eq!(refused, ["line 5 428C9", "line 6 42703"]);
}

#[test]
fn a_bad_row_is_rejected_alone_with_its_sqlstate() {
    let mut random = fastrand::Rng::with_seed(8);
    let noise: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    let cases = [
        ("id", json!(0), "23505"),
        ("id", json!(null), "23502"),
        ("id", json!("seven"), "22P02"),
        ("id", json!(1.5), "22P02"),
        ("id", json!(1_u64 << 40), "22003"),
        ("id", json!(-1), "23514"),
        ("code", json!("four"), "22001"),
        ("short", json!("four"), "22001"),
        ("short", json!("no"), "23514"),
        ("price", json!(100), "22003"),
        ("text", json!("a\0b"), "22021"),
        ("text", json!(noise), "54000"),
        ("doc", json!({ "a": "\0" }), "22P05"),
        ("day", json!("2023-02-29"), "22008"),
        ("words", json!("'open"), "42601"),
        ("parent", json!(2), "23503"),
        ("late", json!(0), "23505"),
    ];
    let good = |id: usize| {
        json!({
            "id": id, "code": "abc", "short": "abc", "price": 1, "text": "", "doc": 1,
            "day": "2024-02-29", "words": "a", "parent": 1, "late": id,
        })
    };
    let (mut lines, mut expected) = (vec![good(0).to_string()], Vec::new());
    for (field, value, sqlstate) in &cases {
        let mut bad = good(lines.len());
        bad[field] = value.clone();
        expected.push(format!("line {} {sqlstate}", lines.len() + 1));
        lines.extend([bad.to_string(), good(lines.len() + 1).to_string()]);
    }
    let (rows, refused) = load(
        "id int PRIMARY KEY CHECK (id >= 0), code varchar(3), short short, price numeric(3, 1), \
         text text, doc jsonb, day date, words tsvector, UNIQUE (text, id), \
         parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED, \
         late int UNIQUE DEFERRABLE INITIALLY DEFERRED",
        &lines.iter().map(String::as_str).collect::<Vec<_>>(),
        "SELECT count(*), max(id % 2) FROM t",
    );
    assert_eq!(refused, expected);
    assert_eq!(rows, format!("{}|0", cases.len() + 1));
}

#[test]
fn a_trigger_can_refuse_a_row_and_can_count_on_deferral() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY);
         CREATE TABLE audit (id int REFERENCES t DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             RAISE NOTICE '%', repeat('chatter', 10000);
             INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$;
         CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.id % 100 = 13 THEN RAISE 'unlucky'; END IF; RETURN NEW; END $$;
         CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
         CREATE CONSTRAINT TRIGGER judge AFTER INSERT ON t DEFERRABLE INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION judge()",
    );
    let project = database.loading(&ids(1..=120), "");
    project.run("run p.toml").exits(0);
    assert_eq!(refusals(&project), ["line 13 P0001", "line 113 P0001"]);
    assert_eq!(
        database.sql("SELECT count(*) FROM t JOIN audit USING (id)"),
        "118"
    );
}

#[test]
fn a_record_that_the_table_drops_does_not_count_as_written() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.id IN (4, 5) THEN RETURN NULL; END IF; RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
        CREATE POLICY most ON t USING (true);
        CREATE POLICY keep ON t AS RESTRICTIVE FOR DELETE USING (id <> 2);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY";
    let upserts = [
        r#"{"id":3,"n":1}"#,
        r#"{"id":3}"#,
        r#"{"id":4,"n":1}"#,
        r#"{"id":5}"#,
    ];
    let records = (upserts.iter().map(|value| json!({ "value": value })))
        .chain(["1", "2", "9"].map(|key| json!({ "key": key, "value": null })));
    let records: String = records.map(|record| format!("{record}\n")).collect();
    for (trusts, expected) in [
        (
            false,
            &["record 3 02000", "record 4 02000", "record 6 02000"][..],
        ),
        (true, &[]),
    ] {
        let database = Database::new(schema);
        let project = Project::new();
        let source = topic_source("topic = 'changes', follow = false");
        let sink = database.sink(&format!(
            "table = 't', key = ['id'], trust_triggers = {trusts}"
        ));
        project.write("p.toml", source + &sink + &handler("skip", ""));
        project
            .run_with_input("produce changes --json", &records)
            .exits(0);
        project.run("run p.toml").exits(0);
        assert_eq!(refusals(&project), expected);
        assert_eq!(database.sql("TABLE t ORDER BY id"), "2|0\n3|1");
    }
}

#[test]
fn many_bad_rows_take_few_round_trips_and_subtransactions() {
    let database = Database::new("CREATE TABLE t (id int NOT NULL)");
    let relay = Relay::new(&database);
    let line = |id: u32| match id % 7 {
        0 => "{\"id\":\"\"}\n".to_owned(),
        3 => "{\"id\":\"fast\"}\n".to_owned(),
        _ => ids([id]),
    };
    let project = (relay.database).loading(&(0..3500).map(line).collect::<String>(), "");
    project.run("run p.toml").exits(0).says("written 2500");
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters[..2], "code"), ["invalid-record"; 2]);
    assert_eq!([0, 1].map(|at| detail(&letters[at], "column")), ["id"; 2]);
    // Each subtransaction that wrote has left an id of its own on its rows.
    assert_eq!(
        database.sql("SELECT count(DISTINCT xmin::text) < 10 FROM t"),
        "t"
    );
    assert!(relay.pieces() < 100, "{}", relay.pieces());

    // Conflicts show only on writing.
    database.sql("CREATE UNIQUE INDEX ON t (id)");
    let before = relay.pieces();
    let project = relay.database.loading(&ids(0..3500), "");
    project.run("run p.toml").exits(0).says("written 1000");
    assert!(relay.pieces() - before < 150, "{}", relay.pieces() - before);
}

#[test]
fn upserts_and_tombstones_act_as_if_one_by_one() {
    let database = Database::new(
        "CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n >= 0) DEFAULT 0, tag int UNIQUE)",
    );
    let mut random = fastrand::Rng::with_seed(8);
    let mut table: BTreeMap<u32, (i32, Option<u32>)> = BTreeMap::new();
    let (mut records, mut expected) = (String::new(), Vec::new());
    for number in 1..=3000 {
        let id = random.u32(..40);
        // Faults are dense in some stretches and rare in others.
        let mut is_odd = || random.usize(..if number / 500 % 2 == 0 { 4 } else { 200 }) == 0;
        let (is_negative, is_garbled, is_tagged) = (is_odd(), is_odd(), is_odd());
        let (mut key, mut value) = (json!(null), json!({ "id": id }));
        if random.bool() {
            value["id"] = json!(format!("0{id}"));
        }
        let (mut n, mut tag) = table.get(&id).copied().unwrap_or((0, None));
        if is_negative || random.bool() {
            n = if is_negative { -1 } else { number };
            value["n"] = json!(n);
        }
        if is_tagged {
            tag = Some(random.u32(..8));
            value["tag"] = json!(tag);
        }
        let is_taken = |(other, row): (&u32, &(i32, _))| *other != id && row.1 == tag;
        let refusal = if random.u32(..8) == 0 {
            key = json!([id.to_string(), format!("{{\"id\":{id}}}")][random.usize(..2)]);
            value = json!(null);
            table.remove(&id);
            None
        } else if is_garbled {
            value["tag"] = json!("?");
            Some("22P02")
        } else if is_negative {
            Some("23514")
        } else if is_tagged && table.iter().any(is_taken) {
            Some("23505")
        } else {
            table.insert(id, (n, tag));
            None
        };
        expected.extend(refusal.map(|sqlstate| format!("record {number} {sqlstate}")));
        let value = (!value.is_null()).then(|| value.to_string());
        records += &format!("{}\n", json!({ "key": key, "value": value }));
    }

    let project = Project::new();
    let source = topic_source("topic = 'changes', follow = false");
    let sink = database.sink("table = 't', key = ['id']");
    project.write("p.toml", source + &sink + &handler("skip", ""));
    project
        .run_with_input("produce changes --json", records)
        .exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(refusals(&project), expected);
    let rows = table.iter().map(|(id, (n, tag))| match tag {
        Some(tag) => format!("{id}|{n}|{tag}"),
        None => format!("{id}|{n}|NULL"),
    });
    let rows = rows.collect::<Vec<_>>().join("\n");
    assert_eq!(database.sql("TABLE t ORDER BY id"), rows);
}

#[test]
fn names_are_quoted_and_objects_may_be_sparse() {
    let columns: String = (0..9).map(|bit| format!(", b{bit} int")).collect();
    let database = Database::new(&format!(
        r#"CREATE SCHEMA "A b"; CREATE TABLE "A b"."excluded"
           ("select" int, "x"";--" text DEFAULT 'k', PRIMARY KEY ("select", "x"";--"){columns})"#
    ));
    let line = |id: u32| {
        let mut object = json!({ "id": id, "x\";--": "k", "junk": 1 });
        for bit in (0..9).filter(|bit| id >> bit & 1 == 1) {
            object[format!("b{bit}")] = json!(1 << bit);
        }
        format!("{object}\n")
    };
    let settings = r#"key = ['select', 'x";--'], rename = { id = 'select' }, ignore = ['junk']"#;
    let project = database.loading(
        &(0..512).chain(0..512).map(line).collect::<String>(),
        settings,
    );
    edit(&project, "table = 't'", r#"table = '"A b".EXCLUDED'"#);
    project.run("run p.toml").exits(0).says("written 1024");
    let sum: String = (0..9).map(|bit| format!("+ coalesce(b{bit}, 0)")).collect();
    let sound = format!(r#"SELECT count(*) FROM "A b".excluded WHERE "select" = 0 {sum}"#);
    assert_eq!(database.sql(&sound), "512");
}

#[test]
fn a_column_can_be_added_while_it_runs() {
    let database = Database::new("CREATE TABLE t (id int)");
    let project = database.following(&ids([1]), "");
    let running = project.start("run p.toml");
    database.wait_for_sql("TABLE t", "1");
    database.sql("ALTER TABLE t ADD note text");
    project.append("in/rows", "{\"id\":2,\"note\":\"new\"}\n");
    database.wait_for_sql("TABLE t", "1|NULL\n2|new");
    running.stop().exits(0);
}

#[test]
fn a_replay_does_not_overwrite_a_newer_row() {
    let database =
        Database::new("CREATE TABLE t (id int PRIMARY KEY, n int CONSTRAINT small CHECK (n < 10))");
    let project = Project::new();
    let source = topic_source("topic = 'changes', follow = false");
    let sink = database.sink("table = 't', key = ['id']");
    project.write("p.toml", source + &sink + &handler("skip", ""));
    let deliver = |records: &[Value]| {
        let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
        project
            .run_with_input("produce changes --json", lines)
            .exits(0);
        project.run("run p.toml").exits(0);
    };
    let row = |id: Value, n: u32| json!({ "value": json!({ "id": id, "n": n }).to_string() });
    // The later records spell their keys differently, and one shares its letter's commit.
    deliver(&[
        row(json!(1), 11),
        row(json!(2), 12),
        row(json!(3), 3),
        row(json!(3), 13),
        row(json!("01"), 1),
    ]);
    deliver(&[json!({ "key": "2", "value": null })]);

    let letters = project.dead_letters("p.toml");
    let superseded = letters.iter().map(|letter| letter["superseded"] == true);
    assert_eq!(superseded.collect::<Vec<_>>(), [true, true, false]);
    database.sql("ALTER TABLE t DROP CONSTRAINT small");
    project.run("dead replay p.toml").exits(0);
    assert_eq!(database.sql("TABLE t ORDER BY id"), "1|1\n3|13");
    assert_eq!(refusals(&project), ["record 1 23514", "record 2 23514"]);
}
