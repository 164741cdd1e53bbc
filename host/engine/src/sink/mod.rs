//! Gets a transaction into the sink, whatever fails on the way.

mod ahead;
mod lock;
mod send;
mod session;
mod spill;
mod transaction;
mod triage;
mod write;
mod writer;

pub use ahead::Ahead;
pub use session::{Session, SessionError, resolve_pending};
pub use transaction::Transaction;
pub use writer::{Interrupt, Writer, resend};
