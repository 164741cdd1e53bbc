//! Builds the standard plugins from source, and lists them for the registry to embed.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const TARGET: &str = "wasm32-wasip2";

/// Meant for the host: they would lint the guests, or override the guests' own settings.
const HOST_ONLY: [&str; 6] = [
    "RUSTC_WORKSPACE_WRAPPER",
    "CLIPPY_ARGS",
    "RUSTFLAGS",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_BUILD_TARGET",
    "CARGO_BUILD_BUILD_DIR",
];

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match embed() {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("cannot build the standard plugins: {why}");
            ExitCode::FAILURE
        }
    }
}

fn embed() -> Result<()> {
    let host = path_from("CARGO_MANIFEST_DIR")?;
    let root = host.parent().ok_or("the crate is not in its repository")?;
    let out = path_from("OUT_DIR")?;
    // OUT_DIR is target/PROFILE/build/PACKAGE/out. All profiles share one build of the guests.
    let target = out
        .ancestors()
        .nth(4)
        .unwrap_or(&out)
        .join("standard-plugins");
    check_target()?;

    let mut build = cargo(root, "build")?;
    build.args(["--release", "--target-dir"]).arg(&target);
    run(build.args(["--config", &hide_paths()?]))?;

    let members = run(cargo(root, "tree")?.args(["--depth=0", "--prefix=none"]))?;
    let mut table = String::from("&[\n");
    for name in members
        .lines()
        .filter_map(|line| line.split_whitespace().next())
    {
        let file = format!("{}.wasm", name.replace('-', "_"));
        // A copy, as a build for another profile may replace the original while rustc reads it.
        let copy = out.join(&file);
        fs::copy(target.join(TARGET).join("release").join(file), &copy)?;
        writeln!(table, "    ({name:?}, include_bytes!({copy:?})),")?;
    }
    fs::write(out.join("standard.rs"), table + "]\n")?;

    // Relative, so that checkouts which share a target folder each watch their own files.
    ["wit", "guest-sdk/rust", "plugins"]
        .iter()
        .try_for_each(|folder| watch(&Path::new("..").join(folder)))
}

fn check_target() -> Result<()> {
    let libraries = run(rustc()?.args(["--print", "target-libdir", "--target", TARGET]))?;
    if !Path::new(libraries.trim()).is_dir() {
        return Err(format!("a Rust target is missing; run `rustup target add {TARGET}`").into());
    }
    Ok(())
}

/// Keeps the builder's home out of panic messages. Cargo adds these flags to the workspace's.
/// The checkout's own path is left alone, or each clone would rebuild every dependency.
fn hide_paths() -> Result<String> {
    let sysroot = run(rustc()?.args(["--print", "sysroot"]))?;
    let mut prefixes = vec![(PathBuf::from(sysroot.trim()), "rust")];
    prefixes.extend(path_from("CARGO_HOME").map(|home| (home, "cargo")));
    let flags = prefixes.iter().map(|(from, to)| {
        let flag = format!("--remap-path-prefix={}={to}", from.display());
        format!("\"{}\"", flag.replace('\\', r"\\").replace('"', "\\\""))
    });
    let flags: Vec<_> = flags.collect();
    Ok(format!("target.{TARGET}.rustflags=[{}]", flags.join(",")))
}

/// Cargo watches folders in depth, so one that holds build output is watched entry by entry.
fn watch(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.join("target").exists() {
            watch(&path)?;
        } else if !path.ends_with("target") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    Ok(())
}

fn cargo(root: &Path, verb: &str) -> Result<Command> {
    let mut command = Command::new(path_from("CARGO")?);
    // From there, cargo finds the guests' .cargo/config.toml.
    command.current_dir(root.join("plugins"));
    command.args([verb, "--locked", "--target", TARGET]);
    for name in HOST_ONLY {
        command.env_remove(name);
    }
    Ok(command)
}

fn rustc() -> Result<Command> {
    path_from("RUSTC").map(Command::new)
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed:\n{said}").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn path_from(variable: &str) -> Result<PathBuf> {
    Ok(env::var_os(variable)
        .ok_or(format!("{variable} is not set"))?
        .into())
}
