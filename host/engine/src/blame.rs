//! Weighs whether a failed call was a record's fault or the plugin's. No I/O.
//!
//! A record that fails alone is only a suspect until the plugin has shown that it takes others.
//! Handlers may skip a suspect, but the writer commits such skips only while they are few.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::{Cause, Error, Incident, Stage, code};
use tokio::time::Instant;

use super::Step;
use super::parcel::Piece;
use super::transaction::Call;

/// An input of up to this many records may well have only bad ones.
const SHORT_INPUT: usize = 16;

/// How far, and for how long, a longer input is searched for a record that the plugin takes.
const SEARCH: (usize, Duration) = (128, Duration::from_secs(60));

/// How many later records are tried, where that leaves no trace, before a suspect is named.
const SAMPLES: usize = 8;

/// The detail that says where a plugin failed every record, as a count of all records read before.
pub(super) const READ_BEFORE: &str = "records-before";

/// What is known of a failing record's part in its failure.
#[derive(Clone)]
pub(super) enum Blame {
    Proven,
    Suspected(Suspect),
    /// The handlers are not shown the record, and so cannot skip it.
    Nobody,
}

#[derive(Clone)]
pub(super) struct Suspect {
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
pub(super) struct Evidence(Arc<Mutex<Facts>>);

#[derive(Default)]
struct Facts {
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
    charge: Option<Charge>,
    /// A handler has said that the skips may stand, however many.
    excused: bool,
    /// The failure that the handlers made of the charge.
    conviction: Option<Incident>,
}

/// The first of the failures that no later record has explained.
struct Charge {
    step: Step,
    error: Error,
    call: Call,
    since: Instant,
}

/// What is to become of the skipped suspects in a transaction.
pub(super) enum Standing {
    Few,
    TooMany,
    Convicted(Box<Incident>),
}

impl Evidence {
    /// A record has passed `call`.
    pub fn passed(&self, call: Call) {
        let facts = &mut *self.0.lock();
        facts.passed = facts.passed.max(Some(call));
        if let Some((_, any)) = &mut facts.bisected {
            *any = true;
        }
        let cleared = facts
            .charge
            .as_ref()
            .is_none_or(|charge| charge.call <= call);
        if cleared && facts.conviction.is_none() {
            (facts.charge, facts.released) = (None, 0);
            facts.skipped.clear();
        }
    }

    /// Another plugin has taken the step over.
    pub fn replaced(&self) {
        let facts = &mut *self.0.lock();
        (facts.passed, facts.samples_failed, facts.bisected) = (None, None, None);
    }

    /// These records failed together, and are to be tried in parts.
    pub fn bisecting(&self, piece: &Piece) {
        let (bisected, ordinals) = (&mut self.0.lock().bisected, piece.ordinals());
        if bisected.is_none_or(|(last, _)| last < ordinals.start) {
            *bisected = Some((ordinals.end - 1, false));
        }
    }

    /// Some of the `others`, from all over, if trying them would tell more about a suspect.
    pub fn samples(&self, error: &Error, call: Call, others: &[&Piece]) -> Vec<Piece> {
        let facts = self.0.lock();
        let known = facts.passed >= Some(call) || facts.samples_failed.is_some();
        let count: usize = others.iter().map(|piece| piece.len()).sum();
        let is_short = error.may_be_one_record() && count < SHORT_INPUT;
        if known || is_short || error.is_timeout() || error.cause == Cause::Transient {
            return Vec::new();
        }
        let records = others
            .iter()
            .flat_map(|piece| (0..piece.len()).map(move |index| (piece, index)));
        let spread = records.rev().step_by(count.div_ceil(SAMPLES).max(1));
        spread
            .map(|(piece, index)| piece.slice(index..index + 1))
            .collect()
    }

    /// No sample passed. They were `alike` if each failed with the suspect's code.
    pub fn samples_failed(&self, alike: bool) {
        self.0.lock().samples_failed = Some(alike);
    }

