//! `plugins`, `schema` and `completions`.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::support::*;

#[test]
fn plugins_lists_what_loads_and_what_does_not() {
    let project = Project::new();
    project
        .install("skip", "mine")
        .write("plugins/bad\u{1b}.wasm", "text");
    let listed = project.run("plugins").exits(0).stdout;
    let lines: Vec<_> = listed
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for start in [
        r"bad\u{1b} failed to load: plugins/bad\u{1b}.wasm is not WebAssembly",
        "file-sink sink 0.1.0 standard Writes",
        "mine handler 0.1.0 plugins/mine.wasm Keeps",
        "topic source 0.1.0 native",
        "topic sink 0.1.0 native",
    ] {
        assert!(
            lines.iter().any(|line| line.starts_with(start)),
            "{start}\n{listed}"
        );
    }
    let mine = project
        .run("plugins mine --json")
        .exits(0)
        .json_lines()
        .remove(0);
    assert_eq!(mine["hash"], hex::encode(Sha256::digest(guest("skip"))));
    for (name, transactional) in [("topic", "true"), ("pulsar", "false")] {
        let roles = project.run(&format!("plugins {name} --json")).json_lines();
        assert_eq!(column(&roles, "transactional"), ["false", transactional]);
    }
    project
        .run("plugins topc")
        .exits(2)
        .says("did you mean \"topic\"?");
}

#[test]
fn plugins_shows_each_setting_with_its_type_and_default() {
    let project = Project::new();
    for (name, wanted) in [
        (
            "file-sink",
            "  kind     sink, transactional\n  version  0.1.0\n  hash     ",
        ),
        (
            "file-sink",
            "settings:\n  path: string, required\n      The file to write.",
        ),
        (
            "stdout-sink",
            "\n  format: \"lines\" | \"envelope\", default \"lines\"\n",
        ),
        (
            "file-source",
            "\n  max_record_bytes: integer | string, default \"8MiB\"\n",
        ),
        ("json", "\n  required: list of string, default []\n"),
        ("budget", "\n  min_records: integer, default 100\n"),
        ("rules", "\n  rules: list of table, required\n"),
        (
            "rules",
            "\n      stage: \"read\" | \"transform\" | \"write\" | list of these\n",
        ),
        ("skip", "\nsettings: none\n"),
        ("topic", "\n\ntopic: "),
    ] {
        let shown = project.run(&format!("plugins {name}")).exits(0).stdout;
        assert!(shown.contains(wanted), "{wanted}\n{shown}");
    }
}

#[test]
fn the_schema_agrees_with_the_parser() {
    let project = Project::new();
    project.install("budget", "mine").write("in/a", "");
    let schema = project.run("schema").exits(0).json_lines().remove(0);
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:pipeline", schema).unwrap();
    let index = compiler.compile("urn:pipeline", &mut schemas).unwrap();

    let base = file_source("") + &file_sink("");
    let with = |more: &str| format!("{base}{more}");
    let sink = |table: &str| file_source("") + "[sink]\n" + table;
    let good = [
        include_str!("../../examples/orders/orders.toml").replace("*.csv", "*"),
        with("limits = { memory = '64 MiB', cpu = '1m 30s', call = '${TIME}' }"),
        with(
            "limits.memory = 100_000_000\n[commit]\ninterval = '0s'\nbytes = '1.5MB'\non_idle = false",
        ),
        with(&handler(
            "rules",
            "rules = [{ cause = ['fatal'], response = 'fail' }]",
        )),
        with(
            &(handler("mine", "max_skipped = 1")
                + "allow = { net = ['[::1]:80'], env = ['A'], stdout = true }"),
        ),
        with("[[transform]]\nplugin = 'json'"),
        with(
            &(handler("mine", "max_skipped = '${MOST:-1}'")
                + "[commit]\non_idle = '${IDLE:-true}'"),
        ),
        sink("plugin = 'topic'\nconfig = { topic = 'a', retention_age = '7days' }"),
    ];
    let bad = [
        file_source(""),
        with("[comit]"),
        with("[commit]\nevery = '1s'"),
        with("[commit]\ninterval = 5"),
        with("[commit]\ninterval = '5'"),
        with("[commit]\nbytes = 0"),
        with("limits.memory = 'plenty'"),
        with("limits.disk = 1"),
        with("keep_local = true"),
        with("[handler]\nplugin = 'skip'"),
        with("[[handler]]\nconfig = {}"),
        with("[[handler]]\nplugin = 'json'"),
        with("[[handler]]\nplugin = 'rules'"),
        with(&handler(
            "rules",
            "rules = [{ cause = 'luck', response = 'fail' }]",
        )),
        with(&handler("mine", "max_skiped = 1")),
        with(&(handler("skip", "") + "allow.read = 'in'")),
        with(&(handler("skip", "") + "allow.net = ['http://db:80']")),
        sink("plugin = 'topic'\nconfig = { topic = 'a', follow = true }"),
        sink("plugin = 'topic'\nconfig.topic = 'a'\nallow.stdout = true"),
    ];
    let cases = good.iter().map(|text| (text, true));
    for (text, is_good) in cases.chain(bad.iter().map(|text| (text, false))) {
        let mut check = project.write("p.toml", text).command("check p.toml");
        check.env("TIME", "9s");
        let checked = Running::spawn(check).finish();
        assert_eq!(
            checked.code,
            Some(if is_good { 0 } else { 2 }),
            "{text}\n{}",
            checked.stderr
        );
        let file: Value = toml::from_str(text).unwrap();
        let validated = schemas.validate(&file, index);
        assert_eq!(validated.is_ok(), is_good, "{text}\n{validated:#?}");
    }
}

/// The parser names the keys of a table when it meets another, so a new key cannot be forgotten.
#[test]
fn the_schema_has_every_key_that_the_parser_has() {
    let project = Project::new();
    let schema = project.run("schema").exits(0).json_lines().remove(0);
    let base = file_source("") + &file_sink("");
    for (text, pointer) in [
        (format!("zzz = 1\n{base}"), ""),
        (format!("{base}zzz = 1"), "/properties/sink"),
        (format!("{base}[commit]\nzzz = 1"), "/properties/commit"),
        (format!("{base}limits.zzz = 1"), "/$defs/limits"),
        (
            format!("{base}{}allow.zzz = 1", handler("skip", "")),
            "/$defs/allow",
        ),
    ] {
        let keys = schema.pointer(pointer).unwrap()["properties"].as_object();
        let keys: Vec<_> = keys.unwrap().keys().map(String::as_str).collect();
        let checked = project.write("p.toml", text).run("check p.toml");
        checked
            .exits(2)
            .says(&format!(", of: {}\n", keys.join(", ")));
    }
}

#[test]
fn the_completions_complete() {
    let project = Project::new();
    let script = project.run("completions bash").exits(0).stdout;
    let ask = "COMP_WORDS=(penstock try --conf) COMP_CWORD=2; _penstock penstock --conf try; echo $COMPREPLY";
    project.write("ask", script + ask);
    let mut bash = std::process::Command::new("bash");
    bash.arg(project.path("ask"));
    assert_eq!(
        Running::spawn(bash).finish().exits(0).stdout,
        "--conformance\n"
    );
    for shell in ["zsh", "fish"] {
        let script = project.run(&format!("completions {shell}")).exits(0).stdout;
        assert!(script.contains("conformance"), "{shell}");
    }
}
