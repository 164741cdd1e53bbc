//! `opensearch-sink` against OpenSearch. curl reads what was written.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::server::*;
use crate::support::*;

static ADDRESS: LazyLock<String> = LazyLock::new(|| {
    let folder = folder_of("opensearch");
    server("await", &folder);
    format!("127.0.0.1:{}", fact(&folder, "port"))
});

fn request(method: &str, path: &str, body: Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--request", method]);
    if !body.is_null() {
        curl.args(["--header", "Content-Type: application/json"]);
        curl.args(["--data", &body.to_string()]);
    }
    let output = curl.arg(format!("http://{}/{path}", *ADDRESS)).output();
    serde_json::from_slice(&output.unwrap().stdout).unwrap()
}

#[track_caller]
fn put(path: &str, body: Value) {
    let answer = request("PUT", path, body);
    assert_eq!(answer["acknowledged"], true, "{answer}");
}

/// The documents of an index, by their ids.
fn documents(index: &str) -> Value {
    request("POST", &format!("{index}/_refresh"), Value::Null);
    let found = request("GET", &format!("{index}/_search?size=10000"), Value::Null);
    let hits = found["hits"]["hits"].as_array().into_iter().flatten();
    Value::from_iter(hits.map(|it| (it["_id"].as_str().unwrap(), it["_source"].clone())))
}

fn count(index: &str) -> u64 {
    request("POST", &format!("{index}/_refresh"), Value::Null);
    let counted = request("GET", &format!("{index}/_count"), Value::Null);
    counted["count"].as_u64().unwrap_or(0)
}

fn sink(index: &str, settings: &str) -> String {
    format!(
        "[sink]\nplugin = 'opensearch-sink'\nallow = {{ net = ['{0}'] }}\n\
         config = {{ url = 'http://{0}', index = '{index}', {settings} }}\n",
        *ADDRESS
    )
}

/// Its `p.toml` reads the topic `in` to its end, and skips bad records.
fn project(index: &str, settings: &str, records: &[(Option<&str>, Option<&str>)]) -> Project {
    let (project, source) = (Project::new(), topic_source("topic = 'in', follow = false"));
    project.write(
        "p.toml",
        source + &sink(index, settings) + &handler("skip", ""),
    );
    produce(&project, records);
    project
}

#[test]
fn the_sink_conforms() {
    let (address, index) = (&*ADDRESS, unique("conforms"));
    let read_back = format!(
        "curl -s --noproxy '*' http://{address}/{index}/_refresh >/dev/null; \
         curl -s --noproxy '*' 'http://{address}/{index}/_search?size=1000&filter_path=hits.hits'"
    );
    let arguments = format!(
        "opensearch-sink --allow-net {address} --set url=http://{address} --set index={index}"
    );
    let passed = passed_rules(&arguments, &["--read-back", &read_back]);
    assert_eq!(passed, ["check-only", "idle", "delivers", "odd-records"]);
}

