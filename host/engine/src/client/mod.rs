//! What a program or a command holds: a consumer, a producer, a pipeline or a replay.

mod ack_tracker;
mod checkpointer;
mod consumer;
mod drain;
mod per_topic;
mod pipeline;
mod producer;
mod replay;

pub use consumer::Consumer;
pub use per_topic::{PerTopic, TopicFuture};
pub use pipeline::Pipeline;
pub use producer::{Producer, Receipt, Sent};
pub use replay::Replayed;
