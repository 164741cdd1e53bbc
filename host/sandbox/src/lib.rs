//! Runs components behind the four plugin traits. This is the only crate that names wasmtime or
//! the wire types, and nothing that a guest returns leaves it unchecked.

mod adapters;
mod advice;
mod cache;
mod component;
mod convert;
mod engine;
mod files;
mod grants;
mod instance;
mod limits;
mod network;
mod output;
mod paths;
mod private;
mod queue;
mod stdout;
mod tls;
mod trap;
mod wire;
mod workers;

pub use cache::Cache;
pub use component::{Component, Origin, Unfit};
pub use engine::Engine;
pub use grants::Setup;
