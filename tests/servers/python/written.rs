//! pyarrow and DuckDB read what `file-sink` writes.

use serde_json::{Value, json};

use crate::server::python;
use crate::support::*;

/// For each glob, the `types` and `rows` that `pyarrow` and `duckdb` find. What JSON lacks is text.
pub fn tables(project: &Project, globs: &[&str]) -> Vec<Value> {
    let mut python = python();
    python.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/servers/python/tables.py"
    ));
    python.args(globs).current_dir(project.path(""));
    Running::spawn(python).finish().exits(0).json_lines()
}

/// Runs a pipeline of its own from `in` to `out/PATH`.
fn write(project: &Project, path: &str, settings: &str) {
    let name = crate::server::unique("p") + ".toml";
    let sink = file_sink(settings).replace("out/lines", &format!("out/{path}"));
    project.write(&name, file_source("") + &sink);
    project.run(&format!("run {name}")).exits(0);
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|it| format!("{it}\n")).collect()
}

/// A table cannot tell a null field from a missing one.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(without_nulls).collect(),
        Value::Object(members) => {
            let members = members.iter().filter(|it| !it.1.is_null());
            members
                .map(|(name, it)| (name.clone(), without_nulls(it)))
                .collect()
        }
        value => value.clone(),
    }
}

#[track_caller]
fn assert_rows(table: &Value, records: &[Value]) {
    for reader in ["pyarrow", "duckdb"] {
        let rows = table[reader]["rows"].as_array().unwrap();
        assert_eq!(rows.len(), records.len(), "{reader}");
        for (row, record) in rows.iter().zip(records) {
            assert_eq!(without_nulls(row), without_nulls(record), "{reader}");
        }
    }
}

#[test]
fn each_type_keeps_its_value() {
    // What `types` gives, the JSON, pyarrow's type, DuckDB's type, and the value in both as JSON.
    let table = r#"
        - | true | bool | BOOLEAN | true
        - | -9223372036854775808 | int64 | BIGINT | -9223372036854775808
        - | 18446744073709551616 | decimal128(38, 0) | DECIMAL(38,0) | "18446744073709551616"
        - | 0.1 | double | DOUBLE | 0.1
        - | "é\n\ud83d\ude00" | string | VARCHAR | "é\n😀"
        - | "2024-02-29" | string | VARCHAR | "2024-02-29"
        "int16" | -32768 | int16 | SMALLINT | -32768
        "int32" | 2147483647 | int32 | INTEGER | 2147483647
        "uint64" | 18446744073709551615 | uint64 | UBIGINT | 18446744073709551615
        "float32" | 1.5 | float | FLOAT | 1.5
        "float64" | 3 | double | DOUBLE | 3.0
        "decimal(12,2)" | -12.3 | decimal128(12, 2) | DECIMAL(12,2) | "-12.30"
        "decimal(38,9)" | "-12345678901234567890.5" | decimal128(38, 9) | DECIMAL(38,9) | "-12345678901234567890.500000000"
        "numeric" | 1.100 | string | VARCHAR | "1.100"
        "bytes" | "/wA=" | binary | BLOB | "b'\\xff\\x00'"
        "uuid" | "0b0e6f4e-5f5c-4d3a-9c57-2f0e4a1b7c11" | extension<arrow.uuid> | UUID | "0b0e6f4e-5f5c-4d3a-9c57-2f0e4a1b7c11"
        "date" | "1969-12-31" | date32[day] | DATE | "1969-12-31"
        "time" | "23:59:07.12" | time64[us] | TIME | "23:59:07.120000"
        "date-time" | "0001-02-03T04:05:06" | timestamp[us] | TIMESTAMP | "0001-02-03 04:05:06"
        "timestamp" | "1970-01-01T00:59:59.999999+01:00" | timestamp[us, tz=UTC] | TIMESTAMP WITH TIME ZONE | "1969-12-31 23:59:59.999999+00:00"
        "json" | [1,{"a":null}] | extension<arrow.json> | JSON | "[1,{\"a\":null}]"
        ["date"] | [null,"2024-02-29"] | list<element: date32[day]> | DATE[] | [null,"2024-02-29"]
        { a = "int16" } | {"a":1} | struct<a: int16> | STRUCT(a SMALLINT) | {"a":1}
        "map<int32>" | {"a":1,"b":null} | map<string, int32 | MAP(VARCHAR, INTEGER) | {"a":1,"b":null}"#;
    let cases = (table.lines().skip(1)).map(|line| Vec::from_iter(line.trim().split(" | ")));
    let cases = Vec::from_iter((0..).map(|index| format!("c{index}")).zip(cases));
    let members = cases
        .iter()
        .map(|(name, case)| format!("\"{name}\":{}", case[1]));
    let given = cases.iter().filter(|(_, case)| case[0] != "-");
    let types = String::from_iter(given.map(|(name, case)| format!("{name} = {},", case[0])));
    let project = Project::new();
    project.write(
        "in/a.jsonl",
        format!("{{{}}}\n{{}}\n", Vec::from_iter(members).join(",")),
    );
    write(&project, "a.parquet", &format!("types = {{ {types} }}"));

    let found = tables(&project, &["out/a.parquet"]).remove(0);
    for (name, case) in &cases {
        let in_arrow = found["pyarrow"]["types"][name].as_str().unwrap();
        assert!(in_arrow.starts_with(case[2]), "{case:?} {in_arrow}");
        assert_eq!(found["duckdb"]["types"][name], case[3]);
    }
    let value =
        |(name, case): &(String, Vec<&str>)| (name.clone(), case[4].parse::<Value>().unwrap());
    assert_rows(&found, &[cases.iter().map(value).collect(), json!({})]);
}

