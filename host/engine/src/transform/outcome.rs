//! Calls a transform, and checks what it says that it made of the batch.

use std::borrow::Cow;

use penstock_core::{Batch, Error, Outcome, Output, Rejection, Transform, schema};

use crate::call::{guarded, in_order};

/// What a transform made of a batch, once its indexes are known to be sound.
pub struct Checked {
    /// For each output, the index of the input that it is, or was made from.
    pub origins: Vec<u32>,
    /// `None` if the outputs are the inputs themselves.
    pub records: Option<Batch>,
    pub rejections: Vec<Rejection>,
}

impl Checked {
    /// Each new record gets the topic and id of its origin, and its schema if that still holds.
    pub async fn apply(transform: &mut dyn Transform, input: &Batch) -> Result<Self, Error> {
        let shown = schema::shown(input, transform.wants_schemas());
        let was_hidden = matches!(shown, Cow::Owned(_));
        let mut checked = Self::new(guarded(transform.apply(&shown)).await?, input.len())?;
        checked.records = checked.records.map(|new| {
            let origins = &checked.origins;
            schema::carry_over(new.made_from(input, origins), input, origins, was_hidden)
        });
        Ok(checked)
    }

    /// `len` is that of the input.
    fn new(outcome: Outcome, len: usize) -> Result<Self, Error> {
        let rejections = in_order(outcome.rejections, len)?;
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