#[test]
fn bad_items_fail_alone_and_a_replay_overwrites_nothing_newer() {
    let index = unique("items");
    put(
        &index,
        json!({ "mappings": { "properties": { "n": { "type": "long" } } } }),
    );
    let long = "k".repeat(513);
    let project = project(
        &index,
        "",
        &[
            (Some("a\"\n"), Some("{\n\"n\": 1}")),
            (Some("stale"), Some(r#"{"n":"x"}"#)),
            (Some("waits"), Some(r#"{"n":"y"}"#)),
            (None, Some(r#"{"n":"z"}"#)),
            (Some("cut"), Some("{")),
            (Some(&long), Some("{}")),
            (None, None),
            (Some("gone"), Some("{}")),
            (Some("gone"), None),
            (Some("never there"), None),
            (Some("stale"), Some(r#"{"n":2}"#)),
        ],
    );
    project.run("run p.toml").exits(0);
    assert_eq!(
        documents(&index),
        json!({ "a\"\n": { "n": 1 }, "stale": { "n": 2 } })
    );
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "cause"), ["bad-record"; 6]);
    assert!(
        letters[0]["message"]
            .to_string()
            .contains("mapper_parsing_exception")
    );

    request("DELETE", &index, Value::Null);
    project.run("dead replay p.toml");
    let replayed = documents(&index);
    assert_eq!(
        (count(&index), &replayed["waits"]),
        (2, &json!({ "n": "y" })),
        "{replayed}"
    );
    assert!(replayed["stale"].is_null());
}

#[test]
fn a_letter_with_no_key_is_superseded_by_no_sibling() {
    let index = unique("siblings");
    put(
        &index,
        json!({ "mappings": { "properties": { "n": { "type": "long" } } } }),
    );
    let project = project(&index, "", &[(None, Some(r#"[1,"x",1,"y"]"#))]);
    project.append("p.toml", transform("jq", "program = '{n: .[]}'"));
    project.run("run p.toml").exits(0);
    assert_eq!(count(&index), 2);
    request("DELETE", &index, Value::Null);
    project.run("dead replay p.toml").exits(0);
    assert_eq!(
        (count(&index), project.dead_letters("p.toml").len()),
        (2, 0)
    );
}

#[test]
fn a_429_and_a_missing_shard_are_waited_out_in_order() {
    for (setting, obstacle, cleared, status) in [
        (
            "index.blocks.read_only_allow_delete",
            "true",
            "false",
            "429",
        ),
        ("index.routing.allocation.enable", "none", "all", "503"),
    ] {
        let prefix = unique("waits");
        let held = format!("{prefix}-held");
        put(
            &format!("{held}?wait_for_active_shards=0"),
            json!({ "settings": { setting: obstacle } }),
        );
        let values =
            Vec::from_iter((0..40).map(|n| {
                json!({ "to": if n % 4 < 2 { "free" } else { "held" }, "n": n }).to_string()
            }));
        let keys = [Some("k"), None].into_iter().cycle();
        let records = Vec::from_iter(keys.zip(values.iter().map(|it| Some(&it[..]))));
        let project = project(
            &format!("{prefix}-{{{{ .to }}}}"),
            "timeout = '3s'",
            &records,
        );
        let running = project.start("run p.toml");
        running.wait_for_log(&format!("{status} for"));
        put(&format!("{held}/_settings"), json!({ setting: cleared }));
        running.finish().exits(0);
        for (index, last) in [(format!("{prefix}-free"), 36), (held, 38)] {
            assert_eq!(
                (count(&index), &documents(&index)["k"]["n"]),
                (11, &json!(last))
            );
        }
        assert_eq!(project.dead_letters("p.toml"), [Value::Null; 0]);
    }
}

#[test]
fn change_events_are_applied() {
    let index = unique("changes");
    let event =
        |op: &str, after: Value| json!({ "op": op, "before": null, "after": after, "source": {} });
    let mut partial = event("u", json!({ "id": 1, "tags": { "b": 2 } }));
    partial["unchanged"] = json!(["body"]);
    let events = [
        (
            r#"{"id":1}"#,
            event("r", json!({ "id": 1, "body": "long", "tags": { "a": 1 } })),
        ),
        (r#"{"id":2}"#, event("c", json!({ "id": 2 }))),
        (r#"{"id":1}"#, partial.clone()),
        (r#"{"id":9}"#, partial),
        (r#"{"id":2}"#, event("d", Value::Null)),
        (
            r#"{"_id":"m"}"#,
            event("c", json!({ "_id": "m", "body": "b" })),
        ),
        (r#"{"a":1,"b":2}"#, event("u", json!({ "a": 1, "b": 2 }))),
    ]
    .map(|(key, event)| (key, event.to_string()));
    let truncation = event("t", Value::Null).to_string();
    let mut records = Vec::from_iter(events.iter().map(|(key, it)| (Some(*key), Some(&it[..]))));
    records.extend([(Some(r#"{"id":2}"#), None), (None, Some(&truncation[..]))]);
    let project = project(&index, "", &records);
    project.run("run p.toml").exits(0);
    let expected = json!({
        "1": { "id": 1, "body": "long", "tags": { "b": 2 } },
        "m": { "body": "b" },
        r#"{"a":1,"b":2}"#: { "a": 1, "b": 2 },
    });
    assert_eq!(documents(&index), expected);
    assert_eq!(
        column(&project.dead_letters("p.toml"), "code"),
        ["unsupported"]
    );
}

#[test]
fn templates_choose_the_index_and_the_id() {
    let prefix = unique("routed");
    let values = [
        r#"{"to":"a","n":1}"#,
        r#"{"to":"a,b","n":2}"#,
        r#"{"to":"a"}"#,
    ];
    let index = format!("{prefix}-{{{{ .to }}}}");
    let project = project(
        &index,
        "id = 'n{{ .n }}'",
        &values.map(|it| (Some("k"), Some(it))),
    );
    project.run("run p.toml").exits(0);
    assert_eq!(
        documents(&format!("{prefix}*")),
        json!({ "n1": { "to": "a", "n": 1 } })
    );
    assert_eq!(project.dead_letters("p.toml").len(), 2);
}

#[test]
fn a_data_stream_takes_records_whose_keys_are_ignored() {
    let stream = unique("stream");
    let template = json!({ "index_patterns": [stream], "data_stream": {} });
    put(&format!("_index_template/{stream}"), template);
    let records = [(Some("k"), Some(r#"{"@timestamp":"2024-01-01T00:00:00Z"}"#)); 2];
    let keyed = project(&stream, "", &records);
    keyed.run("run p.toml").exits(2).says("ignore_keys");
    let project = project(&stream, "ignore_keys = true", &records);
    project.run("check p.toml").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(count(&stream), 2);
}

#[test]
fn check_finds_what_would_fail_the_first_record() {
    let [open, closed, blocked, alias] = ["open", "closed", "blocked", "alias"].map(unique);
    put(&open, json!({ "aliases": { &alias: {} } }));
    put(&closed, json!({}));
    request("POST", &format!("{closed}/_close"), Value::Null);
    put(
        &blocked,
        json!({ "settings": { "blocks.write": true }, "aliases": { &alias: {} } }),
    );
    let project = project(&open, "", &[(None, Some("{}"))]);
    project.run("check p.toml").exits(0);
    assert_eq!(count(&open), 0);
    for (index, settings, says) in [
        (&closed[..], "", "index_closed_exception"),
        (&blocked, "", "cluster_block_exception"),
        (&alias, "", "give the alias a write index"),
        (&open, "pipeline = 'absent'", "no ingest pipeline"),
        (&open, "id = 'id'", "this same id"),
        ("Orders", "", "has a capital"),
    ] {
        project.write(
            "p.toml",
            topic_source("topic = 'in'") + &sink(index, settings),
        );
        let checked = project.run("check p.toml").says(says);
        assert_ne!(checked.code, Some(0));
    }
}

#[test]
fn records_with_no_key_arrive_once_under_random_kills_even_if_they_are_equal() {
    const ROWS: u32 = 1500;
    let (index, project) = (unique("kills"), Project::new());
    let twins = transform("jq", "program = '., ., .'");
    let pipeline = |source| file_source(source) + &twins + &sink(&index, "");
    project.write("p.toml", pipeline("follow = true"));
    project.write("in/rows", "");
    let feed = |round| {
        let rows = (0..ROWS).map(|n| format!("{{\"round\":{round},\"n\":{}}}\n", n / 2));
        project.append("in/rows", String::from_iter(rows));
    };
    kill_in_rounds(&project, feed, || count(&index));
    project.write("p.toml", pipeline(""));
    project.run("run p.toml").exits(0);
    assert_eq!(count(&index), u64::from(3 * ROWS * kills()));
    let query = json!({ "size": 0, "aggs": { "n": { "terms": { "field": "n", "size": ROWS } } } });
    let found = request("POST", &format!("{index}/_search"), query);
    let mut counts = BTreeMap::new();
    for bucket in found["aggregations"]["n"]["buckets"].as_array().unwrap() {
        *counts
            .entry(bucket["doc_count"].as_u64().unwrap())
            .or_insert(0) += 1;
    }
    assert_eq!(counts, BTreeMap::from([(u64::from(6 * kills()), ROWS / 2)]));
}
