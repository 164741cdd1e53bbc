//! Prints how a plugin fares under each rule of the contract.

use penstock_core::text::printable;
use penstock_core::{Kind, Record};

use super::{Trial, usage};
use crate::cli::{Exit, say};
use crate::conformance::{self, Finding, Grade, MARKER, Subject, has_marker};

/// The samples go to a transform as one batch, so they must fit in its memory.
const MAX_SAMPLE_BYTES: usize = 4 << 20;

impl Trial<'_> {
    pub(super) async fn conformance(&self) -> anyhow::Result<Exit> {
        let samples = self.samples().await?;
        let is_copy = self.loaded.component().is_none() && self.args.plugin == "topic";
        match self.kind {
            _ if is_copy => {}
            Kind::Source => {
                say("warning: this seeks in the real input, and acknowledges its first record")
            }
            Kind::Sink => {
                say("warning: this writes records to the real destination, and leaves them there")
            }
            Kind::Transform | Kind::Handler => {}
        }
        let subject = Subject {
            kind: self.kind,
            loaded: &self.loaded,
            context: &self.context,
            samples: &samples,
            read_back: self.args.read_back.as_deref(),
        };
        let findings = match self
            .stop
            .run_until_cancelled(conformance::check(&subject))
            .await
        {
            Some(Ok(findings)) => findings,
            Some(Err(error)) => return self.unopened(error),
            None => anyhow::bail!("stopped before the rules were checked"),
        };
        for finding in &findings {
            self.options.print(finding, || text(finding))?;
        }
        let count = |grade| findings.iter().filter(|it| it.result == grade).count();
        let [passed, failed, unchecked] =
            [Grade::Passed, Grade::Failed, Grade::NotChecked].map(count);
        say(&format!(
            "passed {passed}, failed {failed}, not checked {unchecked}"
        ));
        Ok(Exit::failed_if(failed > 0))
    }

    /// Only from a file, since a CI job's standard input may never end.
    async fn samples(&self) -> anyhow::Result<Vec<Record>> {
        let (mut samples, mut bytes) = (Vec::new(), 0);
        if self.args.input.is_none() {
            return Ok(samples);
        }
        let mut lines = self.input("samples").await?;
        while lines.advance().await? {
            let Some(record) = lines.record(self.args.records)? else {
                continue;
            };
            bytes += size_of_val(&record) + record.byte_size();
            let why = if bytes > MAX_SAMPLE_BYTES {
                format!("takes the samples past {MAX_SAMPLE_BYTES} bytes; give fewer")
            } else if self.kind == Kind::Sink && !has_marker(&record) {
                format!(
                    "lacks the word {MARKER}; put it in the value, where the sink takes any text"
                )
            } else {
                samples.push(record);
                continue;
            };
            return Err(usage(lines.refuse(why).to_string()).into());
        }
        if samples.is_empty() {
            return Err(usage("the input holds no samples; add some, or remove --input").into());
        }
        Ok(samples)
    }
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
