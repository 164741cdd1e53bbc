//! The modules of mysql-source that do no I/O, and their checks.

#![allow(dead_code, unused_imports)]

#[path = "../../../../plugins/mysql-source/src/binlog/mod.rs"]
mod binlog;
#[path = "../../../../plugins/mysql-source/src/charset/mod.rs"]
mod charset;
#[path = "../../../../plugins/mysql-source/src/checkpoint.rs"]
mod checkpoint;
#[path = "../../../../plugins/mysql-source/src/cursor.rs"]
mod cursor;
#[path = "../../../../plugins/mysql-source/src/event.rs"]
mod event;
#[path = "../../../../plugins/mysql-source/src/filter.rs"]
mod filter;
#[path = "../../../../plugins/mysql-source/src/gtid.rs"]
mod gtid;
#[path = "../../../../plugins/mysql-source/src/id.rs"]
mod id;
#[path = "../../../../plugins/mysql-source/src/records.rs"]
mod records;
#[path = "../../../../plugins/mysql-source/src/row/mod.rs"]
mod row;
#[path = "../../../../plugins/mysql-source/src/schema.rs"]
mod schema;
#[path = "../../../../plugins/mysql-source/src/server.rs"]
mod server;
#[path = "../../../../plugins/mysql-source/src/sql/mod.rs"]
mod sql;

// `row` keeps these private, and puts the text of a JSON column in a string.
#[allow(clippy::duplicate_mod)]
#[path = "../../../../plugins/mysql-source/src/row/decimal.rs"]
mod decimal;
#[allow(clippy::duplicate_mod)]
#[path = "../../../../plugins/mysql-source/src/row/json.rs"]
mod json;

#[warn(dead_code, unused_imports)]
pub mod checks;
