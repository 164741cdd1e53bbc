//! Change data capture (CDC): what sources that read a database's log have in common.
//!
//! A connector decodes its own log, and describes each change as an [`Event`]. This layer makes the
//! records, in Debezium's envelope as `docs/plugins/change-events.md` describes it.
//!
//! | For | Use |
//! |---|---|
//! | The settings `tombstones` and `table_in_key` | [`Settings`] |
//! | The settings `tables` and `exclude` | [`TableFilter`] |
//! | Rows and their values as JSON | [`Object`], [`Value`] |
//! | Keys, headers, tombstones, the size limit and the position | [`Emitter`] |
//! | Transactions, and the lag in `status` | [`Emitter::begin_transaction`], [`Emitter::report_lag`] |
//! | The rows that are already there, and the setting `start` | [`snapshot`], [`Start`] |
//! | Ids for positions that do not sort | [`Rising`] |
//! | A position that the log no longer has | [`history_lost`] |
//!
//! ```
//! use penstock_sdk::cdc::{self, Emitter, Event, Object, Offset, Op, TableName, Value};
//! use penstock_sdk::*;
//!
//! /// A place in this database's log.
//! struct Lsn(u64);
//!
//! impl Offset for Lsn {
//!     fn is_after(&self, other: &Self) -> bool {
//!         self.0 > other.0
//!     }
//!
//!     fn to_id(&self) -> impl AsRef<[u8]> {
//!         self.0.to_be_bytes()
//!     }
//! }
//!
//! struct Orders(Emitter<Lsn>);
//!
//! impl SourceBase for Orders {
//!     type Settings = cdc::Settings;
//!
//!     fn open(settings: cdc::Settings, context: &Context, resume: Resume) -> Result<Self> {
//!         let saved = resume.get("log").and_then(|id| id[..].try_into().ok());
//!         let (position, reads_one_table) = (saved.map(u64::from_be_bytes).map(Lsn), true);
//!         Emitter::new("log", position, &settings, reads_one_table, context).map(Self)
//!     }
//! #   fn owns(&self, topic: &str) -> bool { topic == "log" }
//! #   fn is_valid_id(&self, _: &str, id: &[u8]) -> bool { id.len() == 8 }
//! #   fn topics(&mut self) -> Result<Vec<Topic>> { Ok(vec![Topic::new("log")]) }
//!     // …
//! }
//!
//! impl PushSource for Orders {
//!     fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
//!         // The log says that order 17 was deleted.
//!         let (table, mut row) = (TableName::new("shop", "orders"), Vec::new());
//!         Object::new(&mut row).with("id", Value::Int(17)).end();
//!         let event = Event {
//!             key: Some(&row),
//!             before: Some(&row),
//!             source: &[("connector", Value::Text("example"))],
//!             ..Event::new(Op::Delete, &table, 1_700_000_000_000)
//!         };
//!         self.0.emit(Lsn(1), &event, None, queue);
//!         self.0.tombstone(Lsn(2), &event, queue);
//!         // Then it tells only of other tables.
//!         self.0.heartbeat(Lsn(9), queue);
//!         Ok(Progress::Finished)
//!     }
//! }
//!
//! use penstock_sdk::testing::{self, Event::*, SourceRunner, json};
//!
//! let (config, context) = (json!({"tombstones": true}), testing::context(&[]));
//! let added = SourceRunner::<Orders>::push(config, &context, Resume::new())?.drain();
//! let [Record(delete), Record(tombstone), Advance(..)] = &added[..] else { panic!() };
//! assert!(delete.value.as_ref().unwrap().starts_with(br#"{"op":"d","before":{"id":17}"#));
//! assert_eq!((&tombstone.key, &tombstone.value), (&delete.key, &None));
//! # Ok::<(), Error>(())
//! ```

mod emitter;
mod event;
mod keys;
mod offset;
mod records;
mod settings;
pub mod snapshot;
mod tables;
#[cfg(test)]
mod tests;
mod time;
mod value;

pub use self::emitter::{Emitter, history_lost};
pub use self::event::{Event, JsonNulls, Op};
pub use self::offset::{Offset, Rising};
pub use self::records::Fault;
pub use self::settings::{Settings, Start};
pub use self::tables::{TableFilter, TableName, TablePattern, wildcard_matches};
pub use self::time::{Date, Time};
pub use self::value::{Object, Value, write_array};
