//! What the tests of every server share. A server is known by its folder, which is named after
//! the folder here that holds its script: `kafka`, or `kafka.ANYTHING` for one of a test's own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Project, Running, column, wait_until};

/// The folder in which a running server has left its addresses.
pub fn folder_of(server: &str) -> PathBuf {
    let servers = std::env::var_os("PENSTOCK_SERVERS");
    PathBuf::from(servers.expect("these tests need servers; run them with `make test-servers`"))
        .join(server)
}

/// One of the files that a server's script leaves in its folder.
#[track_caller]
pub fn fact(folder: &Path, name: &str) -> String {
    std::fs::read_to_string(folder.join(name)).unwrap()
}

/// The script of the server in `folder`, about to do `verb` there.
pub fn script(verb: &str, folder: &Path) -> Command {
    let name = folder.file_name().unwrap().to_str().unwrap();
    let kind = name.split('.').next().unwrap();
    let servers = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers");
    let mut script = Command::new(format!("{servers}/{kind}/server"));
    script.arg(verb).arg(folder);
    script
}

/// `stop` is a SIGKILL, and a later `start` keeps the address and the data.
#[track_caller]
pub fn server(verb: &str, folder: &Path) {
    assert!(script(verb, folder).status().unwrap().success());
}

#[track_caller]
pub fn server_with(verb: &str, folder: &Path, more: &[impl AsRef<OsStr>]) {
    assert!(script(verb, folder).args(more).status().unwrap().success());
}

/// A name that no other test has, and that suits a topic, a table or a folder.
pub fn unique(kind: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!(
        "{kind}_{}_{}",
        std::process::id(),
        NEXT.fetch_add(1, Relaxed)
    )
}

pub fn signal(running: &Running, signal: Signal) {
    kill_process(Pid::from_raw(running.pid() as i32).unwrap(), signal).unwrap();
}

pub fn signal_server(folder: &Path, signal: Signal) {
    let pid = fact(folder, "pid").trim().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A server for one test, which stops when this is dropped.
pub struct OwnServer {
    pub folder: PathBuf,
}

impl OwnServer {
    pub fn start(kind: &str, name: &str) -> Self {
        let own = Self {
            folder: folder_of(&format!("{kind}.{name}")),
        };
        own.restart();
        own
    }

    pub fn stop(&self) {
        server("stop", &self.folder);
    }

    pub fn restart(&self) {
        server("start", &self.folder);
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = script("stop", &self.folder).status();
    }
}

/// Python with pyarrow, DuckDB, fastavro, openpyxl and confluent-kafka.
pub fn python() -> Command {
    let mut python = Command::new(folder_of("python").join("venv/bin/python"));
    python.arg("-B");
    python
}

/// How many random kills: `PENSTOCK_KILLS`, or else a few.
pub fn kills() -> u32 {
    let asked = std::env::var("PENSTOCK_KILLS");
    asked.map_or(crate::sized(4, 50), |kills| kills.parse().unwrap())
}

/// Runs `p.toml` and kills it, [`kills`] times. `feed` gives each round more to read, and the kill comes
/// at a random moment soon after `progress` has moved.
pub fn kill_in_rounds(project: &Project, mut feed: impl FnMut(u32), progress: impl Fn() -> u64) {
    for round in 0..kills() {
        let before = progress();
        feed(round);
        let mut running = project.start("run p.toml");
        wait_until("progress", || running.has_ended() || progress() > before);
        std::thread::sleep(Duration::from_millis(fastrand::u64(..30)));
        let killed = running.kill();
        assert_eq!(killed.code, None, "{}", killed.stderr);
    }
}

/// Has `try --conformance` check a plugin, and gives the rules that it passed. None may fail.
#[track_caller]
pub fn passed_rules(arguments: &str, more: &[&str]) -> Vec<String> {
    let project = Project::new();
    let mut command = project.command(&format!("try {arguments} --conformance --json"));
    command.args(more);
    let tried = Running::spawn(command).finish();
    assert_eq!(tried.code, Some(0), "{tried:?}");
    let mut rules = tried.json_lines();
    rules.retain(|rule| rule["result"] == "passed");
    column(&rules, "rule")
}

/// Adds records, each a key and a value, to the embedded topic `in`.
pub fn produce(project: &Project, records: &[(Option<&str>, Option<&str>)]) {
    let line = |(key, value): &(_, _)| format!("{}\n", json!({ "key": key, "value": value }));
    let lines = String::from_iter(records.iter().map(line));
    project.run_with_input("produce in --json", lines).exits(0);
}
