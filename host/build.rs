//! Lists what the binary embeds: the standard plugins, which it builds from source, and the SDKs.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use sha2::{Digest, Sha256};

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

/// What `penstock new` copies: the constant that holds it, its folder, and its files' extensions.
const SDKS: [(&str, &str, &[&str]); 4] = [
    ("WIT", "wit", &["wit"]),
    ("RUST_SDK", "guest-sdk/rust/src", &["rs"]),
    (
        "PYTHON_SDK",
        "guest-sdk/python/penstock_sdk",
        &["py", "typed"],
    ),
    ("JS_SDK", "guest-sdk/js/penstock-sdk", &["js", "ts"]),
];

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match embed_plugins().and_then(|()| embed_sdks()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("cannot embed the standard plugins and the SDKs: {why}");
            ExitCode::FAILURE
        }
    }
}

fn embed_plugins() -> Result<()> {
    let out = path_from("OUT_DIR")?;
    // OUT_DIR is target/PROFILE/build/PACKAGE/out. All profiles share one build of the guests.
    let target = out.ancestors().nth(4).unwrap_or(&out);
    let target = target.join("standard-plugins");
    check_target()?;

    let mut build = cargo("build")?;
    build.args(["--release", "--target-dir"]).arg(&target);
    run(build.args(["--config", &hide_paths()?]))?;

    let members = run(cargo("tree")?.args(["--depth=0", "--prefix=none"]))?;
    let mut table = String::from("&[\n");
    for (name, _) in members.lines().filter_map(|line| line.split_once(' ')) {
        let file = format!("{}.wasm", name.replace('-', "_"));
        // A copy, as a build for another profile may replace the original while rustc reads it.
        let copy = out.join(&file);
        fs::copy(target.join(TARGET).join("release").join(file), &copy)?;
        let hash = hex::encode(Sha256::digest(fs::read(&copy)?));
        writeln!(table, "    ({name:?}, {hash:?}, include_bytes!({copy:?})),")?;
    }
    fs::write(out.join("standard.rs"), table + "]\n")?;

    // Relative, so that checkouts which share a target folder each watch their own files.
    let folders = ["../wit", "../guest-sdk/rust", "../plugins"];
    folders.into_iter().map(Path::new).try_for_each(watch)
}

/// Takes only source files, so that tests, caches and editors' leavings stay out.
fn embed_sdks() -> Result<()> {
    let is_stray = |part: &OsStr| {
        let part = part.to_string_lossy();
        part.starts_with('.') || ["tests", "tests.rs", "node_modules"].contains(&&*part)
    };
    let mut code = String::new();
    for (constant, folder, extensions) in SDKS {
        let folder = Path::new("..").join(folder);
        writeln!(code, "const {constant}: &[(&str, &str)] = &[")?;
        for extension in extensions {
            for path in glob::glob(&format!("{}/**/*.{extension}", folder.display()))? {
                let path = path?;
                let name = path.strip_prefix(&folder)?;
                if !name.iter().any(is_stray) {
                    // A new file is noticed through the old one that comes to import it.
                    println!("cargo::rerun-if-changed={}", path.display());
                    writeln!(code, "    ({name:?}, {:?}),", fs::read_to_string(&path)?)?;
                }
            }
        }
        code += "];\n";
    }
    Ok(fs::write(path_from("OUT_DIR")?.join("sdks.rs"), code)?)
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

fn cargo(verb: &str) -> Result<Command> {
    let mut command = Command::new(path_from("CARGO")?);
    // From there, cargo finds the guests' .cargo/config.toml.
    command.current_dir("../plugins");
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
    let value = env::var_os(variable).ok_or(format!("{variable} is not set"))?;
    Ok(value.into())
}
