//! Reads the binary log of MySQL or MariaDB as a replica does, and makes a record of each row.
//!
//! `client` talks to the server, and `session` makes sure that its log is the one that was being
//! read, or goes on from it by the GTIDs in `checkpoint`. `binlog` follows transactions, `sql` reads
//! statements, `row` turns rows into JSON, and `records` makes the records. `snapshot` reads the rows
//! that are already there. `event`, `binlog`, `sql` and `row` take bytes, and do no I/O.

mod binlog;
mod charset;
mod checkpoint;
mod client;
mod cursor;
mod event;
mod filter;
mod gtid;
mod id;
mod lag;
mod records;
mod row;
mod schema;
mod server;
mod session;
mod settings;
mod snapshot;
mod source;
mod sql;
#[cfg(test)]
mod tests;

penstock_sdk::export_push_source!(source::MysqlSource);
