//! `mongodb-source`: one record for each document and change in a MongoDB replica set or sharded cluster.
//!
//! `deployment` finds the primary, `origin` and `last_change` make sure that its oplog is the one
//! that was being read, `change_stream` fetches events, `change` and `json` decode them, and
//! `records` makes the records. Beside them, `snapshot` reads the documents of the `collections`.

mod batch;
mod change;
mod change_stream;
mod collections;
mod deployment;
mod errors;
mod id;
mod json;
mod key;
mod last_change;
mod login;
mod origin;
mod records;
mod scope;
mod settings;
mod side_connection;
mod snapshot;
mod source;
#[cfg(test)]
mod tests;
mod wire;

penstock_sdk::export_push_source!(source::MongodbSource);
