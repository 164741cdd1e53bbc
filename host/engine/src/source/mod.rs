//! Runs a source in a task of its own, and takes records and errors out of its read queue.

mod acknowledge;
mod bad_records;
mod handle;
mod pace;
mod session;
mod stage;
mod task;
mod whole;

pub use handle::SourceHandle;
pub use stage::{Next, ReadStage};
pub use task::due;
