//! Decides what becomes of each failure: whose fault it is, and what the handlers answer.

mod attempts;
mod blame;
mod case;
mod chain;
mod halt;
mod handlers;
mod policy;

pub use attempts::Attempts;
pub use blame::{Blame, Call, Evidence};
pub use case::{Case, Decision, History, Wait};
pub use chain::Chain;
pub use halt::Halt;
