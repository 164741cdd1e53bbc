//! What a Python or JavaScript plugin says and declares reaches the host.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::json;

use crate::api::Api;
use crate::author::{feed, lend_tools, records, shell, start};
use crate::certificates::{Authority, local};
use crate::support::*;

const SINK: &str = "[sink]\nplugin = 'probe'\nallow = { stdout = true }\n";
const LOOP: &str = "the source reads this path too";

#[test]
fn python() {
    let code = [
        include_str!("probes/sink.py"),
        include_str!("probes/source.py"),
    ];
    let crash = [
        "ValueError: no such luck",
        "plugin.py\", line 16, in explode",
    ];
    let project = &check("python", "plugin.py", code, crash);
    let commands = [
        "zone America/New_York",
        "zone Asia/Kathmandu",
        "idna bücher.example",
    ];
    let expected = [
        "2024-07-01T08:00:00-04:00",
        "2024-07-01T17:45:00+05:45",
        "xn--bcher-kva.example http://xn--bcher-kva.example/",
    ];
    assert_eq!(answers(ask(project, &commands, SINK)), expected);
    ask(project, &["zone Nowhere/Land"], SINK)
        .exits(1)
        .says("No time zone found");
}

#[test]
fn javascript() {
    let code = [
        include_str!("probes/sink.js"),
        include_str!("probes/source.js"),
    ];
    let crash = ["RangeError: no such luck", "explode@.bundle.js:"];
    let project = &check("js", "plugin.js", code, crash);
    ask(project, &["zone Asia/Tokyo"], SINK)
        .exits(2)
        .says("the engine has no time zones");
}

fn check(language: &str, file: &str, [sink, source]: [&str; 2], crash: [&str; 2]) -> Project {
    let owned = Project::new();
    let project = &owned;
    for (kind, name, code) in [("sink", "probe", sink), ("source", "orders", source)] {
        let new = format!("penstock new {kind} {name} --lang {language}");
        shell(project, &new).exits(0);
        lend_tools(project, "probe", name);
        project.write(&format!("{name}/{file}"), code);
        shell(project, &format!("{name}/build")).exits(0);
    }
    check_sink(project, crash);
    check_sink_declarations(project);
    check_source_declarations(project);
    check_store(project);
    check_http(project, language);
    check_listening(project);

    // A build that fails leaves the last plugin in place, and nothing beside it.
    project.write(&format!("probe/{file}"), "this is not code (");
    shell(project, "probe/build").exits(1).says("SyntaxError");
    assert_eq!(shell(project, "ls -A probe/plugins").stdout, "probe.wasm\n");
    owned
}

/// Gives the sink commands, and lets the first error stop it.
fn ask(project: &Project, commands: &[&str], sink: &str) -> Finished {
    let records: Vec<_> = commands.iter().map(|it| json!({ "value": it })).collect();
    feed(
        project,
        "probe",
        &records,
        &(sink.to_owned() + &handler("transaction", "")),
    )
}

fn answers(asked: Finished) -> Vec<String> {
    let lines = asked.exits(0).json_lines();
    lines
        .iter()
        .map(|line| line[1].as_str().unwrap().to_owned())
        .collect()
}

/// The deadlock has the first record sent again, and so takes back what was written for it.
fn check_store(project: &Project) {
    let found = answers(ask(project, &["count", "deadlock", "count"], SINK));
    assert_eq!(found, ["[('count', 1)]", "deadlock", "[('count', 2)]"]);
}

fn check_http(project: &Project, language: &str) {
    let api = Api::start();
    let server = api.address();
    let sink = |ca: &str, cert: &str, grant: &str| {
        let [ca, cert] = [("ca", ca), ("cert", cert)].map(|(name, pem)| {
            let file = format!("certs/{name}.pem");
            project.write(&format!("probe/{file}"), pem);
            json!(if language == "js" || pem.is_empty() {
                pem
            } else {
                &file
            })
        });
        format!(
            "[sink]\nplugin = 'probe'\nconfig = {{ url = 'https://{server}/', ca = {ca}, cert = {cert} }}\n\
             allow = {{ stdout = true, read = ['certs'], net = [{grant}] }}\n"
        )
    };
    let grant = format!("'{server}'");
    let good = sink(&api.ca, &api.client, &grant);
    let found = answers(ask(
        project,
        &["post status/200", "plain status/200"],
        &good,
    ));
    assert_eq!(found, ["200000 bytes with open-sesame", "0 bytes with "]);
    for (command, expected) in [
        ("post status/422", "bad-record, invalid-record"),
        ("post status/400", "answered 400: 200000 bytes with ***"),
        ("post status/429", "http.retry_after = 7"),
        ("post status/503", "transient, unavailable"),
        ("post status/403", "fatal, unauthorized"),
        ("post status/302", "fatal, redirected"),
        ("post cut", "transient, unavailable"),
        ("plain cut", "transient, unavailable"),
        ("post https://localhost:1/", "credentials stay there"),
    ] {
        ask(project, &["post status/200", command], &good)
            .exits(1)
            .says(expected);
    }

    let other = Authority::new("other");
    let stranger = other.client(local()).concat();
    for (ca, cert, grant, expected) in [
        ("", &*api.client, &*grant, "not from a trusted authority"),
        (&other.pem(), &api.client, &grant, "fatal, tls-failed"),
        (&api.ca, "", &grant, "wants a client certificate"),
        (&api.ca, &stranger, &grant, "refused the client certificate"),
    ] {
        ask(project, &["plain status/200"], &sink(ca, cert, grant))
            .exits(1)
            .says(expected);
    }
    let ungranted = ask(
        project,
        &["plain status/200"],
        &sink(&api.ca, &api.client, ""),
    );
    ungranted.exits(2).says(&format!("net = [\"{server}\"]"));
    ask(project, &["purpose"], &sink("nonsense", "", &grant)).says("cannot use the certificates");
}

