//! The state folder: one SQLite database for checkpoints, dead letters and embedded topics.

mod backup;
mod checkpoint;
mod codec;
mod disk;
mod folder;
mod journal;
mod letters;
mod lock;
mod renames;
mod skips;
mod spill;
mod sqlite;
mod store;
pub mod topic;

pub use checkpoint::{Checkpoint, Moves, Recovery, Saved};
pub use folder::{MAX_LETTER_BYTES, StateFolder};
pub use journal::Journal;
pub use letters::{Filter, NewLetter, letter_size};
pub use lock::Lock;
pub use renames::Home;
pub use spill::{Extent, Spill};
pub use store::Store;
