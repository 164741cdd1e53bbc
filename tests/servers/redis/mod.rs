//! `redis-sink` against Redis. redis-cli reads what was written.

use std::path::PathBuf;
use std::process::Command;

use crate::server::*;
use crate::support::*;

struct Redis(PathBuf);

impl Redis {
    fn shared() -> Self {
        Self(folder_of("redis"))
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", fact(&self.0, "port"))
    }

    /// `command` is split at spaces. Each item of the reply is a line.
    fn ask(&self, command: &str) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args(["-p", &fact(&self.0, "port")])
            .args(command.split(' '));
        String::from_utf8_lossy(&cli.output().unwrap().stdout)
            .trim()
            .to_owned()
    }

    /// The fields and values of a stream's entries, without their ids.
    fn entries(&self, stream: &str) -> Vec<String> {
        let is_id = |line: &&str| {
            line.split_once('-')
                .is_some_and(|it| it.0.parse::<u64>().is_ok())
        };
        let lines = self.ask(&format!("XRANGE {stream} - +"));
        Vec::from_iter(lines.lines().filter(|line| !is_id(line)).map(str::to_owned))
    }

    /// `user` ends with its `@`, if there is one.
    fn sink(&self, user: &str, settings: &str) -> String {
        sink(&format!("redis://{user}"), &self.address(), settings)
    }
}

fn sink(start: &str, address: &str, settings: &str) -> String {
    format!(
        "[sink]\nplugin = 'redis-sink'\nallow = {{ net = ['{address}'] }}\n\
         config = {{ url = '{start}{address}', {settings} }}\n"
    )
}

/// Its `p.toml` reads the topic `in` to its end, and skips bad records.
fn project(sink: &str, records: &[(Option<&str>, Option<&str>)]) -> Project {
    let (project, source) = (Project::new(), topic_source("topic = 'in', follow = false"));
    project.write("p.toml", source + sink + &handler("skip", ""));
    produce(&project, records);
    project
}

#[test]
fn the_sink_conforms() {
    let (redis, stream) = (Redis::shared(), unique("conforms"));
    let (address, port) = (redis.address(), fact(&redis.0, "port"));
    let arguments = format!(
        "redis-sink --allow-net {address} --set url=redis://{address} --set stream={stream}"
    );
    let read_back = format!("redis-cli -p {port} XRANGE {stream} - +");
    let passed = passed_rules(&arguments, &["--read-back", &read_back]);
    assert_eq!(passed.len(), 12, "{passed:?}");
}

#[test]
fn keys_are_set_expire_and_are_deleted() {
    let (redis, prefix) = (Redis::shared(), unique("keys"));
    let project = project(
        &redis.sink("", &format!("key = '{prefix}:{{{{ $key }}}}', ttl = '1h'")),
        &[
            (Some("a"), Some("old")),
            (Some("b"), Some("gone")),
            (None, Some("no key")),
            (Some("a"), Some("new\r\n*1")),
            (Some("b"), None),
        ],
    );
    project.run("run p.toml").exits(0);
    assert_eq!(
        redis.ask(&format!("KEYS {prefix}:*")),
        format!("{prefix}:a")
    );
    assert_eq!(redis.ask(&format!("GET {prefix}:a")), "new\r\n*1");
    let ttl: i64 = redis.ask(&format!("TTL {prefix}:a")).parse().unwrap();
    assert!((1..=3600).contains(&ttl), "{ttl}");
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), ["no key"]);
}

#[test]
fn a_name_that_is_taken_fails_its_records_alone() {
    let (redis, prefix) = (Redis::shared(), unique("streams"));
    redis.ask(&format!("SET {prefix}:taken text"));
    let project = project(
        &redis.sink(
            "",
            &format!("stream = '{prefix}:{{{{ $key }}}}', ttl = '1h'"),
        ),
        &[
            (Some("a"), Some("1")),
            (Some("taken"), Some("2")),
            (Some("a"), None),
        ],
    );
    project.run("run p.toml").exits(0);
    assert_eq!(
        redis.entries(&format!("{prefix}:a")),
        ["key", "a", "value", "1", "key", "a"]
    );
    assert_ne!(redis.ask(&format!("TTL {prefix}:a")), "-1");
    assert_eq!(redis.ask(&format!("TTL {prefix}:taken")), "-1");
    assert_eq!(column(&project.dead_letters("p.toml"), "value"), ["2"]);

    let sink = redis.sink("", &format!("stream = '{prefix}:taken'"));
    project.write("p.toml", topic_source("topic = 'in'") + &sink);
    project.run("check p.toml").says("holds a string");
}

#[test]
fn a_stream_is_trimmed() {
    let (redis, stream) = (Redis::shared(), unique("trimmed"));
    let sink = redis.sink("", &format!("stream = '{stream}', max_length = 100"));
    project(&sink, &[(None, Some("x")); 1000])
        .run("run p.toml")
        .exits(0);
    let length: u32 = redis.ask(&format!("XLEN {stream}")).parse().unwrap();
    assert!((100..=200).contains(&length), "{length}");
}

