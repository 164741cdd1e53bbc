//! Runs data connectors and error policy as sandboxed WebAssembly components.

mod config;
mod model;
mod queue;

pub use config::Spec;
pub use model::*;
pub use queue::Queue;
