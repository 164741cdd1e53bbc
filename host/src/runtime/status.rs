//! What a pipeline is doing, or how it last ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::{Counts, Error, Identity, Incident};
use penstock_engine::Stats;
use penstock_store::{Filter, Store};
use serde::{Deserialize, Serialize};

use super::Assembly;

/// A pipeline that restarts after a failure counts as retrying until it commits, or lasts this
/// long. Otherwise one that fails again at once would seem ready between its failures.
const PROBATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    /// It has never run.
    #[default]
    New,
    /// A process holds it, and is loading its plugins.
    Starting,
    Running,
    /// It is running, and waiting to try something again.
    Retrying,
    Failed,
    /// Its source has ended.
    Finished,
    /// It was told to stop.
    Stopped,
    /// Its process died.
    Interrupted,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::Failed => "failed",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Interrupted => "interrupted",
        }
    }
}

/// The part of the status that is saved when a run begins and ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub state: State,
    pub backlog_records: Option<u64>,
    pub backlog_bytes: Option<u64>,
    pub plugins: Vec<PluginLine>,
    /// The present trouble, or else the last failure that stopped the pipeline.
    pub failure: Option<Incident>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PluginLine {
    pub step: String,
    #[serde(flatten)]
    pub identity: Identity,
}

/// What `status` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub pipeline: String,
    /// Of the process that holds the pipeline.
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub counts: Counts,
    pub dead_letters: u64,
    #[serde(flatten)]
    pub report: Report,
}

impl Status {
    /// For a pipeline that no process holds.
    pub async fn at_rest(store: Option<&Store>, pipeline: &str) -> Result<Self, Error> {
        let Some(store) = store else {
            return Ok(Self {
                pipeline: pipeline.to_owned(),
                ..Self::default()
            });
        };
        let mut report: Report = store.report(pipeline).await?.unwrap_or_default();
        if matches!(report.state, State::Running | State::Retrying) {
            report.state = State::Interrupted;
        }
        Self::new(store, pipeline, None, report).await
    }

    pub(crate) async fn new(
        store: &Store,
        pipeline: &str,
        pid: Option<u32>,
        report: Report,
    ) -> Result<Self, Error> {
        let dead_letters = store
            .count_letters(pipeline, &Filter::default())
            .await?
            .iter()
            .map(|(_, count)| count)
            .sum();
        Ok(Self {
            pipeline: pipeline.to_owned(),
            pid,
            counts: store.saved(pipeline).await?.counts,
            dead_letters,
            report,
        })
    }
}

/// The boards of all pipelines in this process, by name.
pub(crate) type Boards = Arc<Mutex<BTreeMap<String, Board>>>;

/// What a supervisor shows to others. Reading it never waits for the pipeline.
#[derive(Clone)]
pub(crate) struct Board {
    pub monitor: Stats,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Default)]
struct Notes {
    report: Report,
    swaps: u64,
    restarts: u64,
    /// When the pipeline last restarted after a failure, and how many commits there had been.
    probation: Option<(Instant, u64)>,
}

impl Board {
    pub fn new(pipeline: &str) -> Self {
        let mut notes = Notes::default();
        notes.report.state = State::Starting;
        Self {
            monitor: Stats::new(pipeline),
            notes: Arc::new(Mutex::new(notes)),
        }
    }

    pub fn report(&self) -> Report {
        let (readings, notes) = (self.monitor.readings(), self.notes.lock());
        let mut report = notes.report.clone();
        let on_probation = notes.probation.is_some_and(|(since, commits)| {
            since.elapsed() < PROBATION && commits == readings.commits
        });
        if report.state == State::Running && (on_probation || readings.trouble.is_some()) {
            report.state = State::Retrying;
            report.failure = readings.trouble.or(report.failure);
        }
        report.backlog_records = readings.backlog_records;
        report.backlog_bytes = readings.backlog_bytes;
        report
    }

    /// Swaps and restarts.
    pub fn changes(&self) -> (u64, u64) {
        let notes = self.notes.lock();
        (notes.swaps, notes.restarts)
    }

    pub(super) fn recall(&self, failure: Option<Incident>) {
        self.notes.lock().report.failure = failure;
    }

    pub(super) fn set_plugins(&self, assembly: &Assembly) {
        let lines = assembly.parts.iter().map(|part| PluginLine {
            step: part.step.clone(),
            identity: part.loaded.identity(),
        });
        self.notes.lock().report.plugins = lines.collect();
    }

    pub(super) fn swapped(&self) {
        self.notes.lock().swaps += 1;
    }

    pub(super) fn started(&self) {
        let (commits, mut notes) = (self.monitor.readings().commits, self.notes.lock());
        let restarted = notes.report.state == State::Failed;
        notes.restarts += u64::from(restarted);
        notes.probation = restarted.then(|| (Instant::now(), commits));
        notes.report.state = State::Running;
    }

    pub(super) fn ended(&self, state: State, failure: Option<Incident>) {
        let report = &mut self.notes.lock().report;
        report.state = state;
        report.failure = failure.or(report.failure.take());
    }
}
