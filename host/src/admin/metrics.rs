//! The Prometheus text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use penstock_core::text::printable;
use penstock_store::{Ledger, StateFolder};

use crate::supervisor::{LiveStatus, State};

/// Those that a pipeline can be in while a process holds it.
const STATES: [State; 6] = {
    use State::*;
    [Starting, Running, Retrying, Failed, Finished, Paused]
};

/// Each is a time series. The others show only in the count.
const MAX_TASKS: usize = 100;

pub(super) async fn render(pipelines: &[LiveStatus], state: &StateFolder) -> String {
    let store = state.existing().await.ok().flatten();
    let mut page = Page::default();
    for status in pipelines {
        page.pipeline = escape(status.stats.pipeline());
        add_pipeline(&mut page, status);
        // If the state cannot be read, the pipeline fails, and the other series show that.
        if let Some(store) = store
            && let Ok(ledger) = store.ledger(status.stats.pipeline()).await
        {
            add_letters(&mut page, ledger.unwrap_or_default());
        }
    }
    page.families.into_values().collect()
}

fn add_letters(page: &mut Page, ledger: Ledger) {
    page.gauge("dead_letters", "The letters in the state folder.");
    page.add(&[], ledger.dead_letters);

    page.counter(
        "dead_letters_removed_total",
        "Letters that have left, over all runs.",
    );
    page.add(&[("by", "replay")], ledger.replayed);
    page.add(&[("by", "purge")], ledger.purged);
}

fn add_pipeline(page: &mut Page, status: &LiveStatus) {
    let (readings, report) = (status.stats.readings(), status.report());
    let (swaps, restarts) = status.swaps_and_restarts();

    page.counter("records_total", "Committed records, by outcome.");
    page.add(&[("outcome", "read")], readings.counts.read);
    page.add(&[("outcome", "delivered")], readings.counts.delivered());
    page.add(&[("outcome", "written")], readings.counts.written);
    page.add(&[("outcome", "filtered")], readings.counts.filtered);
    page.add(&[("outcome", "skipped")], readings.counts.skipped);

    let help = "Bytes of keys and values that were read, and written and committed.";
    page.counter("bytes_total", help);
    page.add(&[("direction", "read")], readings.bytes_read);
    page.add(&[("direction", "written")], readings.bytes_written);

    let help = "Decisions on failures, by stage, error code and response.";
    page.counter("verdicts_total", help);
    for ((stage, code, response), count) in &readings.verdicts {
        let response = &*response.to_lowercase();
        let labels = [("stage", *stage), ("code", code), ("response", response)];
        page.add(&labels, count);
    }

    page.counter("retries_total", "Decisions to retry.");
    page.add(&[], readings.retries);

    page.gauge("queue_bytes", "The depth of the read queue.");
    page.add(&[], readings.queue_bytes);

    for (unit, name, backlog) in [
        ("records", "backlog_records", report.backlog_records),
        ("bytes", "backlog_bytes", report.backlog_bytes),
    ] {
        page.gauge(name, &format!("Unread {unit}, if the source counts those."));
        backlog.into_iter().for_each(|it| page.add(&[], it));
    }

    page.gauge(
        "lag_seconds",
        "How far the source is behind its origin, if it says.",
    );
    (report.lag_ms.into_iter()).for_each(|ms| page.add(&[], ms as f64 / 1000.0));

    page.gauge("tasks", "The source's unfinished tasks, such as snapshots.");
    page.add(&[], report.tasks.len());
    for task in report.tasks.iter().take(MAX_TASKS) {
        page.gauge(
            "task_records",
            "A task's records: those done, and all that are expected.",
        );
        page.add(&[("task", &task.name), ("count", "done")], task.done);
        if let Some(total) = task.total {
            page.add(&[("task", &task.name), ("count", "total")], total);
        }
    }

    let help = "The time from the flush to the confirmed commit.";
    page.family("summary", "commit_seconds", help);
    page.add_series("_sum", &[], readings.commit_time.as_secs_f64());
    page.add_series("_count", &[], readings.commits);

    let help = "Plugins and lists of handlers that were replaced.";
    page.counter("swaps_total", help);
    page.add(&[], swaps);

    page.counter("restarts_total", "Restarts after a failure.");
    page.add(&[], restarts);

    for flow in &report.flow {
        page.gauge(
            "step_records_per_second",
            "What a step has taken in of late.",
        );
        page.add(&[("step", &flow.step)], flow.rate);
        if flow.step != "source" {
            page.gauge(
                "step_busy_ratio",
                "The share of its time that it has worked.",
            );
            page.add(&[("step", &flow.step)], flow.busy);
        }
    }

    page.gauge(
        "refused_changes",
        "Edits and plugins that are in the folder, but not in use.",
    );
    page.add(&[], report.refused.len());

    let help = "When the present trouble, or else the last failure, happened.";
    page.gauge("last_failure_timestamp_seconds", help);
    if let Some(it) = &report.failure {
        page.add(
            &[("step", &it.step), ("code", &it.error.code)],
            it.failed_at.as_second(),
        );
    }

    page.gauge("state", "1 for the state that the pipeline is in.");
    for state in STATES {
        let is_present = u8::from(report.state == state);
        page.add(&[("state", &state.to_string())], is_present);
    }
}

/// Samples go to the pipeline and the family that were named last.
#[derive(Default)]
struct Page {
    pipeline: String,
    family: &'static str,
    /// The format wants each family's lines together.
    families: BTreeMap<&'static str, String>,
}

impl Page {
    fn counter(&mut self, name: &'static str, help: &str) {
        self.family("counter", name, help);
    }

    fn gauge(&mut self, name: &'static str, help: &str) {
        self.family("gauge", name, help);
    }

    fn family(&mut self, kind: &str, name: &'static str, help: &str) {
        let head = || format!("# HELP penstock_{name} {help}\n# TYPE penstock_{name} {kind}\n");
        self.families.entry(name).or_insert_with(head);
        self.family = name;
    }

    fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.add_series("", labels, value);
    }

    fn add_series(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let (family, pipeline) = (self.family, &self.pipeline);
        let lines = self.families.entry(family).or_default();
        let _ = write!(lines, "penstock_{family}{suffix}{{pipeline=\"{pipeline}\"");
        for (name, value) in labels {
            let _ = write!(lines, ",{name}=\"{}\"", escape(value));
        }
        let _ = writeln!(lines, "}} {value}");
    }
}

fn escape(label: &str) -> String {
    printable(label).replace('\\', r"\\").replace('"', "\\\"")
}
