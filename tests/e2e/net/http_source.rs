//! `http-source` in whole pipelines, over HTTP and HTTPS.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use super::api::{Api, Request, ok};
use super::certificates::{Authority, local};
use crate::support::*;

const PAGE: usize = 10;

/// Seven records in a row share a time, so ties cross the ends of pages.
fn record(id: usize) -> Value {
    json!({ "at": id / 7, "id": id })
}

fn lines(count: usize) -> String {
    (0..count).map(|id| format!("{}\n", record(id))).collect()
}

/// A list of `count` records, paged as the path says.
fn list(request: &Request, count: usize) -> (String, String) {
    let number = |name| request.number(name);
    let start = match request.target().split('?').next().unwrap() {
        "/page" => (number("page").unwrap() - 1) * PAGE,
        "/from" => number("since").map_or(0, |since| since * 7),
        "/after" => number("since").map_or(0, |since| (since + 1) * 7),
        // Cursors fall, so that they cannot serve as ids.
        "/cursor" => number("cursor").map_or(0, |cursor| 1_000_000 - cursor),
        _ => number("offset").unwrap_or(0),
    };
    let end = start + PAGE;
    let data = Vec::from_iter((start..end.min(count)).map(record));
    let body = json!({ "data": data, "next": (end < count).then_some(1_000_000 - end) });
    let link = match request.target().starts_with("/link") && end < count {
        true => format!("\r\nLink: <?offset=0>; rel=\"first\", <?offset={end}>; rel=\"next\""),
        false => String::new(),
    };
    (format!("200 OK{link}"), format!("{body:#}"))
}

fn pipeline(url: &str, settings: &str, ports: &[u16]) -> String {
    let net = Vec::from_iter(ports.iter().map(|port| format!("localhost:{port}")));
    let source = format!(
        "[source]\nplugin = 'http-source'\nallow = {{ read = ['certs'], net = {net:?} }}\n\
         config = {{ url = '{url}', {settings} }}\n"
    );
    source + &file_sink("")
}

fn project(api: &Api, target: &str, settings: &str) -> Project {
    let (project, url) = (
        Project::new(),
        format!("http://localhost:{}{target}", api.port),
    );
    project
        .write("certs/none", "")
        .write("p.toml", pipeline(&url, settings, &[api.port]));
    project
}

#[test]
fn each_way_of_paging_is_exact_under_kills_while_the_list_grows() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(3, |it| it.parse().unwrap());
    let (authority, mut rng) = (Authority::new("ours"), fastrand::Rng::with_seed(1));
    for (path, paging) in [
        ("link", ""),
        ("cursor", "next = '/next',"),
        ("page", "page_param = 'page',"),
        ("offset", "offset_param = 'offset',"),
        ("from", "since = '/at',"),
        ("after", "since = '/at',"),
    ] {
        let count = Arc::new(AtomicUsize::new(0));
        let shared = count.clone();
        let api = Api::new(Some(authority.server(local())), move |it| {
            list(it, shared.load(SeqCst))
        });
        let (project, url) = (
            Project::new(),
            format!("https://localhost:{}/{path}", api.port),
        );
        let settings = format!("{paging} records = '/data', ca_file = 'certs/ca.pem'");
        let polling = format!("{settings}, interval = '5ms', request_interval = '1ms'");
        project
            .write("certs/ca.pem", authority.pem())
            .write("p.toml", pipeline(&url, &polling, &[api.port]));
        for _ in 0..kills {
            let written = project.read("out/lines").len();
            count.fetch_add(rng.usize(100..200), SeqCst);
            let running = project.start("run p.toml");
            wait_until("more records", || project.read("out/lines").len() > written);
            // The moment of the kill is the test's input.
            std::thread::sleep(Duration::from_millis(rng.u64(..80)));
            running.kill();
        }
        project.write("p.toml", pipeline(&url, &settings, &[api.port]));
        for more in [0, 4] {
            count.fetch_add(more, SeqCst);
            project.run("run p.toml").exits(0);
            assert_eq!(
                project.read("out/lines"),
                lines(count.load(SeqCst)),
                "{path}"
            );
        }
    }
}

#[test]
fn it_passes_the_conformance_check() {
    let port = Api::new(None, |it| list(it, 35)).port;
    let tried = Project::new().run(&format!(
        "try http-source --conformance --json --allow-net localhost:{port} \
         --set url=http://localhost:{port}/link --set records=/data"
    ));
    let mut findings = tried.exits(0).json_lines();
    findings
        .retain(|it| it["result"] != "passed" && !it["rule"].as_str().unwrap().starts_with("seek"));
    assert_eq!(findings, Vec::<Value>::new());
}

