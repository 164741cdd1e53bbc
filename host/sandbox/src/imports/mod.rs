//! All that a guest can call: WASI, with some functions replaced, and the contract's own imports.

mod advice;
mod answer;
mod files;
mod https;
mod linker;
mod log;
mod network;
mod queue;
mod schemas;
mod state;
mod stdout;
mod store;
mod tls;

pub use linker::linker;
pub use log::Log;
pub use state::State;
pub use stdout::Stdout;
