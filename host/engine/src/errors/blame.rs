//! Weighs whether a failed call was a record's fault or the plugin's. No I/O.
//!
//! A record that fails alone is only a suspect until the plugin has shown that it takes others.
//! Handlers may skip a suspect, but the writer commits such skips only while they are few.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::{Cause, Error, Incident, Stage, code};
use tokio::time::Instant;

use crate::batch::Records;
use crate::call::Step;

/// An input of up to this many records may well have only bad ones.
const SHORT_INPUT: usize = 16;

/// How far, and for how long, a longer input is searched for a record that the plugin takes.
const SEARCH: (usize, Duration) = (128, Duration::from_secs(60));

/// How many later records are tried, where that leaves no trace, before a suspect is named.
const SAMPLES: usize = 8;

/// The detail that says where a plugin failed every record, as a count of all records read before.
pub const READ_BEFORE: &str = "records-before";

/// The calls that a record has to pass, in their order. For a transform, `apply` is its `Write`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Write,
    Flush,
    Prepare,
}

/// What is known of a failing record's part in its failure.
pub enum Blame {
    Proven,
    Suspected(Suspect),
    /// The handlers are not shown the record, and so cannot skip it.
    Nobody,
}

pub struct Suspect {
    /// Whether enough is known to point an operator at it.
    pub named: bool,
    pub evidence: Evidence,
    pub call: Call,
}

impl Blame {
    /// A plugin that rejects a record has named it, unless it says that it could not try.
    pub fn of_rejection(error: &Error) -> Self {
        match error.code == code::UNAVAILABLE && error.cause != Cause::BadRecord {
            true => Self::Nobody,
            false => Self::Proven,
        }
    }
}

/// What one step's plugin has shown in this run. Clones share it.
#[derive(Clone, Default)]
pub struct Evidence(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The furthest call that a record has passed.
    passed: Option<Call>,
    /// `Some(true)` if every sample failed as the suspect did.
    samples_failed: Option<bool>,
    /// The last ordinal of the failed batch that is being bisected, and whether any of it passed.
    bisected: Option<(u64, bool)>,
    /// The ordinals of suspects whose skips are not committed.
    skipped: Vec<u64>,
    /// How many more were committed.
    released: usize,
    streak: Option<Streak>,
    /// A handler has said that the skips may stand, however many.
    allowed: bool,
    /// The failure that the handlers made of the streak.
    failure: Option<Incident>,
}

/// The first of the failures that no later record has explained.
struct Streak {
    step: Step,
    error: Error,
    call: Call,
    since: Instant,
}

/// What is to become of the skipped suspects in a transaction.
pub enum Standing {
    Few,
    TooMany,
    Failed(Box<Incident>),
}

impl Evidence {
    /// A record has passed `call`.
    pub fn passed(&self, call: Call) {
        let state = &mut *self.0.lock();
        state.passed = state.passed.max(Some(call));
        if let Some((_, any)) = &mut state.bisected {
            *any = true;
        }
        if state.streak.as_ref().is_none_or(|it| it.call <= call) && state.failure.is_none() {
            (state.streak, state.released) = (None, 0);
            state.skipped.clear();
        }
    }

    /// Another plugin has taken the step over.
    pub fn replaced(&self) {
        let state = &mut *self.0.lock();
        (state.passed, state.samples_failed, state.bisected) = (None, None, None);
    }

    /// These records failed together, and are to be tried in parts.
    pub fn bisecting(&self, records: &Records) {
        let (bisected, ordinals) = (&mut self.0.lock().bisected, records.ordinals());
        if bisected.is_none_or(|(last, _)| last < ordinals.start) {
            *bisected = Some((ordinals.end - 1, false));
        }
    }

    /// Some of the `others`, from all over, if trying them would tell more about a suspect.
    pub fn samples(&self, error: &Error, call: Call, others: &[&Records]) -> Vec<Records> {
        let state = self.0.lock();
        let known = state.passed >= Some(call) || state.samples_failed.is_some();
        let count: usize = others.iter().map(|records| records.len()).sum();
        let is_short = error.may_be_one_record() && count < SHORT_INPUT;
        if known || is_short || error.is_timeout() || error.cause == Cause::Transient {
            return Vec::new();
        }
        let each = (others.iter()).flat_map(|it| (0..it.len()).map(move |at| (it, at)));
        let spread = each.rev().step_by(count.div_ceil(SAMPLES).max(1));
        spread.map(|(it, at)| it.slice(at..at + 1)).collect()
    }

