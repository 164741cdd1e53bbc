//! What passes between a source and its operator.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a source last said of its work.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// How far what it reads now is behind its origin.
    pub lag: Option<Duration>,
    pub tasks: Vec<Task>,
}

/// Unfinished work, such as the snapshot of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    /// Records, so far and in all. The total may be an estimate.
    pub done: u64,
    pub total: Option<u64>,
}

/// What `penstock source` can run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceCommand {
    pub name: String,
    pub usage: String,
    pub summary: String,
    pub destructive: bool,
}
