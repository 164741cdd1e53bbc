//! How a command or the console reaches a pipeline: through its process, or else through its state.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{StreamExt, stream};
use penstock_core::{Error, Incident, Stage, code};
use penstock_store::{Ledger, Store};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::socket::{ask, is_held};
use super::status::Report;
use super::{Answer, Operation, State, Status, Topology};
use crate::config::{pipeline_files, pipeline_name};
use crate::host::Host;

pub(crate) const OTHER_VERSION: &str =
    "the running process answered another question, so it is another version of Penstock";

/// Well within the usual limit of 1,024 open files, on both sides.
const ASKED_AT_ONCE: usize = 128;

/// In a listing, one process that is suspended must not hold up the rest for long.
const ROW_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Operator {
    pub host: Host,
    pub file: PathBuf,
    pub name: String,
}

impl Operator {
    pub fn new(host: Host, file: &Path) -> Self {
        let (name, file) = (pipeline_name(file), file.to_owned());
        Self { host, file, name }
    }

    /// One for each pipeline file in the host's folder.
    pub fn all(host: &Host) -> io::Result<Vec<Self>> {
        let files = pipeline_files(&host.base)?;
        Ok(files
            .iter()
            .map(|file| Self::new(host.clone(), file))
            .collect())
    }

    /// `None` if the state folder has nothing of this pipeline.
    pub async fn store(&self) -> Result<Option<&Store>, Error> {
        match self.host.state.existing().await? {
            Some(store) => Ok(store.ledger(&self.name).await?.map(|_| store)),
            None => Ok(None),
        }
    }

    /// Whether a process holds it, or something is saved of it.
    pub async fn is_known(&self) -> Result<bool, Error> {
        Ok(is_held(&self.host.state.path, &self.name).await || self.store().await?.is_some())
    }

    /// This needs neither the lock nor a file that parses.
    pub async fn status(&self) -> Result<Status, Error> {
        match ask(&self.host.state.path, &self.name, &Operation::Status).await? {
            Some(Answer::Status(status)) => Ok(*status),
            Some(_) => Err(Error::fatal(code::UNSUPPORTED, OTHER_VERSION)),
            None => Status::at_rest(self.host.state.existing().await?, &self.name).await,
        }
    }

    /// A pipeline that gives no answer has that as its failure.
    pub async fn statuses(all: Vec<Self>) -> Vec<Status> {
        let row = async |it: Self| {
            let late = |_| {
                Err(Error::transient(
                    code::UNAVAILABLE,
                    "its process does not answer",
                ))
            };
            let status = timeout(ROW_TIME, it.status()).await.unwrap_or_else(late);
            status.unwrap_or_else(|error| {
                let report = Report {
                    state: State::Unknown,
                    failure: Some(Incident::new(Stage::Read, "status", "penstock", error)),
                    ..Report::default()
                };
                Status::new(&it.name, Ledger::default(), report)
            })
        };
        let rows = Vec::from_iter(all.into_iter().map(row));
        stream::iter(rows).buffered(ASKED_AT_ONCE).collect().await
    }

    /// Has the pipeline's process do it, or does it here if there is none. Only then is `stop` made.
    pub async fn perform(
        &self,
        operation: Operation,
        stop: impl FnOnce() -> io::Result<CancellationToken>,
    ) -> anyhow::Result<Answer> {
        let Self { host, file, name } = self;
        if let Some(answer) = ask(&host.state.path, name, &operation).await? {
            return Ok(answer);
        }
        let failure = Status::at_rest(host.state.existing().await?, name)
            .await?
            .report
            .failure;
        let journal = host.journal(name).await?;
        let topology = async { Ok(Topology::read(host, file).await?) };
        operation
            .perform(&journal, topology, failure, stop()?)
            .await
    }
}
