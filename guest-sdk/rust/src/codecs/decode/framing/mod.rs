//! Finds where lines and CSV rows begin and end.

mod frame;
mod multiline;
pub mod nuls;
mod window;

pub use frame::{Behind, End, Frame, Framing, LineEnds, Scan};
pub use multiline::{Multiline, with_line_feeds};
pub use window::Window;
