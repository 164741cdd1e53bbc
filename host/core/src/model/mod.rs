//! Records, ids, errors and verdicts. Nothing here does I/O.

mod batch;
mod column;
mod counts;
mod error;
mod failure;
mod id;
mod identity;
mod incident;
mod json;
mod record;

pub use batch::{Batch, Body, RecordRef};
pub use column::{Column, Headers};
pub use counts::Counts;
pub use error::{Cause, Error, Fault, Rejection, code};
pub use failure::{Failure, Response, Stage, Verdict};
pub use id::{MAX_ID_BYTES, MessageId, Position};
pub use identity::Identity;
pub use incident::{Incident, Letter};
pub use json::RecordJson;
pub use record::{Message, Record};
