//! Private modules of the product, compiled here once more. A plugin cannot be a dependency: it
//! would lose its link-time optimisation if it were also an `rlib`.

#![allow(dead_code, unused_imports)]

#[path = "../../../../plugins/file-sink/src/destination.rs"]
pub mod destination;
#[path = "../../../../plugins/file-source/src/disk/mod.rs"]
pub mod disk;
#[path = "../../../../plugins/file-sink/src/token.rs"]
pub mod file_sink;
#[path = "../../../../plugins/file-source/src/registry/id.rs"]
pub mod file_source;
#[path = "../../../../guest-sdk/rust/src/http/parse.rs"]
pub mod http;
#[path = "../../../../host/kafka/src/format/mod.rs"]
pub mod kafka;
#[path = "../../../../plugins/mongodb-source/src/id.rs"]
pub mod mongodb;
#[path = "../../../../plugins/postgres-source/src/numeric.rs"]
pub mod numeric;
#[path = "../../../../plugins/postgres-cdc/src/pgoutput.rs"]
pub mod pgoutput;
#[path = "../../../../plugins/postgres-cdc/src/id.rs"]
pub mod postgres_cdc;
#[path = "../../../../plugins/postgres-sink/src/token.rs"]
pub mod postgres_sink;
#[path = "../../../../plugins/postgres-source/src/id.rs"]
pub mod postgres_source;
#[path = "../../../../host/pulsar/src/protocol/mod.rs"]
pub mod pulsar;
#[path = "../../../../host/store/src/topic/id.rs"]
pub mod topic;
