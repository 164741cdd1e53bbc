//! Every content that the source knows, and the topic that reads each. A content is the bytes of
//! one file, under whatever names it has over time.
//!
//! A topic reads the contents that have had its name, oldest first, each as a generation of its
//! own so that ids rise. A content that gets another name under `path` takes its position along to
//! that topic. One that goes away is remembered for a while.

mod content;
mod departed;
mod id;
mod sample;
mod saved_state;
mod topics;

pub use content::{Checked, Content, Fate, Place, Serial, Work};
pub use departed::Clue;
pub use id::parse_id;
pub use topics::Registry;
