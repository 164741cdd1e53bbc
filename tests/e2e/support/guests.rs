use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Where the test guests are, once they are built.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests");
    let guests = root.join("tests/guests").read_dir().unwrap();
    let output = Command::new(env!("CARGO"))
        .current_dir(root.join("plugins"))
        .args(["build", "--locked", "--target", "wasm32-wasip2"])
        .args(["--profile", "test-guests", "--target-dir"])
        .arg(&target)
        .args(guests.map(|it| format!("--package={}", it.unwrap().file_name().display())))
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    target.join("wasm32-wasip2/test-guests")
});

/// The component of a standard plugin, as the binary has it, or of a test guest.
pub fn guest(package: &str) -> Vec<u8> {
    let file = format!("{}.wasm", package.replace('-', "_"));
    std::fs::read(Path::new(env!("OUT_DIR")).join(&file))
        .or_else(|_| std::fs::read(BUILT.join(&file)))
        .unwrap_or_else(|error| panic!("{file}: {error}"))
}
