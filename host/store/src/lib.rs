//! The state folder: one SQLite database for checkpoints, state stores, dead letters and embedded topics.

mod backup;
mod checkpoint;
mod codec;
mod disk;
mod folder;
mod group_commit;
mod journal;
mod ledger;
mod letters;
mod lock;
mod notes;
mod renames;
mod skips;
mod spill;
mod sqlite;
mod state_stores;
mod store;
pub mod topic;

pub use checkpoint::{Checkpoint, Moves, Recovery, Saved};
pub use folder::{MAX_LETTER_BYTES, StateFolder};
pub use journal::Journal;
pub use ledger::Ledger;
pub use letters::{Family, Filter, Group, NewLetter, Page};
pub use lock::Lock;
pub use renames::Home;
pub use spill::{Extent, Spill};
pub use state_stores::OF_A_TRANSFORM;
pub use store::Store;
