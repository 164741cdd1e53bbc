//! The `jq` transform in a pipeline and in `try`: its failures, its file, and edits to it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::symlink;

use penstock::Spec;
use serde_json::json;

use crate::support::live::*;
use crate::support::*;

const FROM_FILE: &str = "file = 'clean.jq'";

/// The transform's table is last, so that more can be added to it.
fn pipeline(settings: &str) -> String {
    file_source("") + &file_sink("") + &handler("skip", "") + &transform("jq", settings)
}

fn follow(settings: &str) -> String {
    pipeline(settings).replace("'in/*', ", "'in/*', follow = true")
}

fn program(code: &str) -> String {
    format!("program = '{code}'")
}

#[test]
fn a_failing_record_goes_to_the_handlers_alone_with_the_place_and_the_path() {
    let project = Project::new();
    let input = r#"{"a":{"n":1}} {"a":{"n":"x"}} {"stop":true} broken {"a":{"n":4}} "#;
    project
        .write("in/a", input.replace(' ', "\n"))
        .write(
            "clean.jq",
            "if .stop then error(\"told to\") end\r\n| .a.n - 1\r\n",
        )
        .write("p.toml", pipeline(FROM_FILE));
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "0\n3\n");
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "position"), ["line 2", "line 3", "line 4"]);
    assert_eq!(
        column(&letters, "code"),
        ["invalid-record", "invalid-record", "malformed-record"]
    );
    let messages = column(&letters, "message");
    for (index, wanted) in [
        (0, "for the value at .a.n, at line 2, column "),
        (1, "told to, at line 1, column 15 of clean.jq"),
    ] {
        assert!(messages[index].contains(wanted), "{messages:?}");
    }
}

#[test]
fn a_mistake_fails_the_check_and_points_at_its_setting() {
    let project = Project::new();
    let large = format!(".{}", " ".repeat(1 << 20));
    project.write("in/a", "").write("large.jq", large);
    project
        .write("typo.jq", ".a\n| lenght")
        .write("empty.jq", "\n");
    project
        .write(".penstock/a.jq", ".")
        .write("out/a.jq", ".")
        .write("shared/a.jq", ".");
    project
        .write("good/a.jq", ".")
        .write("other.toml", "[[transform]]\nallow.write = ['shared']");
    symlink(".penstock/a.jq", project.path("private.jq")).unwrap();
    symlink("../good", project.path("out/link")).unwrap();
    let start =
        pipeline("").replace("config = {  }\n", "") + "[transform.config]\ninput = 'json'\n";
    let place = format!("p.toml:{}:", start.lines().count() + 1);
    for (setting, why) in [
        ("program = '.a | | .b'", "line 1, column 6 of `program`"),
        ("key = '$nope'", "there is no variable `$nope`"),
        ("headers.kind = '.['", "of the header \"kind\""),
        (
            "file = 'typo.jq'",
            "`lenght/0`, at line 2, column 3 of typo.jq",
        ),
        ("file = 'none.jq'", "none.jq: cannot read it"),
        ("file = 'empty.jq'", "is empty"),
        ("file = 'large.jq'", "larger than 1.0 MiB"),
        ("file = 'in'", "is not a regular file"),
        ("file = 'private.jq'", "lies within the state folder"),
        ("file = 'out/a.jq'", "p.toml covers \"out/a.jq\""),
        ("file = 'out/link/a.jq'", "which no plugin may change"),
        ("file = 'shared/a.jq'", "other.toml covers"),
    ] {
        project.write("p.toml", start.clone() + setting);
        project.run("check p.toml").exits(2).says(&place).says(why);
    }
    project.write("p.toml", start + "file = 'good/a.jq'");
    project.run("check p.toml").exits(0);
}

#[test]
fn a_program_that_breaks_a_limit_is_blamed_on_its_record() {
    for (code, limits, expected) in [
        ("until(false; .)", "cpu = '1s'", "plugin-out-of-cpu"),
        ("def f: 1 + f; f", "memory = '64MiB'", "plugin-crashed"),
        ("\"x\" * 1e8", "memory = '64MiB'", "plugin-out-of-memory"),
        (
            "(\"x\" * 1e5) as $x | repeat($x)",
            "memory = '64MiB'",
            "plugin-out-of-memory",
        ),
    ] {
        let project = Project::new();
        let settings = program(&format!("if . == 2 then {code} end"));
        project
            .write("in/a", numbers(1..=3))
            .write("p.toml", pipeline(&settings) + &format!("limits.{limits}"));
        project.run("run p.toml").exits(0).says("skipped 1");
        assert_eq!(project.read("out/lines"), "1\n3\n", "{code}");
        let letters = project.dead_letters("p.toml");
        assert_eq!(column(&letters, "value"), ["2"], "{code}");
        assert_eq!(column(&letters, "code"), [expected], "{code}");
    }
}