    /// For a record that has failed `call` alone. `vouched` if the caller has more against it.
    pub fn blame(&self, error: &Error, call: Call, ordinal: u64, vouched: bool) -> Blame {
        let facts = self.0.lock();
        let (claimed, works) = (error.may_be_one_record(), facts.passed >= Some(call));
        if claimed && works {
            return Blame::Proven;
        }
        let picked_out = facts
            .bisected
            .is_some_and(|(last, any)| any && ordinal <= last);
        // A missing table is why a rule may skip a record, but it is not the record's fault.
        let likely = claimed || (error.code != code::UNKNOWN_TOPIC && (picked_out || vouched));
        Blame::Suspected(Suspect {
            named: likely && (works || facts.samples_failed != Some(true)),
            evidence: self.clone(),
            call,
        })
    }

    pub fn has_passed(&self, call: Call) -> bool {
        self.0.lock().passed >= Some(call)
    }

    /// Notes that a suspect was skipped. True if the search for a good record is now over.
    pub fn skip(&self, step: &Step, error: &Error, call: Call, ordinal: u64) -> bool {
        let facts = &mut *self.0.lock();
        if facts.excused {
            return false;
        }
        facts.skipped.push(ordinal);
        let charge = facts.charge.get_or_insert_with(|| Charge {
            step: step.clone(),
            error: error.clone(),
            call,
            since: Instant::now(),
        });
        let count = facts.skipped.len();
        count >= SEARCH.0 || (count > SHORT_INPUT && charge.since.elapsed() >= SEARCH.1)
    }

    /// The first skipped suspect before the ordinal `end`, and how those stand.
    pub fn standing(&self, end: u64) -> Option<(u64, Standing)> {
        let facts = self.0.lock();
        let before = || facts.skipped.iter().filter(|&&ordinal| ordinal < end);
        let first = *before().min()?;
        let standing = match &facts.conviction {
            Some(incident) => Standing::Convicted(Box::new(incident.clone())),
            None if facts.released + before().count() > SHORT_INPUT => Standing::TooMany,
            None => Standing::Few,
        };
        Some((first, standing))
    }

    /// The skips before the ordinal `end` are about to be committed.
    pub fn release(&self, end: u64) {
        let facts = &mut *self.0.lock();
        facts.released += (facts.skipped.extract_if(.., |ordinal| *ordinal < end)).count();
    }

    /// The last run stopped here for the same reason, so this is no short input.
    pub fn spend_allowance(&self) {
        self.0.lock().released = SHORT_INPUT;
    }

    /// The plugin's own failure. `read_before` turns an ordinal into a count of all records read.
    pub fn accusation(&self, read_before: u64) -> Option<(Step, Error)> {
        let facts = self.0.lock();
        let Charge { step, error, .. } = facts.charge.as_ref()?;
        let first = facts.skipped.iter().min()?;
        let kind = match step.stage {
            Stage::Write => "sink or its destination",
            _ => "transform",
        };
        let message = format!(
            "it failed record after record and took none, so the {kind} is at fault, and the \
             records stay unread until that is mended. The first error was {error}"
        );
        let mut accusation = Error::fatal(code::ALL_RECORDS_FAILED, message);
        accusation.details.clone_from(&error.details);
        let accusation = accusation.with_detail(READ_BEFORE, (read_before + first).to_string());
        Some((step.clone(), accusation))
    }

    pub fn convict(&self, incident: Incident) {
        self.0.lock().conviction = Some(incident);
    }

    pub fn excuse(&self) {
        let facts = &mut *self.0.lock();
        (facts.excused, facts.charge) = (true, None);
        facts.skipped.clear();
    }

    /// The skips were taken back with their transaction.
    pub fn aborted(&self) {
        let facts = &mut *self.0.lock();
        (facts.charge, facts.conviction) = (None, None);
        facts.skipped.clear();
    }
}
