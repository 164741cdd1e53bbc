//! `http-sink` in whole pipelines, over HTTP and HTTPS.

use std::io::{self, BufRead, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::version::{TLS12, TLS13};

use super::certificates::{Authority, expired, local};
use super::{Peer, listen, peer};
use crate::support::live::numbers;
use crate::support::*;

/// As proxies do, the server refuses a longer body before reading it, and hangs up.
const BODY_LIMIT: usize = 1000;

struct Endpoint {
    /// Has the authority's certificate as `certs/ca.pem`.
    project: Project,
    scheme: &'static str,
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// The status, and maybe headers and a body, for the requests to come. After them, all are taken.
    script: Mutex<Vec<&'static str>>,
    taken: Mutex<Vec<String>>,
    /// The request line of each of those.
    targets: Mutex<Vec<String>>,
    connections: AtomicUsize,
}

impl State {
    fn answer(&self, peer: &mut Peer) -> io::Result<()> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if peer.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let (_, length) = head.split_once("Content-Length: ").unwrap();
        let length: usize = length.trim().parse().unwrap();
        let reply = |peer: &mut Peer, status: &str| {
            let (status, body) = status.split_once("\r\n\r\n").unwrap_or((status, "I said"));
            let length = body.len();
            let reply = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n{body}");
            peer.get_mut().write_all(reply.as_bytes())
        };
        if length > BODY_LIMIT {
            reply(peer, "413 Too Large\r\nConnection: close")?;
            // To close with input unread would reset the connection, and could lose the reply.
            io::copy(peer, &mut io::sink())?;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let body = io::read_to_string(peer.by_ref().take(length as u64))?;
        let mut script = self.script.lock();
        let status = match () {
            () if !script.is_empty() => script.remove(0),
            () if body.contains("poison") => "422 No",
            () if body.contains("half") => "207 Some",
            () => "200 OK",
        };
        if status == "200 OK" {
            self.taken.lock().push(body);
            self.targets
                .lock()
                .extend(head.lines().next().map(String::from));
        }
        reply(peer, status)
    }
}

impl Endpoint {
    fn both() -> [Self; 2] {
        [Self::new(None), Self::new(Some(local()))]
    }

    fn new(certificate: Option<rcgen::CertificateParams>) -> Self {
        let authority = Authority::new("ours");
        let tls = certificate.map(|params| authority.server(params));
        Self::serving(&authority, tls)
    }

    fn serving(authority: &Authority, tls: Option<Arc<ServerConfig>>) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let state = Arc::new(State::default());
        let shared = state.clone();
        let port = listen(move |socket| {
            shared.connections.fetch_add(1, SeqCst);
            let mut raw = socket.try_clone().unwrap();
            let mut peer = peer(socket, tls.as_ref());
            while shared.answer(&mut peer).is_ok() {}
            // To close with input unread would reset the connection, and could lose a TLS alert.
            let _ = raw.shutdown(Shutdown::Write);
            let _ = io::copy(&mut raw, &mut io::sink());
        });
        let project = Project::new();
        project.write("certs/ca.pem", authority.pem());
        Self {
            project,
            scheme,
            port,
            state,
        }
    }

    /// All of a table but its name.
    fn table(&self, settings: &str) -> String {
        let Self { scheme, port, .. } = self;
        let ca = match *scheme {
            "https" => "ca_file = 'certs/ca.pem',",
            _ => "",
        };
        format!(
            "plugin = 'http-sink'\nallow = {{ read = ['certs'], net = ['localhost:{port}'] }}\n\
             config = {{ url = '{scheme}://localhost:{port}/in', {ca} {settings} }}\n"
        )
    }

    /// A pipeline that skips bad records.
    fn prepare(&self, input: &str, settings: &str) -> &Project {
        let sink = format!("[sink]\n{}", self.table(settings));
        let pipeline = file_source("") + &sink + &handler("skip", "");
        self.project
            .write("in/a.txt", input)
            .write("p.toml", pipeline)
    }

    fn taken(&self) -> Vec<String> {
        self.state.taken.lock().clone()
    }
}

