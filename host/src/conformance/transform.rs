//! The rules for a transform.

use std::ops::Range;

use penstock_core::{Batch, Context, Error, Record, Transform};
use penstock_engine::{Checked, tick};

use super::rule::{
    Check, Finding, Rule, Subject, assume, broken, failed, is_refusal, require, unchecked,
};
use super::samples::{self, Batches};

const SOUND_OUTCOME: Rule = Rule(
    "sound-outcome",
    "its output is well formed, and names only records of the batch, in order",
);
const REPEATS: Rule = Rule(
    "repeats",
    "a record fares the same after a retry, a restart, or a cut in its batch",
);
const HOLDS: Rule = Rule(
    "holds",
    "what it holds back outlives a restart, and comes out once at the end",
);
const ODD_RECORDS: Rule = Rule(
    "odd-records",
    "it passes, filters or rejects null, empty and binary records",
);

/// Some faults of indexing show only from the second or third record of a batch.
const LEAST_RECORDS: usize = 3;
/// Far more than the samples call for.
const MAX_TICKS: usize = 10_000;
const ADVICE: &str = "keep what it remembers in its store, and write that for the record at hand";

/// For each record, those made from it or the code of its rejection.
type Fates = Vec<Result<Vec<Record>, String>>;

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    let has_ticks = Instance::open(subject, subject.context.detached())
        .await?
        .code
        .tick_interval()
        .is_some();
    let given = samples::or_default(subject.samples);
    let records = given.iter().cycle().take(given.len().max(LEAST_RECORDS));
    let records: Vec<_> = records.map(|sample| samples::marked(sample).0).collect();
    // Each comes twice, so that a transform which remembers has cause to show it.
    let batch = &Batches::default().of(records.iter().chain(&records));
    let sound = sound_outcome(subject, batch).await;
    let needs_sound = sound
        .clone()
        .map_err(|_| unchecked("it needs `sound-outcome`"));
    let mut findings = vec![SOUND_OUTCOME.found(sound)];
    findings.push(REPEATS.found(needs_sound.clone().and(repeats(subject, batch).await)));
    if has_ticks {
        findings.push(HOLDS.found(needs_sound.and(holds(subject, batch).await)));
    }
    findings.push(ODD_RECORDS.found(odd_records(subject).await));
    Ok(findings)
}

async fn sound_outcome(subject: &Subject<'_>, batch: &Batch) -> Check {
    let mut instance = Instance::fresh(subject).await?;
    let fates = instance
        .apply(batch, "the samples")
        .await?
        .unwrap_or_default();
    let has_passed = fates.iter().flatten().any(|made| !made.is_empty());
    // Whether those come out is for another rule.
    let may_hold = instance.code.tick_interval().is_some() && fates.iter().any(Result::is_ok);
    assume(
        has_passed || may_hold,
        "no sample passed; give records that do with --input",
    )
}

/// Does what the host does after a failure, and compares.
async fn repeats(subject: &Subject<'_>, batch: &Batch) -> Check {
    let (all, mut instance) = (0..batch.len(), Instance::fresh(subject).await?);
    let first = instance.fates(batch, all.clone()).await?;
    if instance.context.store.roll_back((0, 0)) {
        instance = instance.restart(subject).await?;
    }
    let mut later = vec![(
        "when its batch came again".to_owned(),
        0,
        instance.fates(batch, all.clone()).await?,
    )];
    for cut in [1, batch.len() / 2, batch.len() - 1] {
        let mut instance = Instance::fresh(subject).await?;
        instance.fates(batch, all.clone()).await?;
        instance.context.store.roll_back((cut as u64, 0));
        let fates = instance
            .restart(subject)
            .await?
            .fates(batch, cut..batch.len())
            .await?;
        later.push((format!("after a restart at record {}", cut + 1), cut, fates));
    }
    // Outputs that hold the time or a random number differ anyway, and can only be counted.
    let is_exact = first == Instance::fresh(subject).await?.fates(batch, all).await?;
    for (when, start, fates) in later {
        for (number, (due, found)) in (start + 1..).zip(first[start..].iter().zip(&fates)) {
            let (was, is) = (describe(due), describe(found));
            let is = if was == is {
                "gave other records".into()
            } else {
                is
            };
            require(
                due == found || (!is_exact && was == describe(found)),
                format!("record {number} of the samples {was} at first, and {is} {when}; {ADVICE}"),
            )?;
        }
    }
    Ok(())
}

