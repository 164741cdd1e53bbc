//! The ways to write a source, and what they share.

mod acks;
mod base;
mod batch;
pub(crate) mod driver;
mod operations;
mod paged;
mod pull;
mod push;
mod queue;
mod topic;

pub use self::base::{Abilities, Progress, SourceBase};
pub use self::batch::{BatchPushSource, Tasks};
pub use self::operations::{Command, TaskProgress};
pub use self::paged::{Page, Paged, PagedSource};
pub use self::pull::{Next, Pull, Source};
pub use self::push::{Push, PushSource};
pub use self::queue::{Event, Queue};
pub use self::topic::{Backlog, Position, Resume, Topic};
