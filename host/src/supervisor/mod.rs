//! Loads a pipeline from its file, and keeps it running: hot swaps, restarts and operators' requests.
//! It touches no record, and knows no connector.

mod commands;
mod job;
mod letters;
mod lifecycle;
mod operations;
mod operator;
mod refusals;
mod reload;
pub(crate) mod renames;
mod serve;
mod socket;
mod status;
mod topology;
mod watcher;

pub(crate) use commands::refusal_while_running;
pub(crate) use job::{Job, Mode};
pub(crate) use lifecycle::Supervisor;
pub(crate) use operations::{Answer, Operation, PositionLine, SeekLine};
pub(crate) use operator::{OTHER_VERSION, Operator};
pub(crate) use serve::serve;
pub(crate) use socket::ACCEPT_PAUSE;
pub(crate) use status::{LiveStatus, LiveStatuses, State, Status};
pub(crate) use topology::{Step, Topology};
pub(crate) use watcher::watch_files;
