//! What every call to a plugin has in common.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use penstock_core::{Batch, Context, Error, Outcome, Output, Plugin, Purpose, Rejection, code};
use penstock_store::Journal;
use tokio::sync::oneshot;

/// A request to put `plugin` in the place of a source or sink. The reply says whether it opened.
pub(super) struct Swap<T: ?Sized> {
    pub plugin: Plugin<T>,
    pub reply: oneshot::Sender<Result<(), Error>>,
}

pub(crate) fn context(journal: &Journal, step: &str, purpose: Purpose) -> Context {
    Context::new(journal.known_as(), step, journal.instance(), purpose)
}

/// Turns a native plugin's panic into the error that a trap would give.
pub async fn guarded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    caught(call).await?
}

pub(super) async fn caught<T>(call: impl Future<Output = T>) -> Result<T, Error> {
    AssertUnwindSafe(call)
        .catch_unwind()
        .await
        .map_err(|panic| {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Error::fatal(
                code::PLUGIN_CRASHED,
                format!("panicked: {}", message.unwrap_or("no message")),
            )
        })
}

/// What a transform made of a batch, once its indexes are known to be sound.
pub struct Checked {
    /// For each output, the index of the input that it is, or was made from.
    pub origins: Vec<u32>,
    /// `None` if the outputs are the inputs themselves.
    pub records: Option<Batch>,
    pub rejections: Vec<Rejection>,
}

impl Checked {
    /// `len` is that of the input.
    pub fn new(outcome: Outcome, len: usize) -> Result<Self, Error> {
        let rejections = in_order(outcome.rejections, len)?;
        let (origins, records) = match outcome.output {
            Output::Keep(kept) if kept.is_sorted_by(|a, b| a < b) => (kept, None),
            Output::Rewrite { records, origins }
                if origins.is_sorted() && origins.len() == records.len() =>
            {
                (origins, Some(records))
            }
            Output::Keep(_) => {
                return Err(Error::misbehaved("the indexes in `keep` do not ascend"));
            }
            Output::Rewrite { .. } => {
                return Err(Error::misbehaved(
                    "`origins` must have one index for each record, and never decrease",
                ));
            }
        };
        if let Some(last) = origins.last().filter(|&&last| last as usize >= len) {
            return Err(Error::misbehaved(format!(
                "its output names the record at index {last} of a batch of {len}"
            )));
        }
        if let Some(both) = rejections
            .iter()
            .find(|rejection| origins.binary_search(&rejection.index).is_ok())
        {
            return Err(Error::misbehaved(format!(
                "it both rejected and passed the record at index {}",
                both.index
            )));
        }
        Ok(Self {
            origins,
            records,
            rejections,
        })
    }
}

/// Puts rejections in the order of their records, and checks that each names one of `len`.
pub fn in_order(mut rejections: Vec<Rejection>, len: usize) -> Result<Vec<Rejection>, Error> {
    rejections.sort_by_key(|rejection| rejection.index);
    if let Some(last) = rejections.last().filter(|last| last.index as usize >= len) {
        return Err(Error::misbehaved(format!(
            "it rejected the record at index {} of a batch of {len}",
            last.index
        )));
    }
    if let Some(pair) = rejections
        .windows(2)
        .find(|pair| pair[0].index == pair[1].index)
    {
        return Err(Error::misbehaved(format!(
            "it rejected the record at index {} twice",
            pair[0].index
        )));
    }
    Ok(rejections)
}
