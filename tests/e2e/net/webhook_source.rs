//! `webhook-source` in whole pipelines, with callers on real sockets.

use std::collections::HashSet;
use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, Request, ok};
use crate::support::live::version;
use crate::support::*;

/// So that a slow machine is not taken for a slow caller or sink.
const PATIENT: &str = "timeout = '10m', max_lag = '10m', commit_timeout = '10m'";

struct Hook {
    project: Project,
    address: SocketAddr,
}

struct Caller(BufReader<TcpStream>);

impl Hook {
    fn new(settings: &str, rest: &str) -> Self {
        // An address of this process's own, and a port that the system never hands out.
        static PORT: AtomicU16 = AtomicU16::new(18_000);
        let [_, a, b, c] = std::process::id().to_be_bytes();
        let address = SocketAddr::from(([127, a + 1, b, c], PORT.fetch_add(1, SeqCst)));
        let source = format!(
            "[source]\nplugin = 'webhook-source'\nallow = {{ listen = ['{address}'] }}\n\
             config = {{ address = '{address}', {settings} }}\n"
        );
        let project = Project::new();
        project.write("p.toml", source + rest);
        Self { project, address }
    }

    fn start(&self) -> Running {
        let running = self.project.start("run p.toml");
        self.caller();
        running
    }

    fn caller(&self) -> Caller {
        wait_for("the listener", || Caller::new(self.address).ok())
    }

    fn call(&self, request: &str) -> u16 {
        self.caller().call(request).unwrap()
    }

    /// Runs `during` while callers post distinct numbers, and gives those that got 200.
    fn under_load(&self, callers: usize, during: impl FnOnce(&dyn Fn())) -> Vec<u64> {
        let (next, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
        let taken = Mutex::new(Vec::new());
        let work = || {
            let mut kept = None;
            while !is_over.load(SeqCst) {
                let number = next.fetch_add(1, SeqCst);
                let mut caller = kept.take().or_else(|| Caller::new(self.address).ok());
                match caller
                    .as_mut()
                    .map(|it| it.call(&post("", &number.to_string())))
                {
                    Some(Ok(200)) => {
                        taken.lock().push(number);
                        kept = caller;
                    }
                    _ => thread::sleep(Duration::from_millis(20)),
                }
            }
        };
        let progress = || {
            let before = taken.lock().len();
            wait_until("more answers", || taken.lock().len() > before + 100);
        };
        thread::scope(|scope| {
            (0..callers).for_each(|_| drop(scope.spawn(work)));
            let outcome = catch_unwind(AssertUnwindSafe(|| during(&progress)));
            is_over.store(true, SeqCst);
            outcome.unwrap();
        });
        taken.into_inner()
    }

    /// Checks that none was written twice.
    fn written(&self) -> HashSet<u64> {
        let text = self.project.read("out/lines");
        let numbers = HashSet::from_iter(text.lines().map(|line| line.parse().unwrap()));
        assert_eq!(numbers.len(), text.lines().count());
        numbers
    }
}

impl Caller {
    fn new(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn send(&mut self, bytes: &str) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_bytes())
    }

    fn status(&mut self) -> io::Result<u16> {
        Ok(Request::read(&mut self.0)?.head[9..12].parse().unwrap())
    }

    fn call(&mut self, request: &str) -> io::Result<u16> {
        self.send(request)?;
        self.status()
    }
}

