//! Checks a plugin against the contract, one named rule at a time.
//!
//! A rule passes only if it was seen to hold. Where the plugin or its input gave no chance of
//! that, the rule is reported as not checked.

mod handler;
mod reading;
mod rule;
mod samples;
mod sink;
mod source;
mod transform;

use penstock_core::{Error, Kind};

pub(crate) use handler::example_step;
pub(crate) use rule::{Finding, Grade, Subject};
pub(crate) use samples::{MARKER, has_marker};

/// Gives `Err` if the plugin does not open, since nothing can then be said of it.
pub(crate) async fn check(kind: Kind, subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    match kind {
        Kind::Source => source::check(subject).await,
        Kind::Transform => transform::check(subject).await,
        Kind::Sink => sink::check(subject).await,
        Kind::Handler => handler::check(subject).await,
    }
}