/// Any part of `full` may be null, missing or empty, and a list has several of its element.
fn variant(full: &Value, random: &mut fastrand::Rng) -> Value {
    match full {
        _ if random.u8(..6) == 0 => Value::Null,
        Value::Array(one) => (0..random.u8(..4))
            .map(|_| variant(&one[0], random))
            .collect(),
        Value::Object(members) => {
            let member = |(name, it): (&String, _)| (name.clone(), variant(it, random));
            without_nulls(&members.iter().map(member).collect())
        }
        Value::String(_) => ["", "a", "a,\"b\"\n", "é "][random.usize(..4)].into(),
        Value::Number(number) if number.is_f64() => (f64::from(random.i32(..)) / 8.0).into(),
        Value::Number(_) => random.i64(..).into(),
        _ => random.bool().into(),
    }
}

fn variants(full: &Value, count: usize) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let variants = std::iter::repeat_with(|| variant(full, &mut random));
    let variants = variants.filter(Value::is_object).take(count);
    [full.clone()].into_iter().chain(variants).collect()
}

#[test]
fn nested_records_survive_each_compression_and_rolling() {
    let item = json!({ "price": 0.5, "tags": ["a"], "grid": [[1]], "size": { "x": true } });
    let records = variants(&json!({ "id": 1, "items": [item], "one": item }), 1500);
    let project = Project::new();
    project.write("in/a.jsonl", lines(&records));
    let compressions = ["none", "snappy", "gzip", "zstd"];
    for name in compressions {
        let settings = format!("format = 'parquet', compression = '{name}', roll.size = '32KiB'");
        write(&project, &format!("{name}/"), &settings);
        assert!(project.path("out").join(name).read_dir().unwrap().count() > 2);
    }
    let globs = compressions.map(|name| format!("out/{name}/*"));
    for table in tables(&project, &globs.each_ref().map(String::as_str)) {
        assert_rows(&table, &records);
    }
}

#[test]
fn text_survives_each_compression() {
    let records = variants(
        &json!({ "id": 1, "on": true, "price": 0.5, "text": "a" }),
        3000,
    );
    let project = Project::new();
    project.write("in/a.jsonl", lines(&records));
    let paths = [
        "a.csv",
        "b.csv.gz",
        "c.csv.zst",
        "d.jsonl.gz",
        "e.jsonl.zst",
    ];
    // Small files are compressed in several pieces.
    paths
        .iter()
        .for_each(|path| write(&project, path, "roll.size = '16KiB'"));
    let globs = paths.map(|path| format!("out/{}", path.replacen('.', "*.", 1)));
    for table in tables(&project, &globs.each_ref().map(String::as_str)) {
        assert_rows(&table, &records);
        assert_eq!(table["duckdb"]["types"]["price"], "DOUBLE");
    }
}

#[test]
fn fields_that_come_late_are_kept() {
    let record = |id| match id {
        ..1000 => json!({ "id": id, "late": null }),
        1000..2000 => json!({ "id": id, "late": "text" }),
        _ => json!({ "id": id, "new": { "list": [id] } }),
    };
    let (project, records) = (Project::new(), Vec::from_iter((0..3000).map(record)));
    project.write("in/a.jsonl", lines(&records));
    write(&project, "a.parquet", "roll.size = '12KiB'");
    assert_rows(&tables(&project, &["out/*"])[0], &records);
}
