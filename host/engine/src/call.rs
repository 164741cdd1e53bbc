//! What every call to a plugin has in common.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use penstock_core::text::{has_secrets, hide_secrets};
use penstock_core::{Context, Error, Incident, Plugin, Purpose, Stage, code};
use penstock_store::Journal;
use tokio::sync::oneshot;

/// A plugin in its place.
#[derive(Clone)]
pub struct Step {
    pub stage: Stage,
    pub name: String,
    pub plugin: String,
}

impl Step {
    pub fn new(stage: Stage, name: &str, plugin: &str) -> Self {
        Self {
            stage,
            name: name.to_owned(),
            plugin: plugin.to_owned(),
        }
    }

    pub fn incident(&self, mut error: Error) -> Incident {
        hide_in_error(&mut error);
        Incident::new(self.stage, &self.name, &self.plugin, error)
    }
}

/// Copies the error only if it has a secret.
pub(crate) fn hide_in_shared(error: &mut Arc<Error>) {
    let details = error.details.iter().map(|(_, value)| value.as_str());
    if has_secrets(details.chain([error.message.as_str()])) {
        hide_in_error(Arc::make_mut(error));
    }
}

fn hide_in_error(error: &mut Error) {
    hide_in_place(&mut error.message);
    for (_, value) in &mut error.details {
        hide_in_place(value);
    }
}

pub(crate) fn hide_in_place(text: &mut String) {
    if let Cow::Owned(hidden) = hide_secrets(text) {
        *text = hidden;
    }
}

/// A request to put `plugin` in the place of a source or sink. The reply says whether it opened.
pub(crate) struct Swap<T: ?Sized> {
    pub plugin: Plugin<T>,
    pub reply: oneshot::Sender<Result<(), Error>>,
}

pub(crate) fn context(journal: &Journal, step: &str, purpose: Purpose) -> Context {
    let mut context = Context::new(journal.known_as(), step, journal.instance(), purpose);
    context.seeks = journal.seeks();
    context
}

/// Turns a native plugin's panic into the error that a trap would give.
pub async fn guarded<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    caught(call).await?
}

pub(crate) async fn caught<T>(call: impl Future<Output = T>) -> Result<T, Error> {
    let result = AssertUnwindSafe(call).catch_unwind().await;
    result.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        let message = format!("panicked: {}", message.unwrap_or("no message"));
        Error::fatal(code::PLUGIN_CRASHED, message)
    })
}

/// Puts rejections in the order of their records, and checks that each names one of `len`.
pub fn in_order<T>(
    mut rejections: Vec<T>,
    index: impl Fn(&T) -> u32,
    len: usize,
) -> Result<Vec<T>, Error> {
    rejections.sort_by_key(&index);
    let twice = rejections
        .array_windows()
        .find(|[a, b]| index(a) == index(b));
    let fault = match (rejections.last().map(&index), twice) {
        (Some(last), _) if last as usize >= len => format!("{last} of a batch of {len}"),
        (_, Some([one, _])) => format!("{} twice", index(one)),
        _ => return Ok(rejections),
    };
    let message = format!("it rejected the record at index {fault}");
    Err(Error::misbehaved(message))
}
