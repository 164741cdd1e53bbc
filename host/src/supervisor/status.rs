//! What a pipeline is doing, or how it last ended.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::{Counts, Error, Identity, Incident, Task};
use penstock_engine::Stats;
use penstock_store::{Filter, Store};
use serde::{Deserialize, Serialize};

use super::Topology;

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
    pub fn is_troubled(self) -> bool {
        matches!(self, Self::Failed | Self::Retrying)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The part of the status that is saved when a run begins and ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub state: State,
    pub backlog_records: Option<u64>,
    pub backlog_bytes: Option<u64>,
    /// What the source says of itself, while it is open.
    pub lag_ms: Option<u64>,
    #[serde(default)]
    pub tasks: Vec<Task>,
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

    pub(super) async fn new(
        store: &Store,
        pipeline: &str,
        pid: Option<u32>,
        report: Report,
    ) -> Result<Self, Error> {
        let letters = store.count_letters(pipeline, &Filter::default()).await?;
        Ok(Self {
            pipeline: pipeline.to_owned(),
            pid,
            counts: store.saved(pipeline).await?.counts,
            dead_letters: letters.iter().map(|(_, count)| count).sum(),
            report,
        })
    }
}

/// Those of all pipelines in this process, by name.
pub(crate) type LiveStatuses = Arc<Mutex<BTreeMap<String, LiveStatus>>>;

/// What a supervisor shows to others. Reading it never waits for the pipeline.
#[derive(Clone)]
pub(crate) struct LiveStatus {
    pub stats: Stats,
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

impl LiveStatus {
    pub fn new(pipeline: &str) -> Self {
        let mut notes = Notes::default();
        notes.report.state = State::Starting;
        Self {
            stats: Stats::new(pipeline),
            notes: Arc::new(Mutex::new(notes)),
        }
    }

    /// What has been committed in this process.
    pub fn counts(&self) -> Counts {
        self.stats.readings().counts
    }

    pub fn report(&self) -> Report {
        let (readings, notes) = (self.stats.readings(), self.notes.lock());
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
        report.lag_ms = readings.activity.lag.map(|lag| lag.as_millis() as u64);
        report.tasks = readings.activity.tasks;
        report
    }

    pub fn swaps_and_restarts(&self) -> (u64, u64) {
        let notes = self.notes.lock();
        (notes.swaps, notes.restarts)
    }

    /// What an earlier process saved.
    pub(super) fn set_last_failure(&self, failure: Option<Incident>) {
        self.notes.lock().report.failure = failure;
    }

    pub(super) fn swapped(&self, topology: &Topology) {
        let mut notes = self.notes.lock();
        notes.report.plugins = plugin_lines(topology);
        notes.swaps += 1;
    }

    pub(super) fn started(&self, topology: &Topology) {
        let (commits, mut notes) = (self.stats.readings().commits, self.notes.lock());
        let restarted = notes.report.state == State::Failed;
        notes.restarts += u64::from(restarted);
        notes.probation = restarted.then(|| (Instant::now(), commits));
        notes.report.plugins = plugin_lines(topology);
        notes.report.state = State::Running;
    }

    pub(super) fn ended(&self, state: State, failure: Option<Incident>) {
        let report = &mut self.notes.lock().report;
        report.state = state;
        report.failure = failure.or(report.failure.take());
    }
}

fn plugin_lines(topology: &Topology) -> Vec<PluginLine> {
    let lines = topology.steps.iter().map(|step| PluginLine {
        step: step.name.clone(),
        identity: step.loaded.identity(),
    });
    lines.collect()
}
