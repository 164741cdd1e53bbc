command -v cargo >/dev/null ||
    fail "Rust is missing; install rustup, then run: rustup target add wasm32-wasip2"
libraries=$(rustc --print target-libdir --target wasm32-wasip2)
[ -d "$libraries" ] || fail "a Rust target is missing; run: rustup target add wasm32-wasip2"

target=${CARGO_TARGET_DIR:-target}
cargo build --release --target wasm32-wasip2 --target-dir "$target"
cp "$target/wasm32-wasip2/release/{{library}}.wasm" "$draft"
