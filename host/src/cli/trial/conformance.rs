//! Prints how a plugin fares under each rule of the contract.

use anyhow::{Context as _, bail};
use penstock_core::text::printable;
use penstock_core::{Kind, Record};

use super::harness::{NotOpened, Trial};
use crate::cli::terminal::{Exit, say};
use crate::config::ConfigError;
use crate::conformance::{self, Finding, Grade, MARKER, Subject, has_marker};
use crate::loaded::Loaded;

/// The samples go to a transform as one batch, so they must fit in its memory.
const MAX_SAMPLE_BYTES: usize = 4 << 20;

pub(super) async fn run(trial: &mut Trial<'_>) -> anyhow::Result<()> {
    let subject = Subject {
        loaded: &trial.loaded,
        context: &trial.context,
        samples: &samples(trial).await?,
        read_back: trial.args.read_back.as_deref(),
    };
    let is_copy = matches!(&trial.loaded, Loaded::Native(it) if it.native.is_embedded());
    if trial.kind == Kind::Source && !is_copy {
        say("warning: this seeks in the real input, and acknowledges its first record");
    } else if trial.kind == Kind::Sink && !is_copy {
        say("warning: this writes records to the real destination, and leaves them there");
    }
    let check = conformance::check(trial.kind, &subject);
    let findings = (trial.stop.run_until_cancelled(check).await)
        .context("stopped before the rules were checked")?
        .map_err(NotOpened)?;
    for finding in &findings {
        trial.options.print(finding, || text(finding))?;
    }
    let count = |grade| findings.iter().filter(|it| it.result == grade).count();
    let [passed, failed, unchecked] = [Grade::Passed, Grade::Failed, Grade::NotChecked].map(count);
    say(format!(
        "passed {passed}, failed {failed}, not checked {unchecked}"
    ));
    trial.exit = Exit::failed_if(failed > 0);
    Ok(())
}

/// Only from a file, since a CI job's standard input may never end.
async fn samples(trial: &Trial<'_>) -> anyhow::Result<Vec<Record>> {
    let (mut samples, mut bytes) = (Vec::new(), 0);
    if trial.args.input.is_none() {
        return Ok(samples);
    }
    let mut lines = trial.input("samples").await?;
    while lines.advance().await? {
        let Some(record) = lines.record(trial.args.records)? else {
            continue;
        };
        bytes += size_of_val(&record) + record.byte_size();
        let why = if bytes > MAX_SAMPLE_BYTES {
            format!("takes the samples past {MAX_SAMPLE_BYTES} bytes; give fewer")
        } else if trial.kind == Kind::Sink && !has_marker(&record) {
            format!("lacks the word {MARKER}; put it in the value, where the sink takes any text")
        } else {
            samples.push(record);
            continue;
        };
        bail!(ConfigError::new(lines.refuse(why).to_string()));
    }
    if samples.is_empty() {
        let why = "the input holds no samples; add some, or remove --input";
        bail!(ConfigError::new(why));
    }
    Ok(samples)
}

fn text(finding: &Finding) -> String {
    let grade = match finding.result {
        Grade::Passed => "passed",
        Grade::Failed => "FAILED",
        Grade::NotChecked => "not checked",
    };
    let mut text = format!("{grade:<11}  {:<17}  {}", finding.rule, finding.requires);
    let trace = finding.backtrace.iter().flat_map(|trace| trace.lines());
    for line in finding.detail.as_deref().into_iter().chain(trace) {
        text += &format!("\n{:13}{}", "", printable(line));
    }
    text
}
