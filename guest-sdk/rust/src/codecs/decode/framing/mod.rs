//! Finds where lines and CSV rows begin and end.

mod frame;
pub mod nuls;
mod window;

pub use frame::{Behind, End, Frame, Framing, LineEnds, Scan};
pub use window::Window;
