# Needs only rustup and a C toolchain. lint-sdks and test-plugins also need Python and Node.js,
# and the benchmark needs Python.

GUEST := wasm32-wasip2
EXAMPLE := examples/orders

.PHONY: example test test-servers lint toolchain

# Starts afresh each time, so that there is always something to see.
example: toolchain
	cargo build --locked
	rm -rf $(EXAMPLE)/out $(EXAMPLE)/.penstock
	cargo run --locked --quiet -- run $(EXAMPLE)/orders.toml
	cargo run --locked --quiet -- dead list $(EXAMPLE)/orders.toml

# The engine goes alone, which shows that it needs none of the rest.
test: toolchain
	cargo test --locked --package penstock-engine
	cargo test --locked --workspace --exclude penstock-engine
	cd plugins && cargo test --locked --workspace

# Also needs Java 17 and a few packages, which it installs on Debian.
test-servers: toolchain
	tests/servers/run

lint: toolchain
	rustup component add rustfmt clippy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --test plugins --test servers -- -D warnings
	rustfmt --edition 2024 --check guest-sdk/templates/rust/*.rs
	cd plugins && cargo fmt --all --check
	cd plugins && cargo clippy --locked --workspace --all-targets -- -D warnings
	cd plugins && cargo clippy --locked --workspace --target $(GUEST) -- -D warnings

include guest-sdk/sdks.mk
include host/dist.mk
include bench/bench.mk
include tests/console/console.mk
include tests/fuzz/fuzz.mk

# rustup may have no toolchain yet, or one that is too old, and may be told not to install any.
RUST := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
HAVE := $(shell RUSTUP_AUTO_INSTALL=0 rustc --version 2>/dev/null | cut -d' ' -f2)
ifneq ($(firstword $(shell printf '%s\n' $(RUST) $(or $(HAVE),0) | sort -V)),$(RUST))
export RUSTUP_TOOLCHAIN := $(RUST)
INSTALL := rustup toolchain install $(RUST) --profile minimal --no-self-update
endif

toolchain:
	$(INSTALL)
	rustup target add $(GUEST)