    /// A sample did not pass. It was `alike` if it failed with the suspect's code.
    pub fn sample_failed(&self, alike: bool) {
        *self.0.lock().samples_failed.get_or_insert(true) &= alike;
    }

    /// For a record that has failed `call` alone. `corroborated` if the caller has more against it.
    pub fn blame(&self, error: &Error, call: Call, ordinal: u64, corroborated: bool) -> Blame {
        let state = self.0.lock();
        let (claimed, works) = (error.may_be_one_record(), state.passed >= Some(call));
        if claimed && works {
            return Blame::Proven;
        }
        let picked_out = matches!(state.bisected, Some((last, true)) if ordinal <= last);
        // A missing table is why a rule may skip a record, but it is not the record's fault.
        let likely = claimed || (error.code != code::UNKNOWN_TOPIC && (picked_out || corroborated));
        Blame::Suspected(Suspect {
            named: likely && (works || state.samples_failed != Some(true)),
            evidence: self.clone(),
            call,
        })
    }

    pub fn has_passed(&self, call: Call) -> bool {
        self.0.lock().passed >= Some(call)
    }

    /// Notes that a suspect was skipped. True if the search for a good record is now over.
    pub fn skip(&self, step: &Step, error: &Error, call: Call, ordinal: u64) -> bool {
        let state = &mut *self.0.lock();
        if state.allowed {
            return false;
        }
        state.skipped.push(ordinal);
        let streak = state.streak.get_or_insert_with(|| Streak {
            step: step.clone(),
            error: error.clone(),
            call,
            since: Instant::now(),
        });
        let count = state.skipped.len();
        count >= SEARCH.0 || (count > SHORT_INPUT && streak.since.elapsed() >= SEARCH.1)
    }

    /// The first skipped suspect before the ordinal `end`, and how those stand.
    pub fn standing(&self, end: u64) -> Option<(u64, Standing)> {
        let state = self.0.lock();
        let before = || state.skipped.iter().filter(|&&ordinal| ordinal < end);
        let first = *before().min()?;
        let standing = match &state.failure {
            Some(incident) => Standing::Failed(Box::new(incident.clone())),
            None if state.released + before().count() > SHORT_INPUT => Standing::TooMany,
            None => Standing::Few,
        };
        Some((first, standing))
    }

    /// The skips before the ordinal `end` are about to be committed.
    pub fn release(&self, end: u64) {
        let state = &mut *self.0.lock();
        state.released += (state.skipped.extract_if(.., |ordinal| *ordinal < end)).count();
    }

    /// The last run stopped here for the same reason, so this is no short input.
    pub fn spend_allowance(&self) {
        self.0.lock().released = SHORT_INPUT;
    }

    /// The plugin's own failure. `read_before` turns an ordinal into a count of all records read.
    pub fn plugin_error(&self, read_before: u64) -> Option<(Step, Error)> {
        let state = self.0.lock();
        let Streak { step, error, .. } = state.streak.as_ref()?;
        let first = state.skipped.iter().min()?;
        let kind = match step.stage {
            Stage::Write => "sink or its destination",
            _ => "transform",
        };
        let message = format!(
            "it failed record after record and took none, so the {kind} is at fault, and the \
             records stay unread until that is mended. The first error was {error}"
        );
        let plugin_error = Error::fatal(code::ALL_RECORDS_FAILED, message)
            .with_details(error.details.clone())
            .with_detail(READ_BEFORE, (read_before + first).to_string());
        Some((step.clone(), plugin_error))
    }

    /// The handlers have answered that error with Fail.
    pub fn fail(&self, incident: Incident) {
        self.0.lock().failure = Some(incident);
    }

    pub fn allow_skips(&self) {
        let state = &mut *self.0.lock();
        (state.allowed, state.streak) = (true, None);
        state.skipped.clear();
    }

    /// The skips were taken back with their transaction.
    pub fn aborted(&self) {
        let state = &mut *self.0.lock();
        (state.streak, state.failure) = (None, None);
        state.skipped.clear();
    }
}
