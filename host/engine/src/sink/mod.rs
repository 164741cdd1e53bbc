//! Gets a transaction into the sink, whatever fails on the way.

mod lock;
mod send;
mod session;
mod transaction;
mod triage;
mod writer;

pub use session::{Session, SessionError};
pub use transaction::Transaction;
pub use writer::{Interrupt, Writer, resend};
