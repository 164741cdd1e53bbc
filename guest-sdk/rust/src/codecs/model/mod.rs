//! What Avro's and Kafka Connect's schemas both come down to. Confluent's converter maps one to the
//! other, so a value comes out the same from either.

mod graph;
mod logical;
mod names;
mod outline;
mod placeholder;
mod read;
mod types;

pub(super) use self::graph::{Id, Member, Model, Node, Shape, Slot};
pub(super) use self::logical::Logical;
pub use self::logical::UNAVAILABLE;
pub(super) use self::names::annotate;
pub use self::outline::Outline;
