//! The `postgres-cdc` plugin: change data capture by logical replication, with `pgoutput`.
//!
//! | Modules | Job |
//! |---|---|
//! | `source`, `session`, `startup` | The turns, and the way from a position to a running stream |
//! | `server`, `slot`, `timeline`, `stream` | The server's settings, the slot, its history, and the replication protocol |
//! | `problem` | What an administrator must mend |
//! | `relation`, `publication`, `catalog` | What the server's catalog says |
//! | `publish`, `tables`, `drift` | Keeping the publications and the snapshots in step with it |
//! | `target`, `changes`, `toast`, `snapshot` | Events from the log, and from the tables |
//! | `pgoutput`, `row`, `types`, `value` | From the server's bytes to JSON |

mod catalog;
mod changes;
mod drift;
mod id;
mod pgoutput;
mod problem;
mod publication;
mod publish;
mod relation;
mod row;
mod server;
mod session;
mod settings;
mod slot;
mod snapshot;
mod source;
mod sql;
mod startup;
mod stream;
mod tables;
mod target;
#[cfg(test)]
mod tests;
mod timeline;
mod toast;
mod types;
mod value;

penstock_sdk::export_push_source!(source::PostgresCdc);
