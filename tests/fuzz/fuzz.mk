# Fuzzing. CI only replays the seed corpus.

.PHONY: fuzz lint-fuzz test-fuzz

FUZZ := --manifest-path tests/fuzz/Cargo.toml
FUZZ_DIR := $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/fuzz
FUZZ_SECONDS ?= 600

# The parsers are safe Rust, so they need no sanitizer, and so no nightly toolchain.
fuzz: toolchain
	command -v cargo-fuzz || cargo install --locked cargo-fuzz
	cargo fuzz build --fuzz-dir tests/fuzz --target-dir "$(FUZZ_DIR)" --dev --sanitizer none
	tests/fuzz/run "$(FUZZ_DIR)/$$(rustc --print host-tuple)/debug" "$(FUZZ_DIR)/work" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint-fuzz: toolchain
	cargo fmt $(FUZZ) --package penstock-fuzz --package checks --package common --package mysql --check
	cargo clippy --locked $(FUZZ) --workspace --all-targets --no-default-features -- -D warnings

test-fuzz: toolchain
	cargo test --locked $(FUZZ) --package checks
