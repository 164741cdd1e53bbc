//! Tests that need real servers. `make test-servers` starts those, and then runs these.

// Shared with the other test binary, which uses the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;

mod changes;
mod jq;
mod kafka;
mod mariadb;
mod minio;
mod mongodb;
mod mosquitto;
mod mysql;
mod opensearch;
mod postgres;
mod pulsar;
mod python;
mod redis;
mod registry;
mod replication;
mod seaweedfs;
mod server;

/// `full` if `PENSTOCK_TEST_FULL` is set, for a run that takes several times as long.
fn sized<T>(quick: T, full: T) -> T {
    match std::env::var_os("PENSTOCK_TEST_FULL") {
        Some(_) => full,
        None => quick,
    }
}
