//! Wires a pipeline from its file, and keeps it running: swaps, restarts and operators' requests.

mod assembly;
mod operations;
mod refusals;
mod reload;
pub(crate) mod renames;
mod serve;
mod status;
mod supervisor;

pub(crate) use assembly::Assembly;
pub(crate) use operations::{Answer, Operation, SeekLine};
pub(crate) use serve::serve;
pub(crate) use status::{Board, Boards, State, Status};
pub(crate) use supervisor::{Mode, Supervisor};
