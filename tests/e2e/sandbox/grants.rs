//! What a guest can reach, and the advice that comes with a refusal.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{Role, project};
use crate::support::*;

/// Runs a fresh pipeline in which a guest tries `act` on `target`, with the line `allow`.
pub(super) fn attempt(
    project: &Project,
    role: Role,
    act: &str,
    target: &str,
    allow: &str,
) -> Finished {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("run-{}", RUNS.fetch_add(1, SeqCst));
    let settings = format!("act = '{act}', target = '{target}'");
    project.write(
        &format!("{name}.toml"),
        role.pipeline(&name, &settings, allow),
    );
    project.run(&format!("run {name}.toml"))
}

/// The `allow` line in the report of a failure.
fn advice(failed: &Finished) -> &str {
    let (_, report) = failed.stderr.split_once("error: ").unwrap();
    let start = report
        .find("allow = {")
        .unwrap_or_else(|| panic!("no advice in {report}"));
    report[start..].split_inclusive('}').next().unwrap()
}

/// Serves on loopback until the tests end, and counts the connections.
fn listen(answer: fn(TcpStream) -> std::io::Result<()>) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connections = Arc::new(AtomicUsize::new(0));
    let count = connections.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            count.fetch_add(1, SeqCst);
            stream.and_then(answer).unwrap();
        }
    });
    (port, connections)
}

fn greet(mut stream: TcpStream) -> std::io::Result<()> {
    stream.write_all(b"welcome")
}

fn answer_http(mut stream: TcpStream) -> std::io::Result<()> {
    let mut request = BufReader::new(&stream).lines();
    while !request.next().transpose()?.unwrap_or_default().is_empty() {}
    stream.write_all(b"HTTP/1.1 418 Teapot\r\ncontent-length: 0\r\n\r\n")
}

#[test]
fn a_connection_is_refused_until_its_advice_is_followed() {
    let project = project();
    let protocols = [
        ("connect", greet as fn(_) -> _, "got welcome"),
        ("http", answer_http, "got 418"),
    ];
    for (act, answer, success) in protocols {
        for (role, host) in Role::ALL
            .into_iter()
            .zip(["localhost", "127.0.0.1"].repeat(2))
        {
            let (port, connections) = listen(answer);
            let target = format!("{host}:{port}");
            let refused = attempt(&project, role, act, &target, "").exits(1);
            assert_eq!(connections.load(SeqCst), 0);
            assert_eq!(
                refused.stderr.matches("the sandbox refused").count(),
                2,
                "{refused:?}"
            );
            attempt(&project, role, act, &target, advice(&refused))
                .exits(0)
                .says(success);
        }
    }
}

#[test]
fn a_grant_covers_one_port_and_one_name() {
    let project = project();
    let ((granted, _), (other, connections)) = (listen(greet), listen(greet));
    let allow = format!("allow = {{ net = ['localhost:{granted}', '127.0.0.1:{granted}'] }}");
    let by_address = format!("allow = {{ net = ['127.0.0.1:{other}'] }}");
    for act in ["connect", "http"] {
        for (host, allow) in [
            ("localhost", &allow),
            ("127.0.0.1", &allow),
            ("localhost", &by_address),
        ] {
            let target = format!("{host}:{other}");
            let refused = attempt(&project, Role::Transform, act, &target, allow).exits(1);
            refused.says(&format!("refused a connection to {target}"));
        }
    }
    assert_eq!(connections.load(SeqCst), 0);
}

#[test]
fn listening_takes_a_grant_for_that_address_and_udp_is_never_allowed() {
    let project = project();
    let allow = format!("allow = {{ net = ['127.0.0.1:{}'] }}", listen(greet).0);
    let run = |act| attempt(&project, Role::Transform, act, "127.0.0.1:0", &allow).exits(1);
    run("listen").says("only on a port that `allow.listen` names");
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let address = format!("127.0.0.1:{port}");
    let bind = |grant: &str| {
        attempt(
            &project,
            Role::Transform,
            "listen",
            &address,
            &format!("allow = {{ {grant} }}"),
        )
    };
    for other in [
        format!("net = ['{address}']"),
        format!("listen = ['127.0.0.2:{port}']"),
        "listen = ['127.0.0.1:1']".into(),
    ] {
        bind(&other)
            .exits(1)
            .says(&format!("refused to listen on {address}; to allow it"));
    }
    bind(&format!("listen = ['localhost:{port}']"))
        .exits(2)
        .says("write an IP address and a port");
    bind(&format!("listen = ['{address}']")).exits(0);
    run("udp").says("Permission denied");
}

