//! The pipeline that a supervisor is in charge of.

use std::path::PathBuf;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::LiveStatus;
use crate::host::Host;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Until the source ends or the pipeline fails.
    Once,
    /// Until told to stop.
    Serve,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub host: Host,
    pub file: PathBuf,
    pub mode: Mode,
    pub status: LiveStatus,
    /// Something changed in the pipeline's folder or the plugin folder.
    pub changes: watch::Receiver<()>,
    pub stop: CancellationToken,
}

impl Job {
    pub fn name(&self) -> &str {
        self.status.stats.pipeline()
    }
}
