//! `status`, of one pipeline or of a folder.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use jiff::Timestamp;
use penstock_core::Task;
use penstock_core::text::{excerpt, json_line, printable};

use super::explain;
use super::options::Options;
use super::terminal::{Exit, columns, say};
use crate::supervisor::{Operator, Status};

/// Keeps `status` to a screen. `--json` has them all.
const SHOWN_TASKS: usize = 20;

/// Keeps a row to about one line.
const MESSAGE_CHARACTERS: usize = 80;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

const HEADS: [&str; 7] = [
    "PIPELINE",
    "STATE",
    "RATE",
    "BACKLOG",
    "LAG",
    "DEAD LETTERS",
    "LAST FAILURE",
];

#[derive(Args)]
pub(super) struct StatusArgs {
    /// A pipeline file, or a folder of them
    #[arg(value_name = "FILE|DIR")]
    path: PathBuf,
    /// Show it again every second, until interrupted
    #[arg(long, short)]
    watch: bool,
}

pub(super) async fn status(options: &Options, args: StatusArgs) -> anyhow::Result<Exit> {
    let (host, single) = match args.path.is_dir() {
        true => (options.host_of_all(&args.path).await?, None),
        false => options
            .operator(&args.path)
            .await
            .map(|it| (it.host.clone(), Some(it)))?,
    };
    let redraws = args.watch && !options.json && io::stdout().is_terminal();
    loop {
        let all = match &single {
            Some(operator) => vec![operator.status().await?],
            None => Operator::statuses(Operator::all(&host)?).await,
        };
        let lines = match &single {
            _ if options.json => all.iter().map(json_line).collect(),
            Some(_) => describe(&all[0]),
            None => table(&all),
        };
        let clear = if redraws { "\x1b[H\x1b[2J" } else { "" };
        let text = String::from_iter(lines.into_iter().map(|line| line + "\n"));
        write!(io::stdout(), "{clear}{text}")?;
        if all.is_empty() {
            say(format!("{} has no pipeline files", args.path.display()));
        }
        if !args.watch {
            return Ok(Exit::Done);
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

fn table(all: &[Status]) -> Vec<String> {
    let mut rows = vec![HEADS.map(String::from).to_vec()];
    rows.extend(all.iter().map(row));
    let mut lines = columns(&rows);
    for status in all {
        let refusals = refusals(status).map(|it| format!("{}: refused {it}", status.pipeline));
        lines.extend(refusals.map(|it| printable(&it)));
    }
    lines
}

fn row(status: &Status) -> Vec<String> {
    let report = &status.report;
    let failure = report.failure.as_ref().map(|it| {
        let message = excerpt(Some(it.error.message.as_bytes()), MESSAGE_CHARACTERS);
        format!("{} ago, {}: {message}", age(it.failed_at), it.error.code)
    });
    let cells = [
        Some(status.pipeline.clone()),
        Some(report.state.to_string()),
        status.pid.map(|_| rate(report.rate)),
        backlog(status),
        report.lag_ms.map(lag),
        Some(status.dead_letters.to_string()),
        failure,
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).to_vec()
}

fn describe(status: &Status) -> Vec<String> {
    let (report, counts) = (&status.report, status.counts);
    let row = |label: &str, text: String| printable(&format!("  {label:<12} {text}"));
    let mut head = format!("{}: {}", printable(&status.pipeline), report.state);
    head.extend(status.pid.map(|pid| format!(" (process {pid})")));
    let mut records = counts.to_string();
    if status.delivered != counts.written {
        records += &format!("; {} of those read are delivered", status.delivered);
    }
    let mut letters = status.dead_letters.to_string();
    if status.replayed + status.purged > 0 {
        letters += &format!(
            ", after {} replayed and {} purged",
            status.replayed, status.purged
        );
    }
    let mut lines = vec![head, row("records", records), row("dead letters", letters)];
    if !report.flow.is_empty() {
        let limit = (report.bottleneck.iter()).map(|step| format!(", held back by the {step}"));
        lines.push(row("rate", rate(report.rate) + &String::from_iter(limit)));
    }
    lines.extend(backlog(status).map(|it| row("backlog", it)));
    lines.extend(report.lag_ms.map(|ms| row("lag", lag(ms))));
    lines.extend((report.tasks.iter().take(SHOWN_TASKS)).map(|it| row("task", describe_task(it))));
    if let more @ 1.. = report.tasks.len().saturating_sub(SHOWN_TASKS) {
        lines.push(row("task", format!("and {more} more")));
    }
    lines.extend((report.plugins.iter()).map(|it| row(&it.step, it.identity.to_string())));
    lines.extend(refusals(status).map(|it| row("refused", it)));
    if let Some(failure) = &report.failure {
        let mut head = match report.state.is_troubled() {
            true => format!("failure: {:.0}", failure.failed_at),
            false => format!("last failure: {:.0}", failure.failed_at),
        };
        head.extend(failure.place().map(|place| format!(", at {place}")));
        lines.extend([printable(&head), explain::details(failure)]);
    }
    lines
}

fn refusals(status: &Status) -> impl Iterator<Item = String> {
    status.report.refused.iter().map(|it| match it.is_edit() {
        true => format!("an edit: {}", it.message),
        false => format!("a new {}: {}", it.step, it.message),
    })
}

fn backlog(status: &Status) -> Option<String> {
    let records = (status.report.backlog_records).map(|it| format!("{it} records"));
    let bytes = (status.report.backlog_bytes).map(|it| ByteSize(it).to_string());
    records
        .into_iter()
        .chain(bytes)
        .reduce(|a, b| format!("{a} and {b}"))
}

fn rate(rate: f64) -> String {
    match rate > 0.0 && rate < 10.0 {
        true => format!("{rate:.1}/s"),
        false => format!("{rate:.0}/s"),
    }
}

fn lag(ms: u64) -> String {
    let rounded = if ms < 10_000 { ms } else { ms - ms % 1000 };
    humantime::format_duration(Duration::from_millis(rounded)).to_string()
}

/// In its largest unit alone.
fn age(of: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(of).as_secs().max(0);
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').next().unwrap_or_default().to_owned()
}

fn describe_task(Task { name, done, total }: &Task) -> String {
    match total {
        Some(total) if total > done => {
            let percent = u128::from(*done) * 100 / u128::from(*total);
            format!("{name}: {done} of about {total} records ({percent}%)")
        }
        _ => format!("{name}: {done} records"),
    }
}