#[test]
fn an_edit_takes_over_while_records_flow_and_a_broken_one_does_not() {
    for (command, file) in [
        ("run p.toml", None),
        ("serve .", None),
        ("run p.toml", Some("programs/clean.jq")),
        ("serve .", Some("clean.jq")),
    ] {
        let project = Project::new();
        let edit = |code: &str| match file {
            Some(file) => project.write(file, code),
            None => project.write("p.toml", follow(&program(code))),
        };
        if let Some(file) = file {
            project.write("p.toml", follow(&format!("file = '{file}'")));
        }
        edit("[., 0]").write("in/a", "1\n");
        let process = project.start(command);
        project.wait_for_read("p.toml", 1);

        let mut count = 1;
        for (code, logged, times) in [
            ("[., 1]", "transform-1 now runs as edited", 1),
            ("[., 2", "refused the edit", 1),
            ("", "refused the edit", 2),
            ("[., 3]", "transform-1 now runs as edited", 2),
        ] {
            edit(code);
            wait_until(logged, || {
                let is_logged = process.count_in_log(logged) == times;
                project.append("in/a", numbers(count + 1..=count + 20));
                count += 20;
                is_logged
            });
        }
        project.wait_for_read("p.toml", count);
        let log = process.stop().exits(0).stderr;
        assert!(!log.contains("restarting"), "{log}");

        let output = project.read("out/lines");
        let pairs = output
            .lines()
            .map(|line| serde_json::from_str::<(u64, u8)>(line).unwrap());
        let (records, mut versions): (Vec<_>, Vec<_>) = pairs.unzip();
        assert!(records.into_iter().eq(1..=count), "the records differ");
        versions.dedup();
        assert_eq!(versions, [0, 1, 3]);
    }
}

