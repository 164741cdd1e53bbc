//! Where something failed, and why work ended.

use penstock_core::text::hide_secrets;
use penstock_core::{Error, Incident, Stage};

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

    pub fn incident(&self, error: Error) -> Incident {
        self.clone().into_incident(error)
    }

    pub fn into_incident(self, mut error: Error) -> Incident {
        for text in error
            .details
            .iter_mut()
            .map(|(_, value)| value)
            .chain([&mut error.message])
        {
            hide_in_place(text);
        }
        Incident::new(self.stage, self.name, self.plugin, error)
    }
}

pub(super) fn hide_in_place(text: &mut String) {
    if let std::borrow::Cow::Owned(hidden) = hide_secrets(text) {
        *text = hidden;
    }
}
