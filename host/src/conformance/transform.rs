//! The rules for a transform.

use penstock_core::{Batch, Error, Transform};
use penstock_engine::Checked;

use super::rule::{Check, Finding, Rule, Subject, assume, failed, is_refusal, require, unchecked};
use super::samples::{self, Batches};

const SOUND_OUTCOME: Rule = Rule(
    "sound-outcome",
    "its output is well formed, and names only records of the batch, in order",
);
const REPEATS: Rule = Rule(
    "repeats",
    "a record that passed is not filtered out when it comes again after a retry",
);
const ODD_RECORDS: Rule = Rule(
    "odd-records",
    "it passes, filters or rejects null, empty and binary records",
);

/// Some faults of indexing show only from the second or third record of a batch.
const LEAST_RECORDS: usize = 3;

pub(super) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    open(subject).await?;
    let given = samples::or_default(subject.samples);
    let records = given.iter().cycle().take(given.len().max(LEAST_RECORDS));
    let records: Vec<_> = records.map(|sample| samples::marked(sample).0).collect();
    let batch = Batches::default().of(&records);
    let sound = sound_outcome(subject, &batch).await;
    let repeats = match sound {
        Ok(()) => repeats(subject, &batch).await,
        Err(_) => Err(unchecked("it needs `sound-outcome`")),
    };
    Ok(vec![
        SOUND_OUTCOME.found(sound),
        REPEATS.found(repeats),
        ODD_RECORDS.found(odd_records(subject).await),
    ])
}

async fn sound_outcome(subject: &Subject<'_>, batch: &Batch) -> Check {
    let mut transform = open(subject).await.map_err(failed("`open`"))?;
    let checked = apply(&mut *transform, batch, "the samples").await?;
    let has_passed = checked.is_some_and(|checked| !checked.origins.is_empty());
    assume(
        has_passed,
        "no sample passed; give records that do with --input",
    )
}

async fn repeats(subject: &Subject<'_>, batch: &Batch) -> Check {
    let mut transform = open(subject).await.map_err(failed("`open`"))?;
    let first = apply(&mut *transform, batch, "the samples").await?;
    let second = apply(&mut *transform, batch, "the same samples again").await?;
    let refused = || unchecked("it refused the whole batch");
    let (first, second) = first.zip(second).ok_or_else(refused)?;
    first.origins.iter().try_for_each(|&index| {
        let is_rejected = || second.rejections.iter().any(|it| it.index == index);
        require(
            second.origins.binary_search(&index).is_ok() || is_rejected(),
            format!(
                "sample {} passed, and was filtered out when it came again with the same id, so a \
                 retry would lose it",
                index + 1
            ),
        )
    })
}

async fn odd_records(subject: &Subject<'_>) -> Check {
    let mut transform = open(subject).await.map_err(failed("`open`"))?;
    let (odd, mut batches) = (samples::odd(), Batches::default());
    for (what, record) in &odd {
        apply(&mut *transform, &batches.of([record]), what).await?;
    }
    let all = batches.of(odd.iter().map(|(_, record)| record));
    apply(&mut *transform, &all, "a batch of odd records").await?;
    Ok(())
}

async fn open(subject: &Subject<'_>) -> Result<Box<dyn Transform>, Error> {
    let mut transform = subject.loaded.transform().code;
    transform.open(subject.context).await?;
    Ok(transform)
}

/// `None` if it refused the batch as a whole.
async fn apply(transform: &mut dyn Transform, batch: &Batch, what: &str) -> Check<Option<Checked>> {
    match Checked::apply(transform, batch).await {
        Err(error) if is_refusal(&error) => Ok(None),
        Err(error) => Err(failed(&format!("`apply` of {what}"))(error)),
        Ok(checked) => Ok(Some(checked)),
    }
}
