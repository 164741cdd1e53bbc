//! An author's folder and shell.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{Finished, Project, Running};

/// Apart from the other tests' cache, from which these large components would evict everything.
static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scaffolded-compiled");
    let _ = fs::remove_dir_all(&cache);
    cache
});

/// Runs a line as a person would type it, with `penstock` on the path.
pub fn shell(project: &Project, line: &str) -> Finished {
    let binary = Path::new(env!("CARGO_BIN_EXE_penstock"));
    let mut path = vec![binary.parent().unwrap().to_owned()];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    let output = Command::new("sh")
        .args(["-ec", line])
        .current_dir(project.path(""))
        .env("PATH", env::join_paths(path).unwrap())
        .env("PENSTOCK_CACHE", &*CACHE)
        // One for all the Rust projects, so that the SDK's dependencies are built once.
        .env(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("scaffolded"),
        )
        .output()
        .unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Starts `penstock` in the background.
pub fn start(project: &Project, arguments: &str) -> Running {
    let mut command = project.command(arguments);
    command.env("PENSTOCK_CACHE", &*CACHE);
    Running::spawn(command)
}

/// Lets one project use the tools that another has installed, which saves installing them again.
pub fn lend_tools(project: &Project, from: &str, to: &str) {
    for tools in [".venv", "node_modules"] {
        let installed = project.path(from).join(tools);
        if installed.exists() {
            std::os::unix::fs::symlink(installed, project.path(to).join(tools)).unwrap();
        }
    }
}

/// Makes and builds the project whose code a page gives, in a block that begins with its path.
pub fn build_example(project: &Project, page: &str, kind: &str, path: &str) {
    let (name, file) = path.split_once('/').unwrap();
    let language = if file.ends_with(".py") {
        "python"
    } else {
        "js"
    };
    let mut blocks = page
        .split("\n```")
        .filter_map(|block| block.split_once('\n'));
    let (_, code) = blocks
        .find(|(_, code)| {
            code.lines()
                .next()
                .is_some_and(|it| it.ends_with(&format!(" {path}")))
        })
        .unwrap();
    shell(
        project,
        &format!("penstock new {kind} {name} --lang {language}"),
    )
    .exits(0);
    project.write(path, code);
    shell(project, &format!("{name}/build")).exits(0);
}

/// Records that differ in every way in which columns tell them apart.
pub fn records(value: &str) -> Vec<Value> {
    let twice = json!([{ "name": "a", "value": "1" }, { "name": "a", "value": null }]);
    let empty = json!([{ "name": "b", "value": "" }]);
    vec![
        json!({ "key": "é", "value": value, "headers": twice, "timestamp": 7 }),
        json!({ "key": null, "value": null, "headers": [], "timestamp": null }),
        json!({ "key": "", "value": "[]", "headers": empty, "timestamp": 0 }),
    ]
}

/// Runs a pipeline, of which `rest` is all but the source, on these records.
pub fn feed(project: &Project, folder: &str, records: &[Value], rest: &str) -> Finished {
    let lines: String = records.iter().map(|record| format!("{record}\n")).collect();
    let source = "[source]\nplugin = 'topic'\nconfig = { topics = ['in'], follow = false }\n";
    project
        .write(&format!("{folder}/input"), lines)
        .write(&format!("{folder}/fed.toml"), format!("{source}{rest}"));
    let line = "rm -rf .penstock; penstock produce in --json <input; penstock run fed.toml";
    shell(project, &format!("cd {folder}; {line}"))
}