fn post(headers: &str, body: &str) -> String {
    format!(
        "POST /in HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

#[test]
fn whatever_got_200_survives_kills() {
    let kills = std::env::var("PENSTOCK_KILLS").map_or(5, |it| it.parse().unwrap());
    let hook = Hook::new(PATIENT, &file_sink(""));
    let taken = hook.under_load(20, |progress| {
        for _ in 0..kills {
            let running = hook.start();
            progress();
            running.kill();
        }
    });
    // This run takes back what was written and not committed.
    let running = hook.start();
    assert_eq!(hook.call(&post("", &u64::MAX.to_string())), 200);
    running.stop().exits(0);
    assert!(hook.written().is_superset(&HashSet::from_iter(taken)));
}

/// Their answers are written in one call, with no wait in between.
#[test]
fn each_of_many_callers_in_one_commit_is_answered() {
    let hook = Hook::new(PATIENT, &file_sink(""));
    let running = hook.start();
    let mut callers = Vec::from_iter((0..170).map(|_| hook.caller()));
    for round in 0..20 {
        for (number, caller) in (round * 1000..).zip(&mut callers) {
            caller.send(&post("", &number.to_string())).unwrap();
        }
        (callers.iter_mut()).for_each(|caller| assert_eq!(caller.status().unwrap(), 200));
    }
    running.stop().exits(0);
    assert_eq!(hook.written().len(), 20 * 170);
}

#[test]
fn across_a_swap_and_a_stop_just_what_got_200_is_written() {
    let hook = Hook::new(PATIENT, &file_sink(""));
    let file = hook
        .project
        .read("p.toml")
        .replace("webhook-source", "hook");
    hook.project
        .install("webhook-source", "hook")
        .write("p.toml", file);
    let taken = hook.under_load(20, |progress| {
        let running = hook.start();
        progress();
        hook.project
            .write("plugins/hook.wasm", version("webhook-source", 2));
        running.wait_for_log("swapped");
        progress();
        running.stop().exits(0);
    });
    // A swap waits only so long for the commit, after which each caller's last record may get 503.
    let written = hook.written();
    assert!(written.is_superset(&HashSet::from_iter(taken.iter().copied())));
    assert!(written.len() <= taken.len() + 20);
}

/// A sink that takes nothing until the flag is set.
fn gated_sink() -> (Api, Arc<AtomicBool>, String) {
    let is_open = Arc::new(AtomicBool::new(false));
    let shared = is_open.clone();
    let api = Api::new(None, move |_| {
        wait_until("the gate", || shared.load(SeqCst));
        ok("")
    });
    let sink = format!(
        "[sink]\nplugin = 'http-sink'\nallow = {{ net = ['localhost:{0}'] }}\nlimits = {{ call = '10m' }}\n\
         config = {{ url = 'http://localhost:{0}', timeout = '5m' }}\n",
        api.port
    );
    (api, is_open, sink)
}

#[test]
fn a_stuck_sink_brings_503_and_then_429_for_what_is_not_taken() {
    let (api, is_open, sink) = gated_sink();
    let hook = Hook::new(
        "timeout = '10m', max_lag = '50ms', commit_timeout = '100ms'",
        &sink,
    );
    let _running = hook.start();
    assert_eq!(hook.call(&post("", "1")), 503);
    let mut caller = hook.caller();
    for _ in 0..2 {
        caller.send(&post("", "2")).unwrap();
        let response = Request::read(&mut caller.0).unwrap();
        assert_eq!(
            (response.target(), response.header("Retry-After")),
            ("429", Some("1"))
        );
    }
    is_open.store(true, SeqCst);
    wait_until("room", || hook.call(&post("", "3")) != 429);
    hook.project.wait_for_read("p.toml", 2);
    let bodies: String = api.requests().into_iter().map(|it| it.body).collect();
    assert_eq!(bodies, "1\n3\n");
}

#[test]
fn a_full_queue_brings_429_and_those_before_get_200_in_the_end() {
    let (_api, is_open, sink) = gated_sink();
    let hook = Hook::new(PATIENT, &sink);
    let _running = hook.start();
    let (request, statuses) = (
        post("", &format!("\"{}\"", "x".repeat(500_000))),
        Mutex::new(Vec::new()),
    );
    thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| {
                let status = hook.call(&request);
                statuses.lock().push((status, is_open.load(SeqCst)));
            });
        }
        wait_until("an answer", || !statuses.lock().is_empty());
        is_open.store(true, SeqCst);
    });
    let statuses = statuses.into_inner();
    assert_eq!(statuses[0], (429, false));
    assert!(
        statuses
            .iter()
            .all(|it| matches!(it, (429, _) | (200, true))),
        "{statuses:?}"
    );
    let taken = statuses.iter().filter(|it| it.0 == 200).count();
    hook.project.wait_for_read("p.toml", taken as u64);
}

#[test]
fn a_record_that_stops_the_pipeline_gets_503_and_a_dead_letter_200() {
    let hook = Hook::new(PATIENT, &(file_sink("") + &transform("json", "")));
    let running = hook.start();
    assert_eq!(hook.call(&post("", "1")), 200);
    let lines = post("Content-Type: application/x-ndjson\r\n", "2\n{\n");
    assert_eq!(hook.call(&lines), 503);
    running.finish().exits(1);
    hook.project.append("p.toml", handler("skip", ""));
    for _ in 0..2 {
        let running = hook.start();
        assert_eq!(hook.call(&lines), 200);
        running.stop().exits(0);
    }
    assert_eq!(hook.project.read("out/lines"), "1\n2\n2\n");
    let ids = column(&hook.project.dead_letters("p.toml"), "id");
    assert!(ids.len() == 2 && ids[0] != ids[1], "{ids:?}");
}