#[test]
fn logins_rights_and_tls_are_checked() {
    let (redis, user) = (Redis::shared(), unique("user"));
    redis.ask(&format!(
        "ACL SETUSER {user} on >sluice-gate ~{user}:ok* ~penstock:* +@all -del"
    ));
    let address = format!("127.0.0.1:{}", fact(&redis.0, "tls_port"));
    let ca = format!("ca = '''{}''',", fact(&redis.0, "server.pem"));
    let secure = |settings: String| sink(&format!("rediss://{user}@"), &address, &settings);
    let login = format!("{ca} password = 'sluice-gate',");
    let project = project("", &[(Some("ok"), Some("1")), (Some("other"), Some("2"))]);
    let pipeline = project.read("p.toml");
    for (settings, says) in [
        ("password = 'sluice-gate', stream = 's'".into(), "TLS with"),
        (
            format!("{ca} password = 'wrong-word', stream = 's'"),
            "WRONGPASS",
        ),
        (format!("{login} stream = 's'"), "NOPERM"),
        (format!("{login} key = '{user}:{{{{ $key }}}}'"), "'del'"),
    ] {
        project.write("p.toml", pipeline.clone() + &secure(settings));
        let checked = project.run("check p.toml").says(says);
        assert!(checked.code != Some(0) && !checked.stderr.contains("wrong-word"));
    }
    project.write(
        "p.toml",
        pipeline + &secure(format!("{login} stream = '{user}:{{{{ $key }}}}'")),
    );
    project.run("run p.toml").exits(1).says("key-refused");
    assert_eq!(
        redis.entries(&format!("{user}:ok")),
        ["key", "ok", "value", "1"]
    );
    assert_eq!(project.dead_letters("p.toml").len(), 0);
}

#[test]
fn entries_arrive_once_and_in_order_under_random_kills() {
    const ROWS: u64 = 20_000;
    let (redis, stream, project) = (Redis::shared(), unique("kills"), Project::new());
    let sink = redis.sink("", &format!("stream = '{stream}'"));
    project.write("p.toml", file_source("follow = true") + &sink);
    project.write("in/rows", "");
    let feed = |round| {
        let done = u64::from(round) * ROWS;
        project.append("in/rows", live::numbers(done + 1..=done + ROWS));
    };
    kill_in_rounds(&project, feed, || {
        redis.ask(&format!("XLEN {stream}")).parse().unwrap()
    });
    project.write("p.toml", file_source("") + &sink);
    project.run("run p.toml").exits(0);
    let numbers = redis
        .entries(&stream)
        .into_iter()
        .filter_map(|it| it.parse::<u64>().ok());
    assert!(numbers.eq(1..=ROWS * u64::from(kills())));
}

#[test]
fn a_full_or_restarted_server_is_waited_for_and_one_that_has_lost_commits_is_noticed() {
    let own = OwnServer::start("redis", "restarts");
    let (redis, project) = (Redis(own.folder.clone()), Project::new());
    let pipeline = file_source("follow = true") + &redis.sink("", "stream = 's'");
    project.write("p.toml", pipeline + &handler("skip", ""));
    project.write("in/rows", "1\n");
    let running = project.start("run p.toml");
    project.wait_for_read("p.toml", 1);

    redis.ask("CONFIG SET maxmemory 1");
    project.append("in/rows", "2\n");
    running.wait_for_log("OOM");
    redis.ask("CONFIG SET maxmemory 0");
    project.wait_for_read("p.toml", 2);

    redis.ask("SHUTDOWN SAVE");
    own.stop();
    own.restart();
    project.append("in/rows", "3\n");
    project.wait_for_read("p.toml", 3);
    assert_eq!(
        redis.entries("s"),
        ["value", "1", "value", "2", "value", "3"]
    );

    own.stop();
    own.restart();
    project.append("in/rows", "4\n");
    running.finish().exits(1).says("history-lost");
    assert_eq!(redis.entries("s"), ["value", "1", "value", "2"]);
}

#[test]
fn a_server_that_restarts_before_any_snapshot_is_noticed() {
    let own = OwnServer::start("redis", "empty");
    let (redis, project) = (Redis(own.folder.clone()), Project::new());
    project.write("p.toml", file_source("") + &redis.sink("", "stream = 's'"));
    project.write("in/rows", "1\n").run("run p.toml").exits(0);
    redis.ask("SHUTDOWN NOSAVE");
    own.stop();
    own.restart();
    project.append("in/rows", "2\n");
    project.run("run p.toml").exits(1).says("history-lost");
    project.run("skip p.toml").exits(0);
    project.run("run p.toml").exits(0);
    assert_eq!(redis.entries("s"), ["value", "2"]);
}
