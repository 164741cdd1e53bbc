//! An author's folder and shell.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::support::{Finished, Project};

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

/// Lets one project use the tools that another has installed, which saves installing them again.
pub fn lend_tools(project: &Project, from: &str, to: &str) {
    for tools in [".venv", "node_modules"] {
        let installed = project.path(from).join(tools);
        if installed.exists() {
            std::os::unix::fs::symlink(installed, project.path(to).join(tools)).unwrap();
        }
    }
}
