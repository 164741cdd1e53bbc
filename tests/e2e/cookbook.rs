//! Runs the recipes of docs/cookbook.md, straight from the page.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const PAGE: &str = include_str!("../../docs/cookbook.md");

/// How the page shows a tombstone's value.
const NULL: &str = "(null)";

struct Recipe {
    title: &'static str,
    /// The language and the text of each fenced block.
    blocks: Vec<(&'static str, &'static str)>,
}

/// Those under a second-level heading.
fn recipes(heading: &str) -> Vec<Recipe> {
    let section = PAGE.split("\n## ").find(|it| it.starts_with(heading));
    let recipe = |text: &'static str| {
        let fenced = text.split("```").skip(1).step_by(2);
        Recipe {
            title: text.lines().next().unwrap(),
            blocks: fenced.map(|it| it.split_once('\n').unwrap()).collect(),
        }
    };
    let texts = section.expect(heading).split("\n### ").skip(1);
    texts.map(recipe).collect()
}

impl Recipe {
    fn blocks(&self, language: &str) -> impl Iterator<Item = &'static str> {
        let blocks = self.blocks.iter().filter(move |it| it.0 == language);
        blocks.map(|it| it.1)
    }

    /// The records that go in, and the example's other lines, each as its label and the rest.
    fn example(&self) -> (Vec<&str>, Vec<(&str, &str)>) {
        let lines = self.blocks("text").flat_map(str::lines);
        let lines = lines.map(|line| line.split_once(' ').unwrap());
        let lines = lines.map(|(label, rest)| (label, rest.trim_start()));
        let (input, expected): (Vec<_>, Vec<_>) = lines.partition(|it| it.0 == "in");
        assert!(!input.is_empty() && !expected.is_empty(), "{}", self.title);
        (input.into_iter().map(|it| it.1).collect(), expected)
    }

    fn try_transform(&self) {
        let (project, (input, expected)) = (Project::new(), self.example());
        let settings: String = self.blocks("toml").collect();
        project.write("p.toml", file_source("") + &file_sink("") + &settings);
        for table in self.blocks("csv") {
            project.write("tables/countries.csv", table);
        }
        let input = input.iter().map(|line| format!("{}\n", record(line)));
        project.write("sample", input.collect::<String>());
        let mut command = project.command("try p.toml --input sample --records --json");
        command.env("MASK_KEY", "example-key");
        let mut lines = Running::spawn(command).finish().exits(0).json_lines();
        lines.retain(|line| line["outcome"] != "filtered");

        assert_eq!(lines.len(), expected.len(), "{}: {lines:?}", self.title);
        for (line, (label, text)) in lines.iter().zip(expected) {
            let matches = match (label, line["message"].as_str()) {
                ("rejected", Some(message)) => message.starts_with(text),
                ("out", None) => ["key", "headers", "value"]
                    .iter()
                    .all(|part| line[part] == record(text)[part]),
                _ => false,
            };
            assert!(matches, "{}: wanted {text}, got {line}", self.title);
        }
    }

    /// Each file's first line is a comment with its name.
    fn run_pipelines(&self) {
        let (project, (input, expected)) = (Project::new(), self.example());
        project.write("in/orders.jsonl", input.join("\n") + "\n");
        for file in self.blocks("toml") {
            let name = file.lines().next().unwrap().strip_prefix("# ").unwrap();
            let project = project.write(name, file);
            project.run(&format!("run {name}")).exits(0);
        }
        let mut files = BTreeMap::<_, String>::new();
        for (file, line) in expected {
            files.entry(file).or_default().extend([line, "\n"]);
        }
        for (file, content) in files {
            assert_eq!(project.read(file), content, "{file}");
        }
    }
}

/// From the page's notation to that of `try --records`.
fn record(line: &str) -> Value {
    let (parts, value) = line.split_once(" | ").unwrap_or(("", line));
    let mut record = json!({ "value": (value != NULL).then_some(value) });
    let mut headers = Vec::new();
    for part in parts.split_whitespace() {
        match part.split_once('=').unwrap() {
            (name @ ("key" | "topic"), text) => record[name] = text.into(),
            (name @ "timestamp", text) => record[name] = text.parse().unwrap(),
            (name, text) => {
                let name = name.strip_prefix("header.").unwrap();
                headers.push(json!({ "name": name, "value": text }));
            }
        }
    }
    record["headers"] = headers.into();
    record
}

/// `titles` has commas between them.
fn try_section(heading: &str, titles: &str) {
    let recipes = recipes(heading);
    let found: Vec<_> = recipes.iter().map(|recipe| recipe.title).collect();
    assert_eq!(found.join(", "), titles);
    recipes.iter().for_each(Recipe::try_transform);
}

/// The recipe at `index` of the two that send to several sinks.
fn run_routing(index: usize, title: &str) {
    let recipes = recipes("Several sinks");
    assert_eq!((recipes.len(), recipes[index].title), (2, title));
    recipes[index].run_pipelines();
}

#[test]
fn everyday_jobs() {
    try_section(
        "Everyday jobs",
        "Parse an access log, Mask a field with an HMAC, Enrich from a lookup table, \
         Calculate with money, Split an array",
    );
}

#[test]
fn debeziums_transforms() {
    try_section(
        "Debezium's transforms",
        "ExtractNewRecordState, EventRouter",
    );
}

#[test]
fn kafka_connects_transforms() {
    try_section(
        "Kafka Connect's transforms",
        "Cast, DropHeaders, ExtractField, Filter, Flatten, HeaderFrom, HoistField, InsertField, \
         InsertHeader, MaskField, RegexRouter, ReplaceField, SetSchemaMetadata, \
         TimestampConverter, TimestampRouter, ValueToKey",
    );
}

#[test]
fn kafka_connects_predicates() {
    try_section(
        "Kafka Connect's predicates",
        "HasHeaderKey, RecordIsTombstone, TopicNameMatches",
    );
}

#[test]
fn routing_with_a_template() {
    run_routing(0, "Route with a template");
}

#[test]
fn routing_through_an_embedded_topic() {
    run_routing(1, "Fan out through an embedded topic");
}
