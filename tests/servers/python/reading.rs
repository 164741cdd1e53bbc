//! `file-source` reads what other programs write.

use crate::server::python;
use crate::support::*;

/// A pipeline that copies the files which this function of samples.py makes.
fn copying(function: &str, settings: &str) -> Project {
    let project = Project::new();
    project
        .write("samples.py", include_str!("samples.py"))
        .write("p.toml", file_source(settings) + &file_sink(""));
    let mut script = python();
    script
        .current_dir(project.path(""))
        .args(["samples.py", function]);
    assert!(script.status().unwrap().success());
    project
}

fn lines(project: &Project) -> Vec<String> {
    project.run("run p.toml").exits(0);
    project.read("out/lines").lines().map(Into::into).collect()
}

/// The same object with every member null.
fn nulls(row: &str) -> String {
    let row: serde_json::Map<_, _> = serde_json::from_str(row).unwrap();
    serde_json::Value::from_iter(row.keys().map(|name| (name, ()))).to_string()
}

/// With its members in the order in which [`nulls`] has them.
fn normal(row: &str) -> String {
    serde_json::from_str::<serde_json::Value>(row)
        .unwrap()
        .to_string()
}

#[test]
fn parquet_from_pyarrow_keeps_its_values() {
    let row = concat!(
        r#"{"flag":true,"small":-3,"u32":4294967295,"u64":18446744073709551615,"single":0.1,"#,
        r#""double":"-Infinity","total":-12.30,"wide":1111111111111111111111111111111111111111.5,"#,
        r#""text":"é\n\"","bytes":"/wA=","day":"2024-02-29","time":"23:59:07.120","#,
        r#""local":"2024-02-29T23:59:07.120","moment":"2024-02-29T23:59:07.120Z","#,
        r#""lists":[[1,null],[],null],"points":[{"x":1,"tags":["a"]},null,{"x":null,"tags":null}],"#,
        r#""map":{"7":"a","8":null}}"#,
    );
    let found = lines(&copying("arrow_types", ""));
    assert_eq!(found[0], row);
    assert_eq!(normal(&found[1]), nulls(row));
    assert_eq!(
        found[2..],
        [r#"{"old":"1500-02-28T23:59:07.120","total":1.50}"#]
    );
}

#[test]
fn parquet_reads_alike_in_every_codec_and_version_of_page() {
    let row = |n: usize| {
        format!(
            r#"{{"n":{n},"l":[{}]}}"#,
            vec![format!("\"{n}\""); n % 3].join(",")
        )
    };
    let expected: Vec<_> = (0..12).flat_map(|_| 0..1500).map(row).collect();
    assert!(lines(&copying("arrow_layouts", "")) == expected);
}

#[test]
fn files_from_duckdb_keep_their_values() {
    let row = concat!(
        r#"{"total":12.30,"wide":1.5000000000,"id":"0b0e6f4e-5f5c-4d3a-9c57-2f0e4a1b7c11","#,
        r#""moment":"2024-02-29T23:59:07.120Z","local":"2024-02-29T23:59:07.120","span":"P1M2DT0S","#,
        r#""doc":{"a":[1,2]},"nested":{"a":[1,null],"m":{"k":1}},"gap":null}"#,
    );
    let expected = [row, row, r#"{"a":1}"#, r#"{"a":2}"#];
    assert_eq!(lines(&copying("duckdb_types", "")), expected);
}

#[test]
fn avro_from_fastavro_keeps_its_values_in_every_codec() {
    let rows = [
        r#"{"total":-12.30,"day":"2024-02-29","moment":"2024-02-29T23:59:07.120Z","items":[{"x":1}],"map":{"k":1.5}}"#,
        r#"{"total":null,"day":null,"moment":null,"items":null,"map":null}"#,
    ];
    assert_eq!(lines(&copying("avro_types", "")), rows.repeat(4));
}

#[test]
fn a_workbook_keeps_its_types_and_loses_its_title() {
    let rows = [
        r#"{"id":1,"name":"a \"b\"\nc\\","paid":true,"price":12.3,"day":"2024-02-29","at":"2024-02-29T23:59:07.120","time":"08:30:00","took":"PT26H0S"}"#,
        r#"{"id":2,"name":"007","paid":null,"price":1e+20,"day":"2024-02-29","at":"2024-03-01T00:00:00","time":null,"took":null}"#,
    ];
    assert_eq!(lines(&copying("workbook_types", "")), rows);
}

#[test]
fn a_workbook_s_sheet_is_named_and_its_bad_rows_fail_alone() {
    let project = copying("workbook_faults", "");
    project
        .run("run p.toml")
        .exits(2)
        .says("sheet = \"Prices\"");
    let pipeline = file_source("sheet = 'Counts'") + &file_sink("");
    project.write("p.toml", &pipeline);
    project
        .run("run p.toml")
        .exits(1)
        .says("line 3 has a formula");

    project.write("p.toml", pipeline + &handler("skip", ""));
    assert_eq!(lines(&project), [r#"{"id":1,"n":5}"#, r#"{"id":4,"n":7}"#]);
    assert_eq!(project.dead_letters("p.toml").len(), 3);
}

#[test]
fn a_cut_or_damaged_file_gives_no_record() {
    let project = copying("damaged", "");
    for file in std::fs::read_dir(project.path("in")).unwrap() {
        let (file, own) = (file.unwrap(), Project::new());
        let name = file.file_name().into_string().unwrap();
        let reason = match name.split('.').next().unwrap() {
            "cut" => "is cut short",
            "bomb" => "has a page of over 128MiB",
            "other" => "no .xlsx workbook",
            _ => "is damaged",
        };
        let path = format!("in/{name}");
        own.write(&path, std::fs::read(file.path()).unwrap());
        // An old file is not waited for.
        let copy = std::fs::File::open(own.path(&path)).unwrap();
        copy.set_modified(std::time::UNIX_EPOCH).unwrap();
        own.write(
            "p.toml",
            file_source("") + &file_sink("") + &handler("skip", ""),
        );
        own.run("run p.toml").exits(1).says(reason);
        assert_eq!(own.read("out/lines"), "", "{name}");
    }
}