fn describe(fate: &Result<Vec<Record>, String>) -> String {
    match fate.as_ref().map(Vec::len) {
        Ok(0) => "was filtered out".into(),
        Ok(1) => "passed".into(),
        Ok(count) => format!("gave {count} records"),
        Err(code) => format!("was rejected as {code}"),
    }
}

async fn holds(subject: &Subject<'_>, batch: &Batch) -> Check {
    let mut ends = Vec::new();
    for restarts in [false, true, false] {
        let mut instance = Instance::fresh(subject).await?;
        instance.fates(batch, 0..batch.len()).await?;
        if restarts {
            instance = instance.restart(subject).await?;
        }
        ends.push(instance.end().await?);
        let again = instance.restart(subject).await?.end().await?;
        require(
            again.is_empty(),
            "it gave records at a second end; remove from its store what it gives",
        )?;
    }
    let (due, found) = (ends[0].len(), ends[1].len());
    assume(
        due > 0,
        "it gave nothing at the end; give records that it holds back with --input",
    )?;
    require(
        ends[0] == ends[1] || (ends[0] != ends[2] && due == found),
        format!(
            "at the end it gave {due} records, and {found} that differ after a restart; {ADVICE}"
        ),
    )
}

async fn odd_records(subject: &Subject<'_>) -> Check {
    let mut instance = Instance::fresh(subject).await?;
    let (odd, mut batches) = (samples::odd(), Batches::default());
    for (what, record) in &odd {
        instance.apply(&batches.of([record]), what).await?;
    }
    let all = batches.of(odd.iter().map(|(_, record)| record));
    instance
        .apply(&all, "a batch of odd records")
        .await
        .map(drop)
}

struct Instance {
    code: Box<dyn Transform>,
    context: Context,
}

impl Instance {
    async fn open(subject: &Subject<'_>, context: Context) -> Result<Self, Error> {
        let mut code = subject.loaded.transform().code;
        context
            .store
            .end_call(code.open(&context).await, |_| Ok((0, 0)))?;
        Ok(Self { code, context })
    }

    async fn fresh(subject: &Subject<'_>) -> Check<Self> {
        Self::open(subject, subject.context.detached())
            .await
            .map_err(failed("`open`"))
    }

    /// Another instance on the same store.
    async fn restart(self, subject: &Subject<'_>) -> Check<Self> {
        Self::open(subject, self.context)
            .await
            .map_err(failed("`open`"))
    }

    /// `None` if it refused the batch as a whole.
    async fn apply(&mut self, batch: &Batch, what: &str) -> Check<Option<Fates>> {
        let checked = match Checked::apply(&mut *self.code, &self.context.store, batch).await {
            Err(error) if is_refusal(&error) => return Ok(None),
            checked => checked.map_err(failed(&format!("`apply` of {what}")))?,
        };
        let mut made = vec![Vec::new(); batch.len()];
        for (index, origin) in checked.origins.iter().map(|&it| it as usize).enumerate() {
            let record = checked
                .records
                .as_ref()
                .map_or_else(|| batch.get(origin), |it| it.get(index));
            made[origin].push(record.to_record());
        }
        let mut fates = Fates::from_iter(made.into_iter().map(Ok));
        for rejection in checked.rejections {
            fates[rejection.index as usize] = Err(rejection.error.code.clone());
        }
        Ok(Some(fates))
    }

    async fn fates(&mut self, batch: &Batch, range: Range<usize>) -> Check<Fates> {
        let fates = self.apply(&batch.slice(range), "the samples").await?;
        fates.ok_or_else(|| unchecked("it refused the whole batch"))
    }

    /// What it gives at the end of the input.
    async fn end(&mut self) -> Check<Vec<Record>> {
        let mut all = Vec::new();
        for _ in 0..MAX_TICKS {
            let released = tick(&mut *self.code, &self.context, true, |_| 0)
                .await
                .map_err(failed("`tick`"))?;
            all.extend(
                released
                    .batches
                    .iter()
                    .flat_map(Batch::iter)
                    .map(|it| it.to_record()),
            );
            if !released.more {
                return Ok(all);
            }
        }
        Err(broken(format!(
            "it still had more after {MAX_TICKS} calls at the end"
        )))
    }
}
