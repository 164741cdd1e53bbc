//! A record's schema reaches the plugins that ask for it, for as long as it holds.

use super::*;

const SOURCE: &str = "count = 2, each = 1, field = 'total'";

const TYPED: &str = "\t__schema\ttotal";

fn output(project: &Project) -> String {
    files(project).collect()
}

#[test]
fn only_a_sink_that_asks_gets_the_schema_of_an_unchanged_value() {
    let jq = |settings: &str| transform("jq", settings);
    for (schemas, rest, expected) in [
        (true, String::new(), format!("1{TYPED}\n2{TYPED}\n")),
        (false, String::new(), "1\n2\n".into()),
        (
            true,
            jq("program = 'select(. == 2)'"),
            format!("2{TYPED}\n"),
        ),
        (true, jq("program = '. * .'"), format!("1{TYPED}\n4\n")),
        (true, jq("program = '$headers'"), "{}\n{}\n".into()),
        (
            true,
            jq("program = 'select(. == 1)', headers = { kind = '.' }"),
            format!("1\tkind{TYPED}\n"),
        ),
    ] {
        let project = project(SOURCE, &format!("schemas = {schemas}"), &rest);
        project.run("run p.toml").exits(0);
        assert_eq!(output(&project), expected, "{rest}");
    }
}

#[test]
fn the_header_reaches_neither_a_topic_nor_the_dead_letters_sink() {
    let project = project("", "", "");
    let pipeline = format!(
        "[source]\nplugin = 'ledger'\nconfig = {{ {SOURCE} }}\n\
         [sink]\nplugin = 'topic'\nconfig = {{ topic = 'good' }}\n\
         [dead_letters]\nplugin = 'topic'\nconfig = {{ topic = 'bad' }}\n"
    ) + &transform("jq", "program = 'if . == 1 then error else . end'")
        + &handler("skip", "");
    project.write("p.toml", pipeline).run("run p.toml").exits(0);
    let consumed = project.run("consume good bad --json").exits(0);
    assert_eq!(consumed.json_lines().len(), 2);
    assert!(!consumed.stdout.contains("__schema"), "{}", consumed.stdout);
}

#[test]
fn a_dead_letter_keeps_its_schema_for_a_replay_by_another_process() {
    let sink = "schemas = true, rejects = ['1', '2']";
    let project = project(SOURCE, sink, &handler("skip", ""));
    project.run("run p.toml").exits(0);
    // It fails again, and is stored anew.
    project.run("dead replay p.toml").exits(1);
    let mut letter = project.dead_letters("p.toml").remove(1);
    let headers = letter["headers"].as_array().unwrap();
    assert_eq!(column(headers, "name"), ["__schema"]);

    configure(&project, "count = 2, each = 1", "schemas = true", "");
    letter["value"] = "20".into();
    project.write("edited", letter.to_string());
    project.run("dead replay p.toml --from edited").exits(0);
    project.run("dead replay p.toml").exits(0);
    assert_eq!(output(&project), format!("20{TYPED}\n1{TYPED}\n"));
}
