//! `decode` and `encode` against a schema registry, and against Confluent's own serializers.

mod faults;
mod interchange;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::server::*;
use crate::support::*;

/// A registry's host and port.
struct Registry(String);

impl Registry {
    fn shared() -> Self {
        Self::at(&folder_of("registry"))
    }

    fn at(folder: &Path) -> Self {
        Self(fact(folder, "address"))
    }

    /// The table of a transform that uses it, at this path.
    fn transform_at(&self, path: &str, plugin: &str, settings: &str) -> String {
        let Self(address) = self;
        let table = transform(
            plugin,
            &format!("registry = 'http://{address}{path}', {settings}"),
        );
        format!("{table}allow = {{ net = ['{address}'], read = ['schemas'] }}\n")
    }

    fn transform(&self, plugin: &str, settings: &str) -> String {
        self.transform_at("", plugin, settings)
    }

    /// Runs peer.py.
    fn peer(&self, verb: &str, format: &str, topic: &str, input: &str) -> String {
        let project = Project::new();
        let input = std::fs::File::open(project.write("in", input).path("in")).unwrap();
        let mut peer = python();
        peer.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../tests/servers/registry/peer.py"
        ));
        peer.args([verb, format, &self.0, topic]);
        Running::start(peer, input.into()).finish().exits(0).stdout
    }

    /// Encodes one value by a schema, and gives its bytes.
    fn avro(&self, subject: &str, schema: &Value, value: &Value) -> Vec<u8> {
        let settings = format!("format = 'avro', subject = '{subject}', schema_file = 'schemas/a'");
        let project = pipeline(
            "t",
            &envelopes([value]),
            &self.transform("encode", &settings),
        );
        project.write("schemas/a", schema.to_string());
        bytes(&output(&project)[0], "value")
    }
}

/// Passes the records of these envelopes from a topic through the steps.
fn pipeline(topic: &str, envelopes: &str, steps: &str) -> Project {
    let project = Project::new();
    let source = topic_source(&format!("topic = '{topic}', follow = false"));
    project.write("p.toml", source + steps + &file_sink("format = 'envelope'"));
    project.write("schemas/.keep", "");
    (project.run_with_input(&format!("produce {topic} --json"), envelopes)).exits(0);
    project
}

/// Runs it, and gives the envelopes that it wrote.
fn output(project: &Project) -> Vec<Value> {
    project.run("run p.toml").exits(0);
    written(project)
}

fn written(project: &Project) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    project.read("out/lines").lines().map(parse).collect()
}

fn envelopes<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    let line = |value: &Value| format!("{}\n", json!({"value": value.to_string()}));
    values.into_iter().map(line).collect()
}

fn binary(key: &[u8], value: &[u8]) -> String {
    let [key, value] = [key, value].map(|it| BASE64_STANDARD.encode(it));
    format!("{}\n", json!({"key_base64": key, "value_base64": value}))
}

fn bytes(envelope: &Value, name: &str) -> Vec<u8> {
    match envelope[name].as_str() {
        Some(text) => text.into(),
        None => {
            (BASE64_STANDARD.decode(envelope[format!("{name}_base64")].as_str().unwrap())).unwrap()
        }
    }
}

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "Row", "fields": fields})
}