#[test]
fn only_a_caller_with_the_credentials_adds_a_record_and_it_holds_none() {
    let settings = format!(
        "{PATIENT}, token = 'open-sesame', secret = \"It's a Secret to Everybody\", path = '/in', \
         key_header = 'X-Delivery', max_request_bytes = 20"
    );
    let hook = Hook::new(&settings, &file_sink("format = 'envelope'"));
    let running = hook.start();
    let headers = "Authorization: Bearer open-sesame\r\nX-Delivery: 7\r\nCookie: a\r\nX-Api-Key: b\r\n\
        X-Copy: open-sesame\r\n__schema: c\r\nhttp.path: d\r\n\
        X-Hub-Signature-256: sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17\r\n";
    let good = post(headers, "Hello, World!");
    for (from, to, status) in [
        ("Bearer open-sesame", "Bearer open-sesam", 401),
        ("Authorization", "Other", 401),
        ("X-Hub", "Other", 401),
        ("World", "world", 401),
        ("/in", "/other", 404),
        ("POST", "GET", 405),
        ("X-Delivery", "Other", 400),
        ("Cookie: a", "Content-Encoding: gzip", 415),
        ("HTTP/1.1", "SMTP", 400),
        ("/in", "/in?key=e", 200),
    ] {
        assert_eq!(hook.call(&good.replace(from, to)), status, "{to}");
    }
    // The answer arrives though the body is never read.
    assert_eq!(hook.call(&post(headers, &"x".repeat(8 << 20))), 413);
    running.stop().exits(0);
    let record: Value = serde_json::from_str(&hook.project.read("out/lines")).unwrap();
    assert_eq!(
        (&record["key"], &record["value"]),
        (&json!("7"), &json!("Hello, World!"))
    );
    let kept =
        json!([{ "name": "http.path", "value": "/in" }, { "name": "x-delivery", "value": "7" }]);
    assert_eq!(record["headers"], kept);
}

#[test]
fn one_connection_carries_requests_of_any_framing() {
    let hook = Hook::new(PATIENT, &file_sink(""));
    let running = hook.start();
    let mut caller = hook.caller();
    let asking = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_eq!(caller.call(asking).unwrap(), 100);
    assert_eq!(caller.call("1\r\na\r\n1\r\nb\r\n0\r\n\r\n").unwrap(), 200);
    caller
        .send(&(post("", "{\n  \"a\": 1.50\n}\n") + &post("", "c")))
        .unwrap();
    assert_eq!(
        [caller.status().unwrap(), caller.status().unwrap()],
        [200; 2]
    );
    assert_eq!(
        caller
            .call(&post("Origin: http://localhost\r\n", "d"))
            .unwrap(),
        403
    );
    running.stop().exits(0);
    assert_eq!(hook.project.read("out/lines"), "ab\n{\"a\":1.50}\nc\n");
}

#[test]
fn slow_callers_are_cut_off_and_keep_no_one_out() {
    let hook = Hook::new("timeout = '100ms'", &file_sink(""));
    let running = hook.start();
    assert_eq!(
        hook.call("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n1"),
        408
    );
    drop(running);

    let hook = Hook::new(PATIENT, &file_sink(""));
    let _running = hook.start();
    let mut idlers = Vec::from_iter((0..300).map(|_| hook.caller()));
    wait_until("a place", || {
        matches!(hook.caller().call(&post("", "1")), Ok(200))
    });
    assert_eq!(idlers[0].status().unwrap(), 408);
}

#[test]
fn an_open_address_needs_credentials_and_any_needs_its_grant() {
    let project = Project::new();
    for (settings, allow, why) in [
        (
            "address = '0.0.0.0:18000'",
            "'0.0.0.0:18000'",
            "set `token` or `secret`",
        ),
        (
            "address = '0.0.0.0:18000', token = ' '",
            "'0.0.0.0:18000'",
            "protects nothing",
        ),
        (
            "address = '127.0.0.1:18000'",
            "",
            "listen = [\"127.0.0.1:18000\"]",
        ),
        ("address = 'localhost'", "", "an IP address and a port"),
    ] {
        let source = format!(
            "[source]\nplugin = 'webhook-source'\nconfig = {{ {settings} }}\nallow = {{ listen = [{allow}] }}\n"
        );
        let checked = project
            .write("p.toml", source + &file_sink(""))
            .run("check p.toml");
        assert_ne!(checked.says(why).code, Some(0));
    }
}

#[test]
fn only_a_run_takes_the_address() {
    let hook = Hook::new("", &file_sink(""));
    let _taken = std::net::TcpListener::bind(hook.address).unwrap();
    hook.project.run("check p.toml").exits(0);
    hook.project.run("run p.toml").exits(1).says("in-use");
    hook.project.run("positions p.toml").exits(0);
}

#[test]
fn it_passes_the_conformance_check() {
    let hook = Hook::new("", "");
    let address = hook.address;
    let mut trial = hook.project.start(&format!(
        "try webhook-source --conformance --json --allow-listen {address} --set address={address}"
    ));
    // The check acknowledges few records, so this caller waits for no answer.
    let request = post(
        "Content-Type: application/x-ndjson\r\n",
        &"1\n".repeat(1000),
    );
    wait_until("the check to end", || {
        let _ = Caller::new(address).and_then(|mut caller| caller.send(&request));
        trial.has_ended()
    });
    let mut findings = trial.finish().exits(0).json_lines();
    findings.retain(|it| it["result"] == "passed");
    let rules = [
        "reads",
        "ids-rise",
        "lists-topics",
        "respects-room",
        "acknowledges",
        "not-owned",
        "invalid-id",
    ];
    assert_eq!(column(&findings, "rule"), rules);
}
