//! Calls a transform, and checks what it says that it made of the batch.

use std::borrow::Cow;

use penstock_core::store::Place;
use penstock_core::{
    Batch, Error, Output, SharedOutcome, SharedRejection, StateStore, Transform, schema,
};

use crate::call::{guarded, in_order};

/// What a transform made of a batch, once its indexes are known to be sound.
pub struct Checked {
    /// For each output, the index of the input that it is, or was made from.
    pub origins: Vec<u32>,
    /// `None` if the outputs are the inputs themselves.
    pub records: Option<Batch>,
    pub rejections: Vec<SharedRejection>,
}

impl Checked {
    /// Each new record gets the topic and id of its origin, and its schema if that still holds.
    /// What the transform writes to `store` has its record's index for an ordinal.
    pub async fn apply(
        transform: &mut dyn Transform,
        store: &StateStore,
        input: &Batch,
    ) -> Result<Self, Error> {
        let applied = Self::call(transform, input).await;
        Self::settle(applied, store, |index| {
            (index < input.len()).then_some((index as u64, 0))
        })
    }

    /// Ends the call for the store. `place` is given the index of a record.
    pub(super) fn settle(
        applied: Result<Self, Error>,
        store: &StateStore,
        place: impl Fn(usize) -> Option<Place>,
    ) -> Result<Self, Error> {
        let why = "it wrote to its store in `apply`, but not for one of the batch's records, so no \
           commit could tell whether to save that";
        store.end_call(applied, |origin| {
            origin
                .and_then(|it| place(it as usize))
                .ok_or_else(|| Error::misbehaved(why))
        })
    }

    /// Of the consecutive parts of `input`, each with the index of its first record.
    pub(super) fn join(input: &Batch, parts: Vec<(usize, Self)>) -> Self {
        let is_rewritten = parts.iter().any(|(_, it)| it.records.is_some());
        let mut all = Self {
            origins: Vec::new(),
            records: is_rewritten.then(|| input.slice(0..0)),
            rejections: Vec::new(),
        };
        for (start, part) in parts {
            let origins = part.origins.iter().map(|&it| start + it as usize);
            match (&mut all.records, &part.records) {
                (Some(all), Some(new)) => all.extend(new, 0..new.len()),
                (Some(all), None) => origins.clone().for_each(|it| all.extend(input, it..it + 1)),
                (None, _) => {}
            }
            all.origins.extend(origins.map(|it| it as u32));
            let shift = |SharedRejection { index, error }| SharedRejection {
                index: index + start as u32,
                error,
            };
            all.rejections
                .extend(part.rejections.into_iter().map(shift));
        }
        all
    }

    pub(super) async fn call(transform: &mut dyn Transform, input: &Batch) -> Result<Self, Error> {
        let shown = schema::shown(input, transform.wants_schemas());
        let was_hidden = matches!(shown, Cow::Owned(_));
        let mut checked = Self::new(guarded(transform.apply_shared(&shown)).await?, input.len())?;
        checked.records = checked.records.map(|new| {
            let origins = &checked.origins;
            schema::carry_over(new.made_from(input, origins), input, origins, was_hidden)
        });
        Ok(checked)
    }

    /// `len` is that of the input.
    fn new(outcome: SharedOutcome, len: usize) -> Result<Self, Error> {
        let rejections = in_order(outcome.rejections, |it| it.index, len)?;
        let refuse = |why: &str| Err(Error::misbehaved(why));
        let (origins, records) = match outcome.output {
            Output::Keep(kept) if kept.is_sorted_by(|a, b| a < b) => (kept, None),
            Output::Rewrite { records, origins }
                if origins.is_sorted() && origins.len() == records.len() =>
            {
                (origins, Some(records))
            }
            Output::Keep(_) => return refuse("the indexes in `keep` do not ascend"),
            Output::Rewrite { .. } => {
                return refuse("`origins` must have one index for each record, and never decrease");
            }
        };
        if let Some(last) = origins.last().filter(|&&last| last as usize >= len) {
            let why = format!("its output names the record at index {last} of a batch of {len}");
            return refuse(&why);
        }
        let mut rejected = rejections.iter().map(|rejection| rejection.index);
        if let Some(both) = rejected.find(|index| origins.binary_search(index).is_ok()) {
            let why = format!("it both rejected and passed the record at index {both}");
            return refuse(&why);
        }
        Ok(Self {
            origins,
            records,
            rejections,
        })
    }
}