#[test]
fn small_records_pass_a_body_limit_and_the_large_one_causes_one_handler_call() {
    let small = |range: std::ops::Range<u32>| -> String {
        range
            .map(|n| format!("{{\"n\":{n},\"pad\":\"{:60}\"}}\n", ""))
            .collect()
    };
    let large = format!("\"{}\"", "x".repeat(200_000));
    for endpoint in Endpoint::both() {
        let project = endpoint.prepare(&format!("{}{large}\n{}", small(0..13), small(13..20)), "");
        // This one logs each call, and has no verdict.
        let pipeline = project.read("p.toml");
        let pipeline = pipeline.replace("[[handler]]", &(handler("witness", "") + "[[handler]]"));
        project
            .install("witness", "witness")
            .write("p.toml", pipeline);
        let run = project.run("run p.toml").exits(0);
        assert_eq!(endpoint.taken().concat(), small(0..20));
        assert_eq!(run.stderr.matches("witnessed").count(), 1, "{}", run.stderr);
        run.says("witnessed record-too-large http.status=413 http.body=I said");
        assert_eq!(column(&project.dead_letters("p.toml"), "value"), [&*large]);
    }
}

#[test]
fn a_spell_of_401s_dead_letters_nothing() {
    for endpoint in Endpoint::both() {
        let project = endpoint.prepare(&numbers(1..=20), "max_request_records = 10");
        *endpoint.state.script.lock() = vec!["200 OK", "401 No", "401 No", "401 No", "401 No"];
        for _ in 0..2 {
            project
                .run("run p.toml")
                .exits(1)
                .says("answered 401: I said");
        }
        let patient = "rules = [{ code = 'unauthorized', response = 'retry', delay = '10ms' }]";
        project.append("p.toml", handler("rules", patient));
        project.run("run p.toml").exits(0);
        assert_eq!(endpoint.taken().concat(), numbers(1..=20));
        assert_eq!(project.dead_letters("p.toml").len(), 0);
    }
}

#[test]
fn passing_trouble_and_a_culprit_cost_no_other_record_its_place() {
    for endpoint in Endpoint::both() {
        let input = numbers(1..=400) + "\"poison\"\nnot json\n" + &numbers(401..=900);
        let project = endpoint.prepare(&input, "max_request_bytes = 500");
        *endpoint.state.script.lock() = vec!["200 OK", "503 No", "429 No\r\nRetry-After: 0"];
        project.run("run p.toml").exits(0);
        assert_eq!(endpoint.taken().concat(), numbers(1..=900));
        assert!(endpoint.taken().iter().all(|body| body.len() <= 500));
        assert_eq!(endpoint.state.connections.load(SeqCst), 1);
        let codes = column(&project.dead_letters("p.toml"), "code");
        assert_eq!(codes, ["invalid-record", "malformed-record"]);
    }
}

#[test]
fn a_partial_success_is_not_counted_as_written() {
    let endpoint = Endpoint::new(None);
    let project = endpoint.prepare("1\n2\n\"half\"\n4\n", "");
    for answer in ["206 Some", "207 Some", "200 OK\r\n\r\n{\"errors\":true}"] {
        *endpoint.state.script.lock() = vec![answer];
        project.run("run p.toml").exits(1).says("partly-refused");
        let status = project.status("p.toml");
        assert_eq!(status["written"], 0);
        assert_eq!(status["dead_letters"], 0);
    }
    let project = endpoint.prepare("1\n2\n\"half\"\n4\n", "partial_failure = 'bisect'");
    project.run("run p.toml").exits(0);
    assert_eq!(endpoint.taken().concat(), "1\n2\n4\n");
    let letters = project.dead_letters("p.toml");
    assert_eq!(column(&letters, "value"), ["\"half\""]);
}

