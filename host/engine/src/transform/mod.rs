//! Runs batches through the transforms, keeping their records in order whatever fails.

mod outcome;
mod pass;
mod slot;
mod stage;

pub use outcome::Checked;
pub use stage::Transforms;
