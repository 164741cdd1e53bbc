//! What one pipeline has done since the process began, for status, metrics and the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::queue::Reader;
use penstock_core::text::hide_secrets;
use penstock_core::{Activity, Backlog, Counts, Error, Incident, Response, Stage, TopicState};
use tokio::time::Instant;

use crate::call::Step;
use crate::flow::{Flow, Meter};

/// Plugins choose their codes, and each one is a time series. Later ones count as `other`.
const MAX_VERDICT_KINDS: usize = 200;

/// Enough decisions of one kind in the log to see the pattern; the rest are summarised.
const LOGGED_IN_FULL: u64 = 5;

/// How often a kind of decision that keeps coming is summarised.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);

/// A stage, an error code and a response.
type VerdictKind = (&'static str, String, &'static str);

/// Clones share the readings, which outlive restarts.
#[derive(Clone)]
pub struct Stats {
    pipeline: Arc<str>,
    state: Arc<Mutex<State>>,
}

/// The stats at one moment.
#[derive(Clone, Default)]
pub struct Readings {
    pub counts: Counts,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub verdicts: BTreeMap<VerdictKind, u64>,
    pub retries: u64,
    /// How often the source has opened. In a run it is the last plugin to do so.
    pub opens: u64,
    pub commits: u64,
    pub commit_time: Duration,
    pub queue_bytes: usize,
    pub topics: Vec<TopicState>,
    pub activity: Activity,
    /// For each step that has worked in this run.
    pub flows: Vec<Flow>,
    /// What is not yet committed, read or not, in whichever units the source counts.
    pub backlog_records: Option<u64>,
    pub backlog_bytes: Option<u64>,
    /// What the pipeline is waiting to try again, or a source error that is yet to be decided.
    pub trouble: Option<Incident>,
}

#[derive(Default)]
struct State {
    readings: Readings,
    source: Option<(Reader, Step)>,
    in_flight: InFlight,
    /// Skips that the log has told of, and that no commit has made true yet.
    pending_skips: u64,
    troubles: BTreeMap<u64, Incident>,
    repeats: BTreeMap<VerdictKind, Repeats>,
    meters: Vec<(String, Meter)>,
}

impl State {
    fn meter(&mut self, step: &str) -> &mut Meter {
        let found = self.meters.iter().position(|(name, _)| name == step);
        let index = found.unwrap_or_else(|| {
            self.meters.push((step.to_owned(), Meter::new()));
            self.meters.len() - 1
        });
        &mut self.meters[index].1
    }

    fn kind_of(&self, incident: &Incident, response: &Response) -> VerdictKind {
        let Incident { stage, error, .. } = incident;
        let mut kind = (stage.name(), error.code.clone(), response.name());
        let verdicts = &self.readings.verdicts;
        if verdicts.len() >= MAX_VERDICT_KINDS && !verdicts.contains_key(&kind) {
            kind.1 = "other".into();
        }
        kind
    }

    fn count(&mut self, incident: &Incident, response: &Response, count: u64) -> VerdictKind {
        let kind = self.kind_of(incident, response);
        *self.readings.verdicts.entry(kind.clone()).or_default() += count;
        kind
    }

    fn repeats(&mut self, kind: VerdictKind) -> &mut Repeats {
        self.repeats.entry(kind).or_insert_with(|| Repeats {
            logged: 0,
            unlogged: 0,
            last_line: Instant::now(),
        })
    }
}

/// Records that the source no longer counts as its backlog, but that are not committed.
#[derive(Clone, Copy, Default)]
struct InFlight {
    records: u64,
    bytes: u64,
}

impl InFlight {
    fn add(&mut self, (records, bytes): (u64, u64)) {
        self.records += records;
        self.bytes += bytes;
    }

    /// A commit does not know its records' size as they were read, so they count as average ones.
    fn remove(&mut self, records: u64) {
        let average = self.bytes / self.records.max(1);
        self.records = self.records.saturating_sub(records);
        self.bytes = average * self.records;
    }
}

struct Repeats {
    logged: u64,
    unlogged: u64,
    last_line: Instant,
}

