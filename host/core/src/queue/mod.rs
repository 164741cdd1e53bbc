//! The read queue: first in, first out, bounded in bytes, holding records and errors alike. Its
//! bound is what puts backpressure on a source.

mod entry;
mod reader;
#[warn(missing_docs)]
mod source;
mod state;
mod transaction;

pub use entry::{ENTRY_OVERHEAD, Entry, Item, SourceState, StateChanges, StateWrite, origin_key};
pub use reader::Reader;
pub use source::Queue;
pub use state::CAPACITY;
pub use transaction::Mark;
