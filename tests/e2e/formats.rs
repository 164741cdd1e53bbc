//! How `file-source` reads what is in a file.

use crate::support::*;

/// A pipeline that copies one file.
fn copying(name: &str, content: impl AsRef<[u8]>, settings: &str) -> Project {
    let project = Project::new();
    project
        .write(&format!("in/{name}"), content)
        .write("p.toml", file_source(settings) + &file_sink(""));
    project
}

#[test]
fn an_ambiguous_file_stops_and_the_setting_that_it_names_reads_it() {
    for (name, text, settings, expected) in [
        (
            "a.csv",
            "7,2023-11-05\n8,2023-11-06\n",
            "header_line = 0, columns = ['n', 'day']",
            r#"{"n":"7","day":"2023-11-05"} {"n":"8","day":"2023-11-06"} "#,
        ),
        (
            "a.tsv",
            "n\tsize\n1\t\"big\n2\t9\"\n",
            "quoting = false",
            r#"{"n":"1","size":"\"big"} {"n":"2","size":"9\""} "#,
        ),
        (
            "a.csv",
            "n,note\n\\N,\"a\\\"b\"\n",
            r"escape = '\', nulls = ['\N']",
            r#"{"n":null,"note":"a\"b"} "#,
        ),
    ] {
        let project = copying(name, text, "");
        let named = settings.split(',').next().unwrap();
        project.run("run p.toml").says(named);
        assert_eq!(project.status("p.toml")["state"], "failed");
        assert_eq!(project.read("out/lines"), "");
        project.write("p.toml", file_source(settings) + &file_sink(""));
        project.run("run p.toml").exits(0);
        assert_eq!(project.read("out/lines").replace('\n', " "), expected);
    }
}

#[test]
fn titles_repeated_headers_and_padding_leave_only_the_records() {
    let export = |row| format!("Parts,June,\npart,bin,count\n{row}\n");
    let text = export(r#"bolt, "A",4"#) + &export(r#" "nut",B,5"#);
    let project = copying("a.csv", text, "");
    project.run("run p.toml").exits(0);
    assert_eq!(
        project.read("out/lines"),
        "{\"part\":\"bolt\",\"bin\":\"A\",\"count\":\"4\"}\n{\"part\":\"nut\",\"bin\":\"B\",\"count\":\"5\"}\n"
    );
}

#[test]
fn a_hole_larger_than_the_plugin_s_memory_is_passed_over() {
    let project = copying("a.log", "", "");
    let file = std::fs::File::create(project.path("in/a.log")).unwrap();
    file.set_len(300 << 20).unwrap();
    project.append("in/a.log", "one\ntwo\n");
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "one\ntwo\n");
}

#[test]
fn a_binary_file_is_refused_even_where_bad_records_are_skipped() {
    let project = copying("a", b"Obj\x01\nsome text\n", "");
    project.append("p.toml", handler("skip", ""));
    project.run("run p.toml").exits(1).says("is an Avro file");
    assert_eq!(project.read("out/lines"), "");
}

#[test]
fn a_schema_registry_s_framing_is_named() {
    for (plugin, settings) in [("json", ""), ("jq", "program = '.'")] {
        let project = copying("a.bin", b"\0\0\0\0\x05{\"n\":1}\n", "");
        project.append("p.toml", transform(plugin, settings));
        let run = project.run("run p.toml").exits(1);
        run.says("five-byte framing").says("the `decode` transform");
    }
}
