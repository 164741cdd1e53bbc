//! The Prometheus text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use penstock_core::text::printable;

use crate::runtime::{Board, State};

/// Each family's name, type and help.
const FAMILIES: &[(&str, &str, &str)] = &[
    ("records_total", "counter", "Committed records, by outcome."),
    (
        "bytes_total",
        "counter",
        "Bytes of keys and values that were read, and written and committed.",
    ),
    (
        "verdicts_total",
        "counter",
        "Decisions on failures, by stage, error code and response.",
    ),
    ("retries_total", "counter", "Decisions to retry."),
    ("queue_bytes", "gauge", "The depth of the read queue."),
    (
        "backlog_records",
        "gauge",
        "Unread records, if the source counts those.",
    ),
    (
        "backlog_bytes",
        "gauge",
        "Unread bytes, if the source counts those.",
    ),
    (
        "commit_seconds",
        "summary",
        "The time from the flush to the confirmed commit.",
    ),
    (
        "swaps_total",
        "counter",
        "Plugins and lists of handlers that were replaced.",
    ),
    ("restarts_total", "counter", "Restarts after a failure."),
    ("state", "gauge", "1 for the state that the pipeline is in."),
];

pub(super) fn render(boards: &[Board]) -> String {
    let mut samples = Samples::default();
    for board in boards {
        let (readings, report, (swaps, restarts)) =
            (board.monitor.readings(), board.report(), board.changes());
        samples.pipeline = label(board.monitor.pipeline());
        let counts = readings.counts;
        for (outcome, count) in [
            ("read", counts.read),
            ("written", counts.written),
            ("filtered", counts.filtered),
            ("skipped", counts.skipped),
        ] {
            samples.add("records_total", &[("outcome", outcome)], count);
        }
        samples.add("bytes_total", &[("direction", "read")], readings.bytes_read);
        samples.add(
            "bytes_total",
            &[("direction", "written")],
            readings.bytes_written,
        );
        for ((stage, code, response), count) in &readings.verdicts {
            samples.add(
                "verdicts_total",
                &[
                    ("stage", stage),
                    ("code", code),
                    ("response", &response.to_lowercase()),
                ],
                count,
            );
        }
        samples.add("retries_total", &[], readings.retries);
        samples.add("queue_bytes", &[], readings.queue_bytes);
        for (name, backlog) in [
            ("backlog_records", report.backlog_records),
            ("backlog_bytes", report.backlog_bytes),
        ] {
            backlog
                .into_iter()
                .for_each(|backlog| samples.add(name, &[], backlog));
        }
        samples.add(
            "commit_seconds_sum",
            &[],
            readings.commit_time.as_secs_f64(),
        );
        samples.add("commit_seconds_count", &[], readings.commits);
        samples.add("swaps_total", &[], swaps);
        samples.add("restarts_total", &[], restarts);
        for state in [
            State::Starting,
            State::Running,
            State::Retrying,
            State::Failed,
            State::Finished,
        ] {
            samples.add(
                "state",
                &[("state", state.name())],
                u8::from(report.state == state),
            );
        }
    }
    let mut text = String::new();
    for (name, kind, help) in FAMILIES {
        let _ = writeln!(
            text,
            "# HELP penstock_{name} {help}\n# TYPE penstock_{name} {kind}"
        );
        text.extend(
            samples
                .lines
                .iter()
                .filter(|(sample, _)| sample.starts_with(name))
                .map(|(_, lines)| lines.as_str()),
        );
    }
    text
}

#[derive(Default)]
struct Samples {
    pipeline: String,
    /// By name, since the format wants each family's lines together.
    lines: BTreeMap<&'static str, String>,
}

impl Samples {
    fn add(&mut self, name: &'static str, labels: &[(&str, &str)], value: impl Display) {
        let labels: String = labels
            .iter()
            .map(|(name, value)| format!(",{name}=\"{}\"", label(value)))
            .collect();
        let _ = writeln!(
            self.lines.entry(name).or_default(),
            "penstock_{name}{{pipeline=\"{}\"{labels}}} {value}",
            self.pipeline
        );
    }
}

fn label(value: &str) -> String {
    printable(value).replace('\\', r"\\").replace('"', "\\\"")
}
