use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

/// The standard plugins that tests install under other names, or swap.
const SMALL_PLUGINS: [&str; 6] = [
    "budget",
    "file-sink",
    "file-source",
    "rules",
    "skip",
    "transaction",
];

/// What many tests need. One build for them all compiles their dependencies once.
static USUAL: LazyLock<Vec<String>> = LazyLock::new(|| {
    let guests = root().join("tests/guests").read_dir().unwrap();
    let guests = guests.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    guests.chain(SMALL_PLUGINS.map(String::from)).collect()
});

/// The component of a test guest or a standard plugin. Any but the usual ones is built only when a
/// test asks for it, as `json` and the connectors are slow to build.
pub fn guest(package: &str) -> Vec<u8> {
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests");
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let package = package.to_owned();
    let file = format!("{}.wasm", package.replace('-', "_"));
    if !built.contains(&package) {
        let packages = match USUAL.contains(&package) {
            true => USUAL.clone(),
            false => vec![package],
        };
        build(&packages, &target);
        built.extend(packages);
    }
    let path = target.join("wasm32-wasip2/test-guests").join(file);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn build(packages: &[String], target: &Path) {
    let output = Command::new(env!("CARGO"))
        .current_dir(root().join("plugins"))
        .args(["build", "--locked", "--target", "wasm32-wasip2"])
        .args(["--profile", "test-guests", "--target-dir"])
        .arg(target)
        .args(packages.iter().map(|name| format!("--package={name}")))
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
