//! What the `decode` and `encode` transforms share: their settings, and the schemas that they get
//! from a Confluent Schema Registry or from files.

mod client;
mod definition;
mod files;
mod frame;
mod settings;

pub use crate::client::{Registry, without_partition};
pub use crate::definition::{Definition, File, Format};
pub use crate::frame::{Id, Side};
pub use crate::settings::{Parts, Settings};
