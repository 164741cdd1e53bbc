//! The `jq` transform against jq itself.

use std::process::Command;

use serde_json::Value;

use crate::server::*;
use crate::support::*;

/// The manual's examples that the plugin does not pass, each of which its page lists.
const DIFFERENT: [&str; 1] = [
    // jq respells `100e-2` as `1.00`, and the plugin keeps a number as it was written.
    "map([., . == 1]) | tojson",
];

/// The outputs, or `None` after an error.
fn real_jq(program: &str, input: &str) -> Option<String> {
    let project = Project::new();
    let input = std::fs::File::open(project.write("in", input).path("in")).unwrap();
    let mut jq = Command::new(folder_of("jq").join("jq"));
    jq.args(["-c", program]).env("TZ", "UTC");
    let ended = Running::start(jq, input.into()).finish();
    (ended.code == Some(0)).then(|| Vec::from_iter(ended.stdout.lines()).join(","))
}

#[test]
fn jq_gives_what_the_plugins_own_cases_expect() {
    let cases = include_str!("../../../plugins/jq/cases/as-in-jq.txt");
    let cases = Vec::from_iter(cases.split("\n\n").skip(1));
    assert!(cases.len() > 50);
    for case in cases {
        let [program, input, expected] = Vec::from_iter(case.lines())[..] else {
            panic!("{case}");
        };
        let outputs = real_jq(program, input);
        assert_eq!(outputs.as_deref().unwrap_or("error"), expected, "{program}");
    }
}

/// Each example is a program, an input and the outputs, on three lines of troff.
fn examples() -> Vec<[String; 3]> {
    let manual = fact(&folder_of("jq"), "manual");
    let plain = |troff: &str| {
        let parts = troff.split(r"\e").map(|part| part.replace('\\', ""));
        Vec::from_iter(parts).join("\\")
    };
    let lines = Vec::from_iter(manual.lines().map(plain));
    let example = |lines: &[String]| {
        let program = lines[0].strip_prefix("jq '")?.strip_suffix('\'')?;
        Some([program, &lines[1], lines[2].strip_prefix("=>")?].map(str::to_owned))
    };
    lines.windows(3).filter_map(example).collect()
}

/// With every number a float, since the manual writes `1` for `1.0`.
fn comparable(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(all) => all.into_iter().map(comparable).collect(),
        Value::Object(all) => (all.into_iter().map(|(name, it)| (name, comparable(it)))).collect(),
        other => other,
    }
}

#[test]
fn the_examples_in_jqs_manual_pass() {
    let (examples, project) = (examples(), Project::new());
    assert!(examples.len() > 200);
    // One program holds them all, and each record says which it is for.
    let branches = examples
        .iter()
        .enumerate()
        .map(|(number, [program, ..])| format!("if .[0] == {number} then [.[1] | ({program})] el"));
    let inputs = examples
        .iter()
        .enumerate()
        .map(|(number, [_, input, _])| format!("[{number},{input}]\n"));
    let jq = transform("jq", "file = 'all.jq'") + "allow = { env = ['PAGER'] }\n";
    project
        .write("all.jq", branches.collect::<String>() + "se empty end")
        .write("in/examples", inputs.collect::<String>())
        .write("p.toml", file_source("") + &jq + &file_sink(""));
    let mut command = project.command("run p.toml");
    command.env("PAGER", "less");
    Running::spawn(command).finish().exits(0);

    let outputs = project.read("out/lines");
    assert_eq!(outputs.lines().count(), examples.len());
    let parse = |json: &str| comparable(serde_json::from_str(json).expect(json));
    let different = (examples.iter().zip(outputs.lines()))
        .filter(|([.., expected], got)| parse(&format!("[{expected}]")) != parse(got))
        .map(|([program, ..], _)| program);
    assert_eq!(Vec::from_iter(different), DIFFERENT);
}
