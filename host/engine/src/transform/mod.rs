//! Runs batches through the transforms, keeping their records in order whatever fails.

mod outcome;
mod pass;
mod replicas;
mod slot;
mod stage;
mod tick;

pub use outcome::Checked;
pub use stage::Transforms;
pub use tick::tick;
