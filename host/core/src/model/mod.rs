//! Records, ids, errors and verdicts. Nothing here does I/O.

#[warn(missing_docs)]
mod batch;
mod column;
#[warn(missing_docs)]
mod counts;
#[warn(missing_docs)]
mod error;
#[warn(missing_docs)]
mod failure;
#[warn(missing_docs)]
mod id;
mod identity;
mod incident;
mod incidents;
mod json;
mod operations;
#[warn(missing_docs)]
mod record;

pub use batch::{Batch, RecordRef, trim};
pub use column::{Body, Column, Headers};
pub use counts::Counts;
pub use error::{Cause, Error, Rejection, SharedRejection, code};
pub use failure::{Failure, Failures, Fault, Rejected, Response, Stage, Verdict};
pub use id::{MAX_ID_BYTES, MessageId, Position};
pub use identity::Identity;
pub use incident::{Incident, Letter, Lineage};
pub use incidents::{Incidents, SharedIncident};
pub use json::RecordJson;
pub use operations::{Activity, SourceCommand, Task};
pub use record::{Message, Record};
