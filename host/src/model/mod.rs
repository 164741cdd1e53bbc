//! Records, ids, errors, verdicts and the four plugin traits. Nothing here does I/O.

mod batch;
mod column;
mod error;
mod failure;
mod id;
mod plugin;
mod record;
mod traits;

pub use batch::{Batch, RecordRef};
pub(crate) use batch::{Body, NO_TIMESTAMP};
pub(crate) use column::{Column, Headers};
pub use error::{Cause, Error, Rejection, code};
pub use failure::{Failure, Response, Stage, Verdict};
pub(crate) use id::MAX_ID_BYTES;
pub use id::{MessageId, Position};
pub use plugin::Plugin;
pub(crate) use plugin::{Identity, NameIds};
pub use record::{Message, Record};
pub use traits::{
    Abilities, Backlog, Context, Handler, Outcome, Output, Progress, Sink, Source, TopicState,
    Transform,
};