impl Repeats {
    /// After a quiet spell, a kind is logged in full again.
    fn has_room(&mut self) -> bool {
        if self.unlogged == 0 && self.last_line.elapsed() >= SUMMARY_INTERVAL {
            self.logged = 0;
        }
        self.logged < LOGGED_IN_FULL
    }
}

/// Shows an incident in the readings until it is dropped.
pub(crate) struct Trouble(Stats, u64);

impl Drop for Trouble {
    fn drop(&mut self) {
        self.0.state.lock().troubles.remove(&self.1);
    }
}

/// Counts a step as busy until it is dropped.
pub(crate) struct Working<'a>(&'a Stats, &'a str);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.state.lock().meter(self.1).end();
    }
}

impl Stats {
    pub fn new(pipeline: &str) -> Self {
        Self {
            pipeline: pipeline.into(),
            state: Arc::default(),
        }
    }

    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    pub fn readings(&self) -> Readings {
        let state = self.state.lock();
        let mut readings = state.readings.clone();
        readings.flows = Vec::from_iter(state.meters.iter().map(|(step, it)| it.read(step)));
        // The source's error comes first: a stuck sink is noticed anyway, and this would hide behind it.
        let (mut undecided, mut held) = (None, state.in_flight);
        if let Some((queue, step)) = &state.source {
            let level = queue.level();
            (readings.queue_bytes, readings.activity) = (level.bytes, queue.activity());
            held.add(queue.contents());
            undecided = level.undecided.map(|error| step.incident(error));
        }
        let waiting = || state.troubles.values().cloned();
        let at_source = waiting().find(|incident| incident.stage == Stage::Read);
        readings.trouble = at_source.or(undecided).or_else(|| waiting().next());
        for backlog in readings.topics.iter().filter_map(|topic| topic.backlog) {
            let (total, amount, start) = match backlog {
                Backlog::Records(count) => (&mut readings.backlog_records, count, held.records),
                Backlog::Bytes(count) => (&mut readings.backlog_bytes, count, held.bytes),
            };
            *total = Some(amount.saturating_add(total.unwrap_or(start)));
        }
        readings
    }

    /// The earliest record that is waiting for a retry.
    pub fn stuck_record(&self) -> Option<Incident> {
        let state = self.state.lock();
        let newest_first = state.troubles.values().rev();
        let stuck = newest_first.filter(|incident| incident.message.is_some());
        stuck.max_by_key(|incident| incident.stage as u8).cloned()
    }

    pub(crate) fn set_source(&self, source: Option<(Reader, Step)>) {
        let state = &mut *self.state.lock();
        match (&state.source, &source) {
            (Some((queue, _)), None) => state.in_flight.add(queue.contents()),
            // A new run reads again what the last one left.
            (None, Some(_)) => state.in_flight = InFlight::default(),
            _ => {}
        }
        state.source = source;
    }

    pub(crate) fn set_topics(&self, topics: Vec<TopicState>) {
        self.state.lock().readings.topics = topics;
    }

    pub(crate) fn opened(&self) {
        self.state.lock().readings.opens += 1;
    }

    pub(crate) fn read(&self, records: usize, bytes: usize) {
        let mut state = self.state.lock();
        state.readings.bytes_read += bytes as u64;
        state.in_flight.add((records as u64, bytes as u64));
        state.meter("source").add(records as u64, Duration::ZERO);
    }

    pub(crate) fn took_in(&self, step: &str, records: usize) {
        self.state
            .lock()
            .meter(step)
            .add(records as u64, Duration::ZERO);
    }

    pub(crate) fn working<'a>(&'a self, step: &'a str) -> Working<'a> {
        self.state.lock().meter(step).begin();
        Working(self, step)
    }

    /// Records that were read are now another copy's.
    pub(crate) fn revoked(&self, records: u64) {
        self.state.lock().in_flight.remove(records);
    }

