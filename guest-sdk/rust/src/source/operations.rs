//! What passes between a source and its operator.

/// A command that `penstock source` runs. See [`SourceBase::COMMANDS`](crate::SourceBase::COMMANDS).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// Such as `snapshot`.
    pub name: &'static str,
    /// Its arguments as help shows them, such as `TABLE...`.
    pub usage: &'static str,
    /// What it does, in a line.
    pub summary: &'static str,
    /// It destroys something. The host asks first, and refuses it while the pipeline runs.
    pub destructive: bool,
}

/// How far some work that ends has come, such as the snapshot of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskProgress {
    /// What `status` calls it.
    pub name: String,
    /// Records so far.
    pub done: u64,
    /// Records in all, which may be an estimate.
    pub total: Option<u64>,
}