#[test]
fn a_file_is_refused_until_its_advice_is_followed() {
    let project = project();
    project.write("private/key.txt", "the key");
    for role in [Role::Source, Role::Transform, Role::Handler] {
        let run = |allow| attempt(&project, role, "read", "private/key.txt", allow);
        let refused = run("").exits(1);
        assert!(!refused.stderr.contains("the key"));
        run(advice(&refused)).exits(0).says("got the key");
    }

    let run = |allow| attempt(&project, Role::Sink, "write", "spool/new.txt", allow);
    let refused = run("").exits(1);
    assert!(!project.path("spool").exists());
    run(advice(&refused)).exits(0);
    assert_eq!(project.read("spool/new.txt"), "written");
}

#[test]
fn a_path_cannot_leave_its_grant() {
    let project = project();
    project
        .write("private/key.txt", "the key")
        .write("out/own.txt", "its own");
    symlink("own.txt", project.path("out/inward")).unwrap();
    symlink("../private/key.txt", project.path("out/relative")).unwrap();
    symlink(project.path("private"), project.path("out/absolute")).unwrap();
    let allow = "allow = { write = ['out'] }";
    for role in Role::ALL {
        attempt(&project, role, "read", "out/inward", allow)
            .exits(0)
            .says("got its own");
        for path in [
            "out/../private/key.txt",
            "out/relative",
            "out/absolute/key.txt",
        ] {
            let refused = attempt(&project, role, "read", path, allow).exits(1);
            assert!(!refused.says("not permitted").stderr.contains("the key"));
        }
    }
    attempt(&project, Role::Sink, "write", "out/relative", allow)
        .exits(1)
        .says("symbolic link");
    assert_eq!(project.read("private/key.txt"), "the key");
}

#[test]
fn a_guest_cannot_write_where_it_may_only_read_or_make_a_link() {
    let project = project();
    let run = |act, target, allow| attempt(&project, Role::Transform, act, target, allow).exits(1);
    run("write", "in/a.txt", "allow = { read = ['in'] }").says("`allow.write`");
    assert_eq!(project.read("in/a.txt"), super::THREE_RECORDS);
    run("link", "planted", "allow = { write = ['out'] }").says("not-permitted");
    assert!(!project.path("out/planted").is_symlink());
}

#[test]
fn only_granted_variables_are_visible() {
    let project = project();
    let run = |allow| attempt(&project, Role::Transform, "env", "PENSTOCK_CACHE", allow);
    run("allow = { env = ['HOME'] }").exits(1).says("not found");
    run("allow = { env = ['PENSTOCK_CACHE'] }")
        .exits(0)
        .says("got /");
}

#[test]
fn a_write_grant_cannot_reach_plugins_state_cache_or_pipeline() {
    let project = project();
    symlink("plugins", project.path("innocent")).unwrap();
    for (folder, words) in [
        ("plugins", "covers the plugin folder"),
        ("innocent/inner", "lies within the plugin folder"),
        ("state", "covers the state folder"),
        ("cache", "covers the cache"),
        ("conf", "covers the pipeline file"),
    ] {
        let folder = project.path(folder);
        let allow = format!("allow = {{ write = [{folder:?}] }}");
        let pipeline = Role::Transform
            .pipeline("lines", "", &allow)
            .replace("'in", "'../in");
        project.write("conf/p.toml", pipeline);
        let mut command = project.command("run conf/p.toml --plugins plugins --state state");
        command.env("PENSTOCK_CACHE", project.path("cache"));
        Running::spawn(command).finish().exits(2).says(words);
    }
}

#[test]
fn a_check_creates_no_folder() {
    let project = project();
    let settings = "act = 'write', target = 'spool/new.txt', in_open = true";
    let allow = "allow = { write = ['spool'] }";
    project.write("p.toml", Role::Transform.pipeline("lines", settings, allow));
    project.run("check p.toml").exits(0);
    assert!(!project.path("spool").exists() && !project.path("out").exists());
}