    pub(crate) fn committed(&self, counts: Counts, skips: u64, bytes: usize, time: Duration) {
        let mut state = self.state.lock();
        state.readings.counts += counts;
        state.pending_skips = state.pending_skips.saturating_sub(skips);
        state.in_flight.remove(counts.read);
        state.readings.bytes_written += bytes as u64;
        state.readings.commits += 1;
        state.readings.commit_time += time;
        self.summarise(&mut state, SUMMARY_INTERVAL);
    }

    pub(crate) fn trouble(&self, incident: Incident) -> Trouble {
        let mut state = self.state.lock();
        let key = state.troubles.keys().next_back().map_or(0, |last| last + 1);
        state.troubles.insert(key, incident);
        Trouble(self.clone(), key)
    }

    pub(crate) fn decided(&self, incident: &Incident, response: &Response) {
        let mut state = self.state.lock();
        let kind = state.count(incident, response, 1);
        state.readings.retries += u64::from(matches!(response, Response::Retry(_)));
        state.pending_skips += u64::from(response.skips() && incident.message.is_some());
        if *response == Response::Fail {
            return; // Whoever runs the pipeline reports that.
        }
        let repeats = state.repeats(kind);
        if repeats.has_room() {
            (repeats.logged, repeats.last_line) = (repeats.logged + 1, Instant::now());
            self.log(incident, response);
        } else {
            repeats.unlogged += 1;
            self.summarise(&mut state, SUMMARY_INTERVAL);
        }
    }

    /// Whether `decided` would give this a line of its own.
    pub(crate) fn would_log(&self, incident: &Incident, response: &Response) -> bool {
        let mut state = self.state.lock();
        let kind = state.kind_of(incident, response);
        state.repeats(kind).has_room()
    }

    /// In place of `decided`, for so many records that were skipped alike.
    pub(crate) fn skipped_unlogged(&self, incident: &Incident, response: &Response, count: u64) {
        let mut state = self.state.lock();
        let kind = state.count(incident, response, count);
        state.pending_skips += count;
        state.repeats(kind).unlogged += count;
        self.summarise(&mut state, SUMMARY_INTERVAL);
    }

    /// A call ran out of time, and fewer records are tried. No handler hears of that.
    pub(crate) fn shrinking(&self, step: &Step, error: &Error) {
        let (name, why) = (&step.name, hide_secrets(&error.message));
        let text = format!("{name}: {why}; trying fewer records at a time");
        let (pipeline, plugin) = (self.pipeline(), &step.plugin);
        tracing::warn!(pipeline, plugin, code = error.code, "{text}");
    }

    /// Logs what has not been summarised yet.
    pub(crate) fn end_run(&self) {
        let mut state = self.state.lock();
        state.meters.clear();
        self.summarise(&mut state, Duration::ZERO);
        if let count @ 1.. = std::mem::take(&mut state.pending_skips) {
            tracing::info!(
                pipeline = &*self.pipeline,
                "{count} of those skips were not committed, so they left no dead letter and are decided again"
            );
        }
    }

    fn log(&self, incident: &Incident, response: &Response) {
        let action = match response {
            Response::Retry(delay) => {
                let delay = Duration::from_millis(delay.as_millis() as u64);
                format!("retrying in {}", humantime::format_duration(delay))
            }
            _ if incident.message.is_none() => "going on".into(),
            Response::Discard => "discarded".into(),
            Response::Replace(_) => "replaced".into(),
            _ => "kept as a dead letter".into(),
        };
        tracing::warn!(
            pipeline = &*self.pipeline,
            plugin = incident.plugin,
            code = incident.error.code,
            handler = incident.handler.as_ref().map(|it| it.name.as_str()),
            "{}: {}; {action}",
            incident.place().unwrap_or_else(|| incident.step.clone()),
            incident.error.message,
        );
    }

    fn summarise(&self, state: &mut State, interval: Duration) {
        for ((stage, code, response), repeats) in &mut state.repeats {
            if repeats.unlogged > 0 && repeats.last_line.elapsed() >= interval {
                let count = std::mem::take(&mut repeats.unlogged);
                repeats.last_line = Instant::now();
                tracing::warn!(
                    pipeline = &*self.pipeline,
                    code,
                    "{count} more like that at the {stage} stage, each answered {response}"
                );
            }
        }
    }
}
