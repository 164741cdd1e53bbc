//! Which files `path` finds.

use super::*;

#[test]
fn globs_find_their_files_in_order() {
    let cases: [(&str, &[&str]); 9] = [
        ("*.log", &["a.log", "b [1].log"]),
        ("./x//*.log", &["x/c.log"]),
        (
            "**/*.log",
            &["a.log", "b [1].log", "x/c.log", "x/é [2]/d.log"],
        ),
        ("x/**", &["x/c.log", "x/é [2]/d.log"]),
        ("*/*/d.log", &["x/é [2]/d.log"]),
        ("a.{log,txt}", &["a.log", "a.txt"]),
        ("b [1].log", &["b [1].log"]),
        ("x/é [2]/*", &["x/é [2]/d.log"]),
        (".*", &[".hidden.log"]),
    ];
    for (glob, expected) in cases {
        let mut pipeline = Pipeline::new(glob, json!({}));
        for name in [
            "a.log",
            "a.txt",
            "b [1].log",
            ".hidden.log",
            "x/c.log",
            "x/é [2]/d.log",
            "x/.y/e.log",
        ] {
            pipeline.write(name, "line\n");
        }
        #[cfg(unix)]
        std::os::unix::fs::symlink("..", pipeline.path("x/é [2]/loop")).unwrap();
        let files: Vec<String> = pipeline.run().into_iter().map(|item| item.file).collect();
        assert_eq!(files, expected, "{glob}");
        assert_eq!(pipeline.run(), [], "{glob}");
    }
}

#[test]
fn a_path_that_finds_nothing_says_what_to_do() {
    for (path, advice) in [
        ("*.csv", "on_empty = \"ok\""),
        ("no/a", "on_empty"),
        ("x", "x/*"),
        ("x/", "x/*"),
        ("[a", "bad glob"),
    ] {
        let mut pipeline = Pipeline::new(path, json!({}));
        pipeline.write("x/a", "");
        let error = pipeline.try_open().unwrap_err();
        assert!(
            error.code == "invalid-config" && error.message.contains(advice),
            "{error}"
        );
    }
    let mut pipeline = Pipeline::new("no/*.csv", json!({"on_empty": "ok"}));
    assert_eq!(pipeline.turn(), (vec![], Progress::Finished));
}

#[test]
fn a_path_outside_the_grants_gives_the_line_to_add() {
    let opened = SourceRunner::<FileSource>::push(
        json!({"path": "in/*.csv"}),
        &testing::context(&[]),
        Resume::new(),
    );
    assert!(
        opened
            .err()
            .unwrap()
            .message
            .ends_with(r#"allow = { read = ["in"] }"#)
    );
}

#[test]
fn a_refused_file_does_not_hide_the_others() {
    let mut pipeline = Pipeline::new("*", json!({}));
    pipeline.write("a.gz", b"\x1f\x8b");
    pipeline.write("b", "b\n");
    let items = pipeline.run();
    assert!(items[0].text().starts_with("unsupported") && items[0].text().contains("a.gz"));
    assert_eq!(texts(&items[1..]), ["b"]);
}

#[test]
fn many_files_are_each_read_once() {
    let mut pipeline = Pipeline::new("*", json!({"follow": true}));
    let names: Vec<String> = (0..1500).map(|number| format!("{number:04}")).collect();
    names
        .iter()
        .for_each(|name| pipeline.write(name, format!("{name}\n")));
    pipeline.expect(&names.iter().map(String::as_str).collect::<Vec<_>>());
    pipeline.stop();
    pipeline.append("0700", "more\n");
    pipeline.expect(&["more"]);
}

#[test]
fn a_file_that_is_not_text_can_be_left_out_by_its_path() {
    let items = read("a", json!({}), b"%PDF-");
    assert!(items[0].text().ends_with("narrow `path` to leave it out"));
}

#[test]
fn a_bad_setting_is_named() {
    for (config, message) in [
        (json!({"folow": true}), "unknown setting `folow`"),
        (json!({"follow": 1}), "setting `follow`"),
        (json!({"header_line": "1"}), "setting `header_line`"),
        (json!({"encoding": "binary"}), "format = \"lines\""),
    ] {
        let error = Pipeline::new("a.csv", config).try_open().unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}
