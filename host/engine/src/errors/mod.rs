//! Decides what becomes of each failure: whose fault it is, and what the handlers answer.

mod blame;
mod case;
mod chain;
mod handlers;
mod names;
mod policy;
mod rejections;

pub use blame::{Blame, Call, Evidence};
pub use case::{Case, Decision, Halt, History, Wait};
pub use chain::Chain;
pub use policy::{Attempts, backoff};
pub use rejections::Foreseen;
