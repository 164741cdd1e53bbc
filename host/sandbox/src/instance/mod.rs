//! One running copy of a component, whose calls are held to their limits.

mod calls;
mod engine;
mod meter;
mod trap;

pub use calls::{Function, Instance};
pub use engine::{Code, Engine};
