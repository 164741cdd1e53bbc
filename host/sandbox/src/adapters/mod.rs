//! The four plugin traits, implemented by calling a guest's exports.

mod guest;
mod handler;
mod id_names;
mod sink;
mod source;
mod transform;

pub use guest::{Exports, Guest};
pub use handler::HandlerExports;
pub use id_names::IdNames;
pub use sink::SinkExports;
pub use source::SourceExports;
pub use transform::TransformExports;
