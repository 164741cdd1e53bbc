//! A folder to run pipelines in, and the means to watch them.

mod guests;
pub mod live;
mod process;
mod state;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use guests::guest;
use penstock::Host;
pub use process::{Finished, Running};
use serde_json::Value;
pub use state::*;

/// Only a test that is going to fail waits this long, so it allows for a very slow machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A temporary folder, in which commands run.
pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Replaces a file in one step, so that a watcher never sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(self.path(".draft"), content).unwrap();
        fs::rename(self.path(".draft"), path).unwrap();
        self
    }

    pub fn append(&self, name: &str, content: impl AsRef<[u8]>) {
        let mut file = fs::File::options()
            .append(true)
            .open(self.path(name))
            .unwrap();
        std::io::Write::write_all(&mut file, content.as_ref()).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Puts a test guest or a standard plugin into the plugin folder as `name`.
    pub fn install(&self, package: &str, name: &str) -> &Self {
        self.write(&format!("plugins/{name}.wasm"), guest(package))
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env("PENSTOCK_CACHE", cache());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    pub fn run_with_input(&self, arguments: &str, input: impl AsRef<[u8]>) -> Finished {
        self.write(".input", input);
        Running::start(
            self.command(arguments),
            fs::File::open(self.path(".input")).unwrap().into(),
        )
        .finish()
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::spawn(self.command(arguments))
    }

    pub fn status(&self, file: &str) -> Value {
        self.run(&format!("status {file} --json"))
            .exits(0)
            .json_lines()
            .remove(0)
    }

    /// `None` until a process that was just started has made its `--state`.
    pub fn try_status(&self, file: &str) -> Option<Value> {
        let status = self.run(&format!("status {file} --json"));
        let is_early = status.stderr.contains("give the --state");
        (!is_early).then(|| status.exits(0).json_lines().remove(0))
    }

    /// Waits for a state, and gives the status that showed it.
    pub fn wait_for_state(&self, file: &str, state: &str) -> Value {
        wait_for(&format!("{file} to be {state}"), || {
            self.try_status(file)
                .filter(|status| status["state"] == state)
        })
    }

    pub fn dead_letters(&self, file: &str) -> Vec<Value> {
        self.run(&format!("dead list {file} --json"))
            .exits(0)
            .json_lines()
    }

    /// The library, on this folder.
    pub fn host(&self) -> Host {
        self.host_builder().build().unwrap()
    }

    pub fn host_builder(&self) -> penstock::HostBuilder {
        Host::builder(self.0.path()).cache(cache())
    }
}

/// Shared by all tests, so that each component is compiled once.
fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled")
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// One text field of each JSON line.
pub fn column(lines: &[Value], field: &str) -> Vec<String> {
    lines
        .iter()
        .map(|line| {
            line[field]
                .as_str()
                .map_or_else(|| line[field].to_string(), str::to_owned)
        })
        .collect()
}

/// The `[source]` table that reads the files in `in`. `settings` are more of its config.
pub fn file_source(settings: &str) -> String {
    format!(
        "[source]\nplugin = 'file-source'\nconfig = {{ path = 'in/*', {settings} }}\nallow = {{ read = ['in'] }}\n"
    )
}

/// The `[sink]` table that writes `out/lines`.
pub fn file_sink(settings: &str) -> String {
    format!(
        "[sink]\nplugin = 'file-sink'\nconfig = {{ path = 'out/lines', {settings} }}\nallow = {{ write = ['out'] }}\n"
    )
}

pub fn transform(plugin: &str, settings: &str) -> String {
    format!("[[transform]]\nplugin = '{plugin}'\nconfig = {{ {settings} }}\n")
}

pub fn handler(plugin: &str, settings: &str) -> String {
    format!("[[handler]]\nplugin = '{plugin}'\nconfig = {{ {settings} }}\n")
}