/// Only Linux tells when a file is closed.
#[cfg(target_os = "linux")]
#[test]
fn half_a_program_does_not_take_over_even_if_it_is_valid() {
    let project = Project::new();
    let record = "{\"id\":1,\"pin\":2}\n";
    project.write("clean.jq", "{id}").write("in/a", record);
    let process = project
        .write("p.toml", follow(FROM_FILE))
        .start("run p.toml");
    project.wait_for_read("p.toml", 1);

    let mut file = File::create(project.path("clean.jq")).unwrap();
    file.write_all(b".id += 1").unwrap();
    process.wait_for_log("is still open for writing");
    project.append("in/a", record);
    project.wait_for_read("p.toml", 2);
    file.write_all(b" | del(.pin)").unwrap();
    drop(file);
    process.wait_for_log("transform-1 now runs as edited");
    project.append("in/a", record);
    project.wait_for_file("out/lines", "{\"id\":1}\n{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn serve_goes_on_from_a_failed_record_once_the_file_is_mended() {
    let project = Project::new();
    let strict = file_source("") + &transform("jq", FROM_FILE) + &file_sink("");
    project.write("in/a", "1\n\"2\"\n").write("p.toml", strict);
    let process = project.start("serve .");
    process.wait_for_log("clean.jq: cannot read it");
    project.write("clean.jq", ". - 1");
    process.wait_for_log("failed at in/a line 2");
    project.write("clean.jq", "tonumber - 1");
    project.wait_for_file("out/lines", "0\n1\n");
}

#[tokio::test]
async fn the_library_reads_the_file_too() {
    let project = Project::new();
    project
        .write("programs/a.jq", ". * 2")
        .write("in/a", "21\n");
    let (host, jq) = (project.host(), Spec::new("jq").set("file", "programs/a.jq"));
    let source = Spec::new("file-source")
        .set("path", "in/a")
        .allow_read("in");
    let sink = Spec::new("file-sink")
        .set("path", "out/lines")
        .allow_write("out");
    let (source, sink) = (host.source(&source).await, host.sink(&sink).await);
    let pipeline = host.pipeline("p", source.unwrap(), sink.unwrap());
    let pipeline = pipeline.transform(host.transform(&jq).await.unwrap());
    pipeline.run().await.unwrap();
    assert_eq!(project.read("out/lines"), "42\n");

    let refusal = host.transform(&jq.allow_write("programs")).await.err();
    assert!(refusal.unwrap().message.contains("no plugin may change"));
}

#[test]
fn try_takes_a_program_as_text_whatever_it_looks_like() {
    let project = Project::new();
    project.write("clean.jq", ".a");
    for (setting, expected) in [
        ("program={id}", "{\"id\":7}"),
        ("program=[.a]", "[2]"),
        ("program=1", "1"),
        ("program=\"id\"", "\"id\""),
        ("program=$__loc__.line", "1"),
        ("file=clean.jq", "2"),
    ] {
        let command = format!("try jq --json --set {setting}");
        let tried = project.run_with_input(&command, r#"{"id":7,"a":2}"#);
        assert_eq!(column(&tried.exits(0).json_lines(), "value"), [expected]);
    }
}

#[test]
fn try_runs_on_dead_letters_with_all_that_their_records_had() {
    let project = Project::new();
    let record = json!({
        "key": "k", "value": "\"2\"", "headers": [{ "name": "h", "value": "v" }], "timestamp": 5,
    });
    for topic in ["a", "b"] {
        let command = format!("produce {topic} --json");
        project
            .run_with_input(&command, record.to_string())
            .exits(0);
    }
    let pipeline = "[source]\nplugin = 'topic'\nconfig = { topics = ['a', 'b'], follow = false }\n"
        .to_owned()
        + &transform("jq", &program("."))
        + &transform("jq", FROM_FILE)
        + &file_sink("")
        + &handler("skip", "");
    project.write("p.toml", pipeline).write("clean.jq", ". - 1");
    project.run("run p.toml").exits(0).says("skipped 2");

    let all = "[.,$topic,$key,$headers.h,$timestamp]";
    let letters = project.run("dead list p.toml --json").stdout;
    let piped = format!("try jq --set program={all} --json");
    let own = "try p.toml --dead --json --step";
    project
        .run(&format!("{own} transform-2"))
        .exits(0)
        .says("failed 2");
    project.write("clean.jq", all);
    for tried in [
        project.run_with_input(&format!("{piped} --records"), &letters),
        project.run(&format!("{own} transform-2")),
    ] {
        let lines = tried.exits(0).json_lines();
        let mut values = column(&lines, "value");
        values.sort();
        assert_eq!(values, [r#"["2","a","k","v",5]"#, r#"["2","b","k","v",5]"#]);
        assert_eq!(column(&lines, "position"), ["record 1"; 2]);
    }
    assert_eq!(project.dead_letters("p.toml").len(), 2);

    project
        .run_with_input(&piped, &letters)
        .says("add --records");
    let other = project.run(&format!("{own} transform-1"));
    other.exits(0).says("passed 0, filtered 0, failed 0");
    let amended = "try p.toml --step transform-1 --set program=.+1";
    let tried = project.run_with_input(amended, "1").exits(0);
    assert_eq!(tried.stdout, "input line 1: passed 2\n");
    for (arguments, why) in [
        ("p.toml", "add --step transform-1 or transform-2"),
        ("p.toml --step sink", "no transform `sink`"),
        ("jq --dead", "need a pipeline file"),
    ] {
        project.run(&format!("try {arguments}")).exits(2).says(why);
    }
}

#[test]
fn variables_give_numbers_and_booleans_and_only_secrets_are_hidden() {
    let project = Project::new();
    let settings = r#"program = 'if . == 1 then error("true 7341 \($pin) \($mode)") else $pin end', vars = { pin = '${PIN}', mode = '${MODE:-plain}' }"#;
    let pipeline = file_source("follow = '${FOLLOW}'")
        + &transform("jq", settings)
        + &file_sink("max_record_bytes = '${MOST}'")
        + &handler(
            "budget",
            "max_skipped = '${MOST}', max_ratio = '${RATIO:-0.9}'",
        )
        + &handler("skip", "")
        + "[commit]\non_idle = '${ON_IDLE}'";
    project.write("in/a", "1\n2\n").write("p.toml", pipeline);
    let run = |follow: &str| {
        let mut command = project.command("run p.toml");
        command.envs([
            ("PIN", "90210"),
            ("MOST", "7341"),
            ("ON_IDLE", "true"),
            ("FOLLOW", follow),
        ]);
        Running::spawn(command).finish()
    };
    run("no")
        .exits(2)
        .says("must be of type boolean")
        .says("follow = '${FOLLOW}'");
    run("false").exits(0);
    assert_eq!(project.read("out/lines"), "\"90210\"\n");
    let message = column(&project.dead_letters("p.toml"), "message").remove(0);
    assert!(message.starts_with("true 7341 ${PIN} plain"), "{message}");
}