/// A caller is answered once its record is committed, and the port is free again after a kill.
fn check_listening(project: &Project) {
    let free = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let pipeline = |allow: &str| {
        let source = format!("[source]\nplugin = 'orders'\nconfig = {{ address = '{free}' }}\n");
        project.write("orders/listen.toml", source + allow + &file_sink(""));
    };
    pipeline("");
    let refused = shell(project, "penstock check orders/listen.toml").exits(2);
    refused.says(&format!("listen = [\"{free}\"]"));

    pipeline(&format!("allow = {{ listen = ['{free}'] }}\n"));
    shell(project, "rm -r orders/out").exits(0);
    for value in ["00000001 one", "00000002 two"] {
        let running = start(project, "run orders/listen.toml");
        let mut caller = wait_for("the source to listen", || TcpStream::connect(free).ok());
        caller.set_read_timeout(Some(PATIENCE)).unwrap();
        caller.write_all(value.as_bytes()).unwrap();
        caller.shutdown(Shutdown::Write).unwrap();
        let mut answer = String::new();
        caller.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "ok", "{}", running.log());
        running.kill();
    }
    assert_eq!(
        project.read("orders/out/lines"),
        "00000001 one\n00000002 two\n"
    );
}

/// A transactional sink gets whole records, and its errors and exceptions arrive whole.
fn check_sink(project: &Project, crash: [&str; 2]) {
    let found = feed(project, "probe", &records("one"), SINK)
        .exits(0)
        .json_lines();
    assert_eq!(found.len(), 3);
    assert_eq!(found[0], json!(["é", "one", [["a", "1"], ["a", null]], 7]));
    assert_eq!(
        found[1].as_array().unwrap()[..3],
        [json!(null), json!(null), json!([])]
    );
    assert_eq!(found[2], json!(["", "[]", [["b", ""]], 0]));

    let values = ["before", "crash"].map(|value| json!({ "value": value }));
    let failed = feed(project, "probe", &values, SINK).exits(1);
    assert_eq!(failed.stdout.matches("before").count(), 1);
    let (_, report) = failed.stderr.rsplit_once("error: fed stopped").unwrap();
    for wanted in ["plugin-crashed", crash[0], crash[1]] {
        assert!(report.contains(wanted), "no {wanted:?} in:\n{report}");
    }

    let no_retry = SINK.to_owned() + &handler("transaction", "");
    feed(project, "probe", &[json!({ "value": "busy" })], &no_retry)
        .exits(1)
        .says("transient, busy")
        .says("http.status = 503");
}

fn check_sink_declarations(project: &Project) {
    // This handler would stop the pipeline if it heard of the deadlock.
    let no_retry = SINK.to_owned() + &handler("transaction", "");
    let values = ["deadlock", "purpose"].map(|value| json!({ "value": value }));
    let found = feed(project, "probe", &values, &no_retry).exits(0);
    let found: Vec<_> = found
        .json_lines()
        .iter()
        .map(|line| line[1].clone())
        .collect();
    assert_eq!(found, ["deadlock", "pipeline"]);
    // `try` writes through a `Producer`.
    let tried = "echo purpose | penstock try probe/plugins/probe.wasm --allow-stdout 2>&1";
    let tried = shell(project, tried).exits(0).stdout;
    assert!(tried.contains("\"program\""), "{tried}");

    // Only the sink's own limit can bring this commit about.
    let never = "[commit]\ninterval = '1h'\non_idle = false\n";
    project.write("probe/in/a.txt", "soon\n");
    project.write("probe/p.toml", file_source("follow = true") + SINK + never);
    let running = start(project, "run probe/p.toml");
    wait_until("a commit", || running.output().contains("soon"));
    running.stop().exits(0);

    let looped = file_source("") + SINK + "config = { path = 'in/a.txt' }\n";
    project.write("probe/p.toml", looped);
    shell(project, "penstock check probe/p.toml")
        .exits(2)
        .says(LOOP);
}

fn check_source_declarations(project: &Project) {
    let letters = "[dead_letters]\nplugin = 'topic'\nconfig = { topic = 'dead' }\n";
    let pipeline = |config: &str| {
        let source = format!("[source]\nplugin = 'orders'\nconfig = {{ {config} }}\n");
        source + &transform("json", "") + &file_sink("") + letters + &handler("skip", "")
    };
    // Ids that fell would stop a source that is not unordered.
    project.write("orders/p.toml", pipeline(""));
    shell(project, "penstock run orders/p.toml").exits(0);
    let letters = shell(project, "cd orders; penstock consume dead --json").exits(0);
    let letters = letters.json_lines();
    assert_eq!(letters.len(), 2);
    for (letter, offset) in letters.iter().zip(["7", "3"]) {
        let header = json!({ "name": "__connect.errors.offset", "value": offset });
        assert!(
            letter["headers"].as_array().unwrap().contains(&header),
            "{letter}"
        );
    }

    project.write("orders/p.toml", pipeline("path = 'out/*'"));
    shell(project, "penstock check orders/p.toml")
        .exits(2)
        .says(LOOP);
}
