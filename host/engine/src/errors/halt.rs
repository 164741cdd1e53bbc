use penstock_core::{Error, Incident, Stage};

use crate::call::Step;

/// Why work ended before its input did.
#[derive(Debug)]
pub enum Halt {
    Stopped,
    Failed(Box<Incident>),
}

impl Halt {
    pub fn failed(step: &Step, error: Error) -> Self {
        Self::Failed(Box::new(step.incident(error)))
    }

    /// The state could not be read or saved, which no handler can put right.
    pub fn state(error: Error) -> Self {
        Self::failed(&Step::new(Stage::Write, "state", "penstock"), error)
    }
}
