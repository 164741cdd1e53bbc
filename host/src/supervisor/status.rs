//! What a pipeline is doing, or how it last ended.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::text::hide_secrets;
use penstock_core::{Counts, Error, Identity, Incident, Task};
use penstock_engine::{Flow, Stats};
use penstock_store::{Ledger, Store};
use serde::{Deserialize, Serialize};

use super::Topology;

/// A pipeline that restarts after a failure counts as retrying until it commits, or lasts this
/// long. Otherwise one that fails again at once would seem ready between its failures.
const PROBATION: Duration = Duration::from_secs(5);

/// Stands for the step of a refused edit.
pub(super) const FILE: &str = "file";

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
    /// It moves nothing until it is resumed, whether a process holds it or not.
    Paused,
    /// Its process or its state gave no answer.
    Unknown,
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
#[serde(default)]
pub(crate) struct Report {
    pub state: State,
    pub backlog_records: Option<u64>,
    pub backlog_bytes: Option<u64>,
    /// What the source says of itself, while it is open.
    pub lag_ms: Option<u64>,
    pub tasks: Vec<Task>,
    /// Source records a second.
    pub rate: f64,
    pub flow: Vec<Flow>,
    pub bottleneck: Option<String>,
    pub plugins: Vec<PluginLine>,
    pub refused: Vec<Refusal>,
    /// The present trouble, or else the last failure that stopped the pipeline.
    pub failure: Option<Incident>,
}

/// An edit or a plugin that is in the folder, and not in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub step: String,
    pub message: String,
}

impl Refusal {
    pub fn is_edit(&self) -> bool {
        self.step == FILE
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PluginLine {
    pub step: String,
    #[serde(flatten)]
    pub identity: Identity,
}

/// What `status` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub pipeline: String,
    /// Of the process that holds the pipeline.
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub counts: Counts,
    pub delivered: u64,
    pub dead_letters: u64,
    pub replayed: u64,
    pub purged: u64,
    #[serde(flatten)]
    pub report: Report,
}

impl Status {
    /// For a pipeline that no process holds.
    pub async fn at_rest(store: Option<&Store>, pipeline: &str) -> Result<Self, Error> {
        let Some(store) = store else {
            return Ok(Self::new(pipeline, Ledger::default(), Report::default()));
        };
        // Damage to a position shows now, and not only at the next run.
        store.saved(pipeline).await?;
        let ledger = store.ledger(pipeline).await?.unwrap_or_default();
        let last: Report = store.report(pipeline).await?.unwrap_or_default();
        let report = Report {
            state: match last.state {
                _ if ledger.is_paused => State::Paused,
                State::Paused => State::Stopped,
                State::Running | State::Retrying => State::Interrupted,
                other => other,
            },
            backlog_records: last.backlog_records,
            backlog_bytes: last.backlog_bytes,
            plugins: last.plugins,
            failure: last.failure,
            ..Report::default()
        };
        Ok(Self::new(pipeline, ledger, report))
    }

    pub(super) fn new(pipeline: &str, ledger: Ledger, report: Report) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            pid: None,
            counts: ledger.counts,
            delivered: ledger.counts.delivered(),
            dead_letters: ledger.dead_letters,
            replayed: ledger.replayed,
            purged: ledger.purged,
            report,
        }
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
    is_paused: bool,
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
        if notes.is_paused {
            report.state = State::Paused;
        }
        let source = readings.flows.iter().find(|flow| flow.step == "source");
        report.rate = source.map_or(0.0, |flow| flow.rate);
        report.bottleneck = Flow::bottleneck(&readings.flows).map(|flow| flow.step.clone());
        report.flow = readings.flows;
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

    pub(super) fn is_paused(&self) -> bool {
        self.notes.lock().is_paused
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.notes.lock().is_paused = is_paused;
    }

    pub(super) fn refused(&self, step: &str, why: &str) {
        self.keep_refusals(|other| other != step);
        let (step, message) = (step.to_owned(), hide_secrets(why).into_owned());
        self.notes
            .lock()
            .report
            .refused
            .push(Refusal { step, message });
    }

    /// `test` is given the step of each.
    pub(super) fn keep_refusals(&self, test: impl Fn(&str) -> bool) {
        self.notes.lock().report.refused.retain(|it| test(&it.step));
    }

    pub(super) fn loaded(&self, topology: &Topology) {
        self.keep_refusals(|step| step == FILE || topology.steps.iter().any(|it| it.name == step));
        let lines = topology.steps.iter().map(|step| PluginLine {
            step: step.name.clone(),
            identity: step.loaded.identity(),
        });
        self.notes.lock().report.plugins = lines.collect();
    }

    pub(super) fn swapped(&self, topology: &Topology) {
        self.loaded(topology);
        let mut notes = self.notes.lock();
        notes.swaps += 1;
    }

    pub(super) fn started(&self, topology: &Topology) {
        self.loaded(topology);
        let (commits, mut notes) = (self.stats.readings().commits, self.notes.lock());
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
