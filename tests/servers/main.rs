//! Tests that need real servers. `make test-servers` starts those, and then runs these.

// Shared with the other test binary, which uses the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod changes;
mod kafka;
mod mariadb;
mod mongodb;
mod mysql;
mod postgres;
mod pulsar;

use std::path::PathBuf;

/// The folder in which a running server has left its addresses.
fn folder_of(server: &str) -> PathBuf {
    let servers = std::env::var_os("PENSTOCK_SERVERS");
    PathBuf::from(servers.expect("these tests need servers; run them with `make test-servers`"))
        .join(server)
}

/// `full` if `PENSTOCK_TEST_FULL` is set, for a run that takes several times as long.
fn sized<T>(quick: T, full: T) -> T {
    match std::env::var_os("PENSTOCK_TEST_FULL") {
        Some(_) => full,
        None => quick,
    }
}
