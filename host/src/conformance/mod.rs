//! Checks a plugin against the contract, one named rule at a time.
//!
//! A rule passes only if it was seen to hold. Where the plugin or its input gave no chance of
//! that, the rule is reported as not checked.

mod destination;
mod handler;
mod samples;
mod session;
mod sink;
mod source;
mod transform;

use penstock_core::{Cause, Context, Error, Kind, Record};
use serde::Serialize;

use crate::host::Loaded;
pub(crate) use samples::{MARKER, has_marker};

/// A plugin, and what it is checked with.
pub(crate) struct Subject<'a> {
    pub kind: Kind,
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    /// Records that a transform or sink takes. With none, small JSON objects are made up.
    pub samples: &'a [Record],
    /// A shell command that prints what a sink's destination holds.
    pub read_back: Option<&'a str>,
}

/// Gives `Err` if the plugin does not open, since nothing can then be said of it.
pub(crate) async fn check(subject: &Subject<'_>) -> Result<Vec<Finding>, Error> {
    match subject.kind {
        Kind::Source => source::check(subject).await,
        Kind::Transform => transform::check(subject).await,
        Kind::Sink => sink::check(subject).await,
        Kind::Handler => handler::check(subject).await,
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub rule: &'static str,
    pub result: Grade,
    pub requires: &'static str,
    /// What happened, unless the rule passed.
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backtrace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Grade {
    Passed,
    Failed,
    NotChecked,
}

/// A name, which scripts may rely on, and what it requires.
#[derive(Clone, Copy)]
struct Rule(&'static str, &'static str);

impl Rule {
    fn found(self, check: Check) -> Finding {
        let (result, detail, backtrace) = match check {
            Ok(()) => (Grade::Passed, None, None),
            Err(lapse) => (lapse.grade, Some(lapse.detail), lapse.backtrace),
        };
        Finding {
            rule: self.0,
            result,
            requires: self.1,
            detail,
            backtrace,
        }
    }
}

type Check<T = ()> = Result<T, Lapse>;

/// Why a rule did not pass.
#[derive(Clone)]
struct Lapse {
    grade: Grade,
    detail: String,
    backtrace: Option<String>,
}

fn broken(detail: impl Into<String>) -> Lapse {
    Lapse {
        grade: Grade::Failed,
        detail: detail.into(),
        backtrace: None,
    }
}

fn unchecked(detail: impl Into<String>) -> Lapse {
    Lapse {
        grade: Grade::NotChecked,
        ..broken(detail)
    }
}

fn require(holds: bool, otherwise: impl Into<String>) -> Check {
    holds.then_some(()).ok_or_else(|| broken(otherwise))
}

/// For a `call` that was due to succeed. Trouble in the outside world breaks no rule.
fn failed(call: &str) -> impl FnOnce(Error) -> Lapse {
    move |error| {
        let is_outside = error.cause == Cause::Transient && !error.ruins_instance();
        let lapse = if is_outside { unchecked } else { broken };
        let backtrace = error.details.iter().find(|(name, _)| name == "backtrace");
        Lapse {
            backtrace: backtrace.map(|(_, trace)| trace.clone()),
            ..lapse(format!("{call} gave {}, {error}", error.cause))
        }
    }
}

/// Whether a call failed by blaming its records, which is any plugin's right.
fn is_refusal(error: &Error) -> bool {
    error.cause == Cause::BadRecord && !error.ruins_instance()
}
