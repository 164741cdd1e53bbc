//! What every call to a plugin has in common.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio::sync::oneshot;

use crate::model::{Context, Error, Plugin, Rejection, code};
use crate::store::Journal;

/// A request to put `plugin` in the place of a source or sink. The reply says whether it opened.
pub(super) struct Swap<T: ?Sized> {
    pub plugin: Plugin<T>,
    pub reply: oneshot::Sender<Result<(), Error>>,
}

pub(crate) fn context(journal: &Journal, step: &str) -> Context {
    Context {
        pipeline: journal.name().to_owned(),
        step: step.to_owned(),
        instance: journal.instance().to_owned(),
        check: false,
    }
}

/// Turns a native plugin's panic into the error that a trap would give.
pub(crate) async fn guarded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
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

/// Puts rejections in the order of their records, and checks that each names one of `len`.
pub(super) fn in_order(
    mut rejections: Vec<Rejection>,
    len: usize,
) -> Result<Vec<Rejection>, Error> {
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