#[test]
fn of_a_bulk_request_only_the_items_that_failed_are_skipped_or_sent_again() {
    let endpoint = Endpoint::new(None);
    let project = endpoint.prepare(&numbers(1..=4), "");
    *endpoint.state.script.lock() = vec![concat!(
        "200 OK\r\n\r\n",
        r#"{"errors":true,"items":[{"index":{"status":201}},{"index":{"status":400}},"#,
        r#"{"index":{"status":429}},{"index":{"status":201}}]}"#,
    )];
    project.run("run p.toml").exits(0);
    assert_eq!(endpoint.taken(), ["3\n"]);
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), ["2"]);
    assert_eq!(project.status("p.toml")["written"], 3);
}

#[test]
fn a_wait_of_a_day_is_capped_and_shown_in_status() {
    let endpoint = Endpoint::new(None);
    let project = endpoint.prepare("1\n", "");
    *endpoint.state.script.lock() = vec!["429 No\r\nRetry-After: 86400"];
    let running = project.start("run p.toml");
    let status = project.wait_for_state("p.toml", "retrying");
    assert_eq!(status["failure"]["retry_after_ms"], 300_000);
    let shown = project.run("status p.toml").exits(0).stdout;
    for detail in ["http.retry_after = 86400", "retry_at = "] {
        assert!(shown.contains(detail), "{shown}");
    }
    running.stop().exits(0).says("retrying in 5m");
}

#[test]
fn records_and_dead_letters_can_go_one_a_request() {
    let endpoint = Endpoint::new(None);
    let project = endpoint.prepare("one\ntwo\npoison\nthree\n", "format = 'single'");
    project.run("run p.toml").exits(0);
    assert_eq!(endpoint.taken(), ["one", "two", "three"]);

    let letters = format!("[dead_letters]\n{}", endpoint.table("format = 'single'"));
    let sink = file_sink("max_record_bytes = 1");
    project.write(
        "q.toml",
        file_source("") + &sink + &letters + &handler("skip", ""),
    );
    project.run("run q.toml").exits(0);
    // The letter that the server refuses stays here, and goes there without its record.
    assert_eq!(endpoint.taken()[3..], ["one", "two", "three", ""]);
    assert_eq!(column(&project.dead_letters("q.toml"), "value"), ["poison"]);
}

#[test]
fn it_keeps_to_the_contract() {
    let Endpoint { project, port, .. } = Endpoint::new(None);
    for format in ["json-lines", "single"] {
        let tried = project.run(&format!(
            "try http-sink --conformance --json --allow-net localhost:{port} \
             --set url=http://localhost:{port} --set format={format}"
        ));
        assert!(
            !tried.stdout.contains("refused the sample"),
            "{}",
            tried.stdout
        );
        tried.exits(0);
    }
}

#[test]
fn a_failure_of_tls_says_what_to_set() {
    let (good, old) = (Endpoint::new(Some(local())), Endpoint::new(Some(expired())));
    let ca = "ca_file = 'certs/ca.pem',";
    for (endpoint, instead, status, advice) in [
        (
            &good,
            "",
            1,
            "not from a trusted authority; set `ca_file` or `ca`",
        ),
        (
            &good,
            &format!("{ca} server_name = 'db',"),
            1,
            "or in `server_name`",
        ),
        (&old, ca, 1, "renew the certificate"),
        (
            &good,
            "ca_file = 'certs/none',",
            2,
            "`ca_file`: it has no line",
        ),
    ] {
        let project = endpoint.prepare("1\n", "");
        project.write("certs/none", "no certificate");
        project.write("p.toml", project.read("p.toml").replace(ca, instead));
        project.run("run p.toml").exits(status).says(advice);
        assert_eq!(project.dead_letters("p.toml").len(), 0);
    }
    assert_eq!((good.taken().len(), old.taken().len()), (0, 0));
}

