# The benchmark. Its figures decide nothing in CI, which only checks its code.

.PHONY: bench lint-bench test-bench

NATIVE := --manifest-path bench/native/Cargo.toml

# `make bench BENCH="--rows copy --runs 3"` passes options on.
bench: toolchain
	@bench/run $(BENCH)

lint-bench: toolchain python-tools
	"$(TOOLS)/bin/ruff" format --no-cache --config guest-sdk/python/ruff.toml --check bench
	"$(TOOLS)/bin/ruff" check --no-cache --config guest-sdk/python/ruff.toml bench
	"$(TOOLS)/bin/mypy" --strict --cache-dir "$(TOOLS)/mypy" bench/harness bench/tests
	cargo fmt $(NATIVE) --check
	cargo clippy --locked $(NATIVE) --all-targets -- -D warnings
	if command -v gofmt; then test -z "$$(gofmt -d bench/peers/benthos | tee -a /dev/stderr)"; \
	else echo "warning: without gofmt, bench/peers/benthos/main.go is not checked"; fi

test-bench: toolchain
	cargo test --locked $(NATIVE)
	cd bench && python3 -B -m unittest discover tests
