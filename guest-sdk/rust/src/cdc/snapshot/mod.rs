//! Snapshots: the rows that were there before the log's position, as events with the `op` `r`.
//!
//! A table is read in chunks by its key, beside the log, as in Netflix's DBLog. A chunk is held
//! until the log has passed the moment at which it was read. Meanwhile each change to one of its
//! rows takes that row's place, so no row is ever followed by an older version of itself. The rows
//! have the topic [`TOPIC`], and each id says where to resume.
//!
//! # What a connector does
//!
//! | When | It |
//! |---|---|
//! | In `open` | Makes its emitter [`with_snapshots`](super::Emitter::with_snapshots). For [`Start::Snapshot`](super::Start), the log begins as for `Latest` |
//! | Before it emits a change, and whenever they may differ | Lists the tables that it reads, in [`Snapshots::set_tables`] |
//! | In each turn, and between transactions | Calls [`Emitter::snapshot`](super::Emitter::snapshot) with its [`Reader`] |
//! | When the log is reconnected | Calls [`Snapshots::interrupt`] |
//! | When the log shows that a table's columns or key changed | Calls [`Snapshots::table_changed`] |
//! | In `owns`, `is_valid_id`, `display_id` and `seek` | Leaves [`TOPIC`] to [`display_id`] and [`Snapshots::seek`]. It ignores that topic's acknowledgements |
//! | In `topics` | Gives [`Emitter::topics`](super::Emitter::topics) |
//! | In `COMMANDS` and `run_command` | Has [`COMMAND`], and leaves it to [`Snapshots::run_command`] |
//!
//! A row must have the same `key`, byte for byte, in a chunk and in the log. A change of key must
//! be emitted as a delete and an insert.
//!
//! # Tables with no key
//!
//! Such a table is *scanned*: read from one view of the database, which stays open from one
//! [`Reader::read`] to the next. The driver leaves out the table's changes until the scan opens,
//! and starts it again behind a `t` if it is cut short. The connector has two more duties:
//!
//! - From the scan's start until [`Reader::end_scan`], it sets [`Event::is_scanned`](super::Event)
//!   on the changes of every transaction that the view sees. The driver leaves out those of the
//!   scanned table.
//! - While [`Snapshots::is_scanning`], it emits nothing from the log, unless the table can only be
//!   inserted into. An update must not overtake its row. It still keeps the log's connection alive.

mod chunk;
mod driver;
mod id;
#[cfg(test)]
mod model;
mod reading;
mod roster;

pub use self::chunk::{Chunk, Read, Reader, Row};
pub use self::driver::{COMMAND, Snapshots};
pub use self::id::{TOPIC, display_id};
pub(super) use self::reading::Output;
pub use self::roster::Listed;