#[test]
fn a_server_that_asks_is_shown_the_client_certificate() {
    let ours = Authority::new("ours");
    let [cert, key] = ours.client(local());
    let files = "client_cert_file = 'certs/cert', client_key_file = 'certs/key'";
    for version in [&TLS12, &TLS13] {
        let endpoint = Endpoint::serving(&ours, Some(ours.mutual(&[version])));
        let run = |count, settings: &str, [cert, key]: &[String; 2]| {
            let project = endpoint.prepare(&numbers(1..=count), settings);
            let project = project.write("certs/cert", cert).write("certs/key", key);
            let run = project.run("run p.toml");
            assert!(!run.stderr.contains(key.lines().nth(1).unwrap()));
            run
        };
        let (good, stranger) = (
            [cert.clone(), key.clone()],
            Authority::new("other").client(local()),
        );
        let encrypted = key.replace("PRIVATE", "ENCRYPTED PRIVATE");
        for (settings, pems, status, advice) in [
            ("", &good, 1, "set `client_cert_file` and `client_key_file`"),
            (files, &stranger, 1, "refused the client certificate"),
            (files, &ours.client(expired()), 1, "has not expired"),
            (
                files,
                &[cert.clone(), stranger[1].clone()],
                2,
                "`client_key_file`: it is not the key",
            ),
            (
                files,
                &[cert.clone(), encrypted],
                2,
                "`client_key_file`: it is encrypted",
            ),
            (
                files,
                &[key.clone(), cert.clone()],
                2,
                "`client_cert_file`: it has no line",
            ),
            (
                "client_cert_file = 'certs/cert'",
                &good,
                2,
                "it needs its private key",
            ),
        ] {
            run(1, settings, pems).exits(status).says(advice);
        }
        run(1, files, &good).exits(0);
        run(
            2,
            "client_cert_file = 'certs/cert'",
            &[format!("{key}{cert}"), key.clone()],
        )
        .exits(0);
        run(
            3,
            &format!("client_cert = {cert:?}, client_key = {key:?}"),
            &good,
        )
        .exits(0);
        assert_eq!(endpoint.taken().concat(), numbers(1..=3));
    }
}

#[test]
fn a_ca_file_is_read_however_it_was_saved() {
    let endpoint = Endpoint::new(Some(local()));
    let pem = endpoint.project.read("certs/ca.pem");
    let marked = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 4] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into(),
        pem.trim().replace('\n', "\r").into(),
        [b"Issuer: Soci\xe9t\xe9\n\n", pem.as_bytes()].concat(),
    ];
    for (count, bytes) in (1..).zip(saved) {
        let project = endpoint.prepare(&numbers(1..=count), "");
        project
            .write("certs/ca.pem", bytes)
            .run("run p.toml")
            .exits(0);
    }
    assert_eq!(endpoint.taken().concat(), numbers(1..=4));
}

#[test]
fn routed_records_arrive_once_and_in_order_though_a_request_fails() {
    let endpoint = Endpoint::new(None);
    let record = |n: usize| match n {
        4 => r#"{"to":"a/b","n":"poison"}"#.to_owned(),
        5 => r#"{"to":".."}"#.to_owned(),
        _ => format!(r#"{{"to":"{}","n":{n}}}"#, ["x", "a/b", "y"][n % 3]),
    } + "\n";
    let project = endpoint.prepare(&String::from_iter((0..12).map(record)), "");
    let pipeline = project.read("p.toml").replace("/in'", "/in/{{ .to }}'");
    *endpoint.state.script.lock() = vec!["200 OK", "503 Later"];
    project.write("p.toml", pipeline).run("run p.toml").exits(0);
    for (name, numbers) in [
        ("x", &[0, 3, 6, 9][..]),
        ("a%2Fb", &[1, 7, 10]),
        ("y", &[2, 8, 11]),
    ] {
        let requests = endpoint.state.targets.lock().clone().into_iter();
        let wanted = format!("POST /in/{name} HTTP/1.1");
        let bodies = requests.zip(endpoint.taken()).filter(|it| it.0 == wanted);
        let expected = String::from_iter(numbers.iter().copied().map(record));
        assert_eq!(String::from_iter(bodies.map(|it| it.1)), expected);
    }
    let mut letters = column(&project.dead_letters("p.toml"), "value");
    letters.sort();
    assert_eq!(letters, [record(5).trim(), record(4).trim()]);
}
