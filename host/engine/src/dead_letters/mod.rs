//! The dead-letter queue: what a commit saves or sends of skipped records, and which to replay.

mod encode;
mod letter;
mod selection;
mod supersede;
mod writer;

pub use letter::{PendingLetter, first_beyond_limit, pending_letters};
pub use selection::{Kept, Replay};
pub use supersede::{KeyIndex, may_replay};
pub use writer::{DeadLetters, LetterWriter};
