//! What rules are written with: their subject, and the ways of not passing.

use penstock_core::{Cause, Context, Error, Record};
use serde::Serialize;

use crate::loaded::Loaded;

/// A plugin, and what it is checked with.
pub(crate) struct Subject<'a> {
    pub loaded: &'a Loaded,
    pub context: &'a Context,
    /// Records that a transform or sink takes. With none, small JSON objects are made up.
    pub samples: &'a [Record],
    /// A shell command that prints what a sink's destination holds.
    pub read_back: Option<&'a str>,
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
pub(super) struct Rule(pub &'static str, pub &'static str);

impl Rule {
    pub fn found(self, check: Check) -> Finding {
        let (result, detail, backtrace) = match check {
            Ok(()) => (Grade::Passed, None, None),
            Err(why) => (why.grade, Some(why.detail), why.backtrace),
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

pub(super) type Check<T = ()> = Result<T, NotPassed>;

/// Why a rule did not pass.
#[derive(Clone)]
pub(super) struct NotPassed {
    pub grade: Grade,
    pub detail: String,
    pub backtrace: Option<String>,
}

pub(super) fn broken(detail: impl Into<String>) -> NotPassed {
    NotPassed {
        grade: Grade::Failed,
        detail: detail.into(),
        backtrace: None,
    }
}

pub(super) fn unchecked(detail: impl Into<String>) -> NotPassed {
    NotPassed {
        grade: Grade::NotChecked,
        ..broken(detail)
    }
}

pub(super) fn require(holds: bool, otherwise: impl Into<String>) -> Check {
    holds.then_some(()).ok_or_else(|| broken(otherwise))
}

/// For what a rule cannot be checked without.
pub(super) fn assume(holds: bool, otherwise: impl Into<String>) -> Check {
    holds.then_some(()).ok_or_else(|| unchecked(otherwise))
}

/// For a `call` that was due to succeed. Trouble in the outside world breaks no rule.
pub(super) fn failed(call: &str) -> impl FnOnce(Error) -> NotPassed {
    move |error| {
        let is_outside = error.cause == Cause::Transient && !error.ruins_instance();
        let graded = if is_outside { unchecked } else { broken };
        NotPassed {
            backtrace: error.detail("backtrace").map(str::to_owned),
            ..graded(format!("{call} gave {}, {error}", error.cause))
        }
    }
}

/// Whether a call failed by blaming its records, which is any plugin's right.
pub(super) fn is_refusal(error: &Error) -> bool {
    error.cause == Cause::BadRecord && !error.ruins_instance()
}
