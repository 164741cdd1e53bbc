//! Runs components behind the four plugin traits. This is the only crate that names wasmtime or
//! the wire types, and nothing that a guest returns leaves it unchecked.
//!
//! Each module uses only those after it:
//!
//! - `load` compiles a component, and finds out what kind of plugin it is.
//! - `adapters` implement the plugin traits by calling its exports.
//! - `instance` is one running copy, whose calls are held to their limits.
//! - `imports` is all that a guest can call: files, network, TLS, the read queue and stdout.
//! - `wire` has the contract's types, and checks those that come from a guest.
//! - `grants` and `limits` say what a guest may reach and use.

mod adapters;
mod grants;
mod imports;
mod instance;
mod limits;
mod load;
mod wire;
mod workers;

pub use grants::Setup;
pub use instance::Engine;
pub use load::{Cache, Component, Origin, Unfit};
