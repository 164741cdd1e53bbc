//! A value arrives as it was meant, or is rejected with the setting that settles it.

use super::*;

/// Loads a CSV file, and gives the table and the message of each dead letter.
#[track_caller]
fn load(database: &Database, csv: &str, settings: &str) -> (String, Vec<String>) {
    database.sql("TRUNCATE t");
    let project = database.loading("", settings);
    project.write("in/rows.csv", csv).run("run p.toml").exits(0);
    (
        database.sql("TABLE t"),
        column(&project.dead_letters("p.toml"), "message"),
    )
}

#[test]
fn a_doubtful_value_names_the_setting_that_settles_it() {
    // The type, the cell, its setting, and what it then is.
    let cases = [
        ("date", "03/04/2024", "date_order", "2024-04-03"),
        ("day", "03.04.24", "date_order", "2024-04-03"),
        ("date", "Apr 3 49", "two_digit_years_from", "1949-04-03"),
        ("days", "{03/04/2024}", "date_order", "{2024-04-03}"),
        ("day[]", r#"["03/04/2024"]"#, "date_order", "{2024-04-03}"),
        ("daterange", "[03/04/2024,)", "date_order", "[2024-04-03,)"),
        (
            "datemultirange",
            "{[03/04/2024,)}",
            "date_order",
            "{[2024-04-03,)}",
        ),
        (
            "stay",
            "(a b,03/04/2024)",
            "date_order",
            r#"("a b",2024-04-03)"#,
        ),
        (
            "timestamp",
            "1709280000",
            "epoch_unit",
            "2024-03-01 08:00:00",
        ),
        (
            "timestamptz[]",
            "[1709280000]",
            "epoch_unit",
            r#"{"2024-03-01 08:00:00+00"}"#,
        ),
        ("interval", "90", "epoch_unit", "00:01:30"),
        (
            "timestamptz",
            "2024-07-01 10:00",
            "time_zone",
            "2024-07-01 08:00:00+00",
        ),
        (
            "timestamptz",
            "2024-10-27 02:30 Europe/Rome",
            "ambiguous_time",
            "2024-10-27 00:30:00+00",
        ),
        ("bytea", "/wA=", "binary", r"\xff00"),
        ("bytea[]", r#"["/wA="]"#, "binary", r#"{"\\xff00"}"#),
        ("jsonb", r#"{"a":1}"#, "json_strings", r#"{"a": 1}"#),
        ("numeric(10,2)", "1.005", "round", "1.01"),
        ("numeric(10,2)[]", "{1.005}", "round", "{1.01}"),
        ("price", "1.005", "round", "1.01"),
        ("numeric(5,-2)", "1250", "round", "1300"),
        ("varchar(2)", "ab ", "round", "ab"),
        ("\"char\"", "ab", "round", "a"),
        ("interval(1)", "PT1.26S", "round", "00:00:01.3"),
        ("interval day", "2 days 5 hours", "round", "2 days"),
        ("money", "1.005", "round", "$1.01"),
        ("real", "16777217", "round", "1.6777216e+07"),
        (
            "timestamp(0)",
            "2024-03-01 10:00:00.6",
            "round",
            "2024-03-01 10:00:01",
        ),
        ("date", "2024-03-01 23:00-05", "round", "2024-03-01"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|at| format!("c{at}")).collect();
    let columns = (names.iter().zip(&cases)).map(|(name, (of, ..))| format!("{name} {of}"));
    let database = Database::new(&format!(
        "CREATE DOMAIN day AS date; CREATE DOMAIN days AS day[]; CREATE DOMAIN price AS numeric(10,2);
         CREATE TYPE stay AS (place text, since day);
         ALTER ROLE CURRENT_USER SET TimeZone = 'Asia/Tokyo'; CREATE TABLE t ({})",
        columns.collect::<Vec<_>>().join(", ")
    ));
    let lines = (names.iter().zip(&cases))
        .map(|(name, (_, cell, ..))| format!("{}\n", serde_json::json!({ name: cell })));
    let project = database.loading(&("{}\n".to_owned() + &lines.collect::<String>()), "");
    project.run("run p.toml").exits(0).says("written 1,");
    let messages = column(&project.dead_letters("p.toml"), "message");
    for (message, (of, _, setting, _)) in messages.iter().zip(&cases) {
        assert!(message.contains(&format!("`{setting}")), "{of}: {message}");
    }

    let cells = cases.map(|(_, cell, ..)| format!("\"{}\"", cell.replace('"', "\"\"")));
    let csv = format!("{}\n{}\n", names.join(","), cells.join(","));
    let settings = "date_order = 'dmy', two_digit_years_from = 1930, epoch_unit = 's', \
        time_zone = 'Europe/Rome', ambiguous_time = 'earlier', binary = 'base64', \
        json_strings = 'parse', round = true";
    let expected = cases.map(|(.., meant)| meant).join("|");
    assert_eq!(load(&database, &csv, settings), (expected, vec![]));
}

#[test]
fn what_has_one_meaning_needs_no_setting() {
    let database = Database::new(
        "CREATE TABLE t (a date, b date, c timestamp, d timestamp[], e timestamptz, f time, g timetz,
             h numeric(10,2));
         ALTER ROLE CURRENT_USER SET TimeZone = 'UTC'",
    );
    let csv = "a,b,c,d,e,f,g,h\n25/03/2024,20240325,2024-03-01T10:00:00+02:00,\
               {2024-03-01T10:00+02},2024-03-01 10:00,10:00+02,10:00-03:30,1.500\n";
    let expected = "2024-03-25|2024-03-25|2024-03-01 08:00:00|{\"2024-03-01 08:00:00\"}|\
                    2024-03-01 10:00:00+00|08:00:00|10:00:00-03:30|1.50";
    assert_eq!(load(&database, csv, ""), (expected.to_owned(), vec![]));
}

#[test]
fn a_setting_may_be_for_one_column_or_come_from_the_url() {
    let database = Database::new("CREATE TABLE t (a date, b date, c timestamptz)");
    let project = database.loading(
        r#"{"a":"03/04/2024","b":"03/04/2024","c":"2024-03-01 09:00"}"#,
        "date_order = { b = 'mdy' }",
    );
    let options = "?options=-cDateStyle%3DDMY%20-cTimeZone%3DAsia/Tokyo";
    edit(&project, &database.url(), &(database.url() + options));
    project.run("run p.toml").exits(0);
    assert_eq!(
        database.sql("TABLE t"),
        "2024-04-03|2024-03-04|2024-03-01 00:00:00+00"
    );

    for (settings, expected) in [
        ("round = { d = true }", "no column \"d\""),
        ("time_zone = 'Europe/Atlantis'", "is no zone"),
        ("time_zone = 'UTC+2'", "is no zone"),
        ("epoch_unit = 'seconds'", "\"ms\""),
    ] {
        database
            .loading("", settings)
            .run("check p.toml")
            .exits(2)
            .says(expected);
    }
}

#[test]
fn a_rejected_null_marker_names_the_setting_of_the_source() {
    let database = Database::new("CREATE TABLE t (n int, day date, code char(1))");
    let csv = "n,day,code\n1,,a\n\\N,,a\n1,NULL,a\n1,,NULL\nx,,a\n";
    let (rows, messages) = load(&database, csv, "");
    assert_eq!(rows, "1|NULL|a");
    let names_it: Vec<_> = messages
        .iter()
        .map(|text| text.contains("`nulls = "))
        .collect();
    assert_eq!(names_it, [true, true, true, false], "{messages:?}");
}

#[test]
fn ignore_unknown_makes_no_row_of_nulls() {
    let database = Database::new("CREATE TABLE t (id int, order_no int)");
    let lines = "{\"id\":1,\"ID\":0,\"x\":0}\n{\"x\":2}\n{\"Id\":3,\"Order No\":4}\n{\"id\":5,\"orderNo\":6}\n";
    let project = database.loading(lines, "ignore_unknown = true");
    project.run("run p.toml").exits(0);
    assert_eq!(database.sql("TABLE t"), "1|NULL");
    let messages = column(&project.dead_letters("p.toml"), "message");
    assert!(messages[0].contains("nor for any other"), "{messages:?}");
    let renames = r#"rename = { "Id" = "id", "Order No" = "order_no" }"#;
    assert!(messages[1].contains(renames), "{messages:?}");
    assert!(
        messages[2].contains(r#""orderNo" = "order_no""#),
        "{messages:?}"
    );
}

#[test]
fn the_values_of_a_rejected_row_stay_out_of_the_log() {
    let database = Database::new(
        "CREATE TABLE t (id text UNIQUE, n int, day date, must text NOT NULL DEFAULT '', doc jsonb,
             CHECK (n > 0));
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF NEW.n = 7 THEN RAISE 'bad %', NEW USING ERRCODE = '23514'; END IF;
             IF NEW.n = 8 THEN PERFORM NEW.id::int; END IF; RETURN NEW; END $$;
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    // The log shows only the first few failures, so each has a run of its own.
    database.sql("INSERT INTO t VALUES ('hush')");
    for fields in [
        r#""n":1"#,
        r#""n":"hush""#,
        r#""day":"hush""#,
        r#""must":null"#,
        r#""doc":"hush\u0000""#,
        r#""n":0"#,
        r#""n":7"#,
        r#""n":8"#,
    ] {
        let project = database.loading(&format!("{{}}\n{{\"id\":\"hush\",{fields}}}\n"), "");
        let ended = project.run("run p.toml").exits(0).says("invalid-record");
        assert!(!ended.stderr.contains("hush"), "{}", ended.stderr);
        if fields == r#""n":1"# {
            let letters = project.dead_letters("p.toml");
            assert!(detail(&letters[0], "server_message").contains("(id)=(hush)"));
        }
    }
}
