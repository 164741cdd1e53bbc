use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// Every member of the guests' workspace, built once.
static BUILT: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests");
    let output = Command::new(env!("CARGO"))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../plugins"))
        .args([
            "build",
            "--locked",
            "--target",
            "wasm32-wasip2",
            "--profile",
            "test-guests",
        ])
        .args(["--workspace", "--exclude", "json", "--target-dir"])
        .arg(&target)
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

/// The component of a test guest, or of a standard plugin other than `json`, which is slow to build.
pub fn guest(package: &str) -> Vec<u8> {
    let path = BUILT.join(format!("{}.wasm", package.replace('-', "_")));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