#[test]
fn a_page_over_the_commit_size_is_delivered_once() {
    let count = Arc::new(AtomicUsize::new(20_000));
    let shared = count.clone();
    let api = Api::new(None, move |_| {
        ok(Value::from_iter((0..shared.load(SeqCst)).map(record)))
    });
    let project = project(&api, "/", "");
    let all = project.read("p.toml") + "[commit]\nbytes = '16KiB'\n";
    let stops = transform("jq", "program = 'if .id == 15000 then error else . end'");
    project
        .write("p.toml", all.clone() + &stops)
        .run("run p.toml")
        .exits(1);
    assert!(project.read("out/lines") == lines(15_000));
    for more in [0, 3] {
        count.fetch_add(more, SeqCst);
        project.write("p.toml", &all).run("run p.toml").exits(0);
        assert!(project.read("out/lines") == lines(count.load(SeqCst)));
    }
}

#[test]
fn no_request_is_sent_while_a_rate_limit_lasts() {
    for (head, read) in [
        ("429 No\r\nRetry-After: 3600", 0),
        (
            "403 No\r\nX-RateLimit-Remaining: 0\r\nX-RateLimit-Reset: 3600",
            0,
        ),
        (
            "200 OK\r\nLink: <?p=2>; rel=next\r\nRateLimit: \"a\";r=0;t=3600",
            1,
        ),
    ] {
        let api = Api::new(None, move |_| (head.into(), "[1]".into()));
        let project = project(&api, "/", "");
        let running = project.start("run p.toml");
        match read {
            0 => running.wait_for_log("rate limit is reached; waiting for 1h"),
            _ => project.wait_for_read("p.toml", read),
        }
        project.wait_for_state("p.toml", "running");
        running.stop().exits(0);
        assert_eq!(api.requests().len(), 1, "{head}");
    }
}

#[test]
fn passing_trouble_costs_no_record() {
    let asked = AtomicUsize::new(0);
    let api = Api::new(None, move |request| match asked.fetch_add(1, SeqCst) {
        1 => ("503 No".into(), String::new()),
        3 => ("429 No\r\nRetry-After: 0".into(), String::new()),
        _ => list(request, 35),
    });
    let project = project(&api, "/link", "records = '/data'");
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), lines(35));
}

#[test]
fn credentials_stay_with_their_host() {
    for lead in [
        "200 OK\r\nLink: <TO>; rel=next",
        "302 Found\r\nLocation: TO",
    ] {
        let other = Api::new(None, |_| ok("[2]"));
        let to = format!("http://localhost:{}/more", other.port);
        let api = Api::new(None, move |request| {
            let query = request.target().strip_prefix("/echo").unwrap_or_default();
            (lead.replace("TO", &format!("{to}{query}")), "[]".into())
        });
        let run = |path, ports: &[u16]| {
            let url = format!("http://me:hush@localhost:{}/{path}?api_key=hush", api.port);
            let project = Project::new();
            let file = pipeline(&url, "headers = { X-Key = 'hush' }", ports);
            let run = project
                .write("certs/none", "")
                .write("p.toml", file)
                .run("run p.toml");
            assert!(!run.stderr.contains("hush"), "{}", run.stderr);
            (run, project.read("out/lines"))
        };
        let both = [api.port, other.port];
        let refused = run("a", &both[..1]).0;
        assert_ne!(refused.says("may not connect to").code, Some(0));
        run("echo", &both).0.exits(1).says("with a credential");
        assert!(other.requests().is_empty());
        assert_eq!(run("a", &both).1, "2\n");
        let head = other.requests().remove(0).head;
        assert!(
            !head.contains("hush") && !head.contains("Authorization"),
            "{head}"
        );
        assert!(api.requests()[0].head.contains("X-Key: hush\r\n"));
    }
}

#[test]
fn a_saved_link_takes_a_new_key_but_not_another_path() {
    let api = Api::new(None, |request| match request.number("p") {
        None => (
            format!("200 OK\r\nLink: <{}&p=2>; rel=next", request.target()),
            "[1]".into(),
        ),
        Some(_) => ok("[2]"),
    });
    let project = project(&api, "/a?key=old", "");
    project.run("run p.toml").exits(0);
    let edit = |from, to| project.write("p.toml", project.read("p.toml").replace(from, to));
    edit("key=old", "key=new").run("run p.toml").exits(0);
    assert_eq!(api.requests().pop().unwrap().target(), "/a?key=new&p=2");
    edit("/a?", "/b?")
        .run("run p.toml")
        .exits(1)
        .says("history-lost");
    project.run("reset p.toml --yes").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(project.read("out/lines"), "1\n2\n1\n2\n");
}

#[test]
fn an_answer_that_does_not_fit_the_settings_stops_the_pipeline() {
    for (body, settings, why) in [
        ("<html>", "", "not in JSON"),
        (r#"{"items":[1]}"#, "records = '/data'", "no array at"),
        (r#"[{"id":1}]"#, "since = '/at'", "where `since` points"),
        (r#"{"more":true}"#, "more = '/more'", "names no next one"),
        ("[]", "records = 'data'", "a JSON Pointer"),
    ] {
        let project = project(&Api::new(None, move |_| ok(body)), "/", settings);
        assert_ne!(project.run("run p.toml").says(why).code, Some(0));
        assert_eq!(project.read("out/lines"), "");
    }
}
