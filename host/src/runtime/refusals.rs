//! Logs the changes that are refused, and remembers them, so that each is tried and logged once.
//! Copying or saving a file again counts as a new change: that is how an operator asks for a retry.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use penstock_core::{Error, Identity};

use super::Assembly;
use super::assembly::Part;
use crate::config::Spec;
use crate::registry::{Registry, Stamp};

pub(super) struct Refusals {
    registry: Registry,
    path: PathBuf,
    pipeline: String,
    /// What the file last brought that did not open.
    edit: Option<(Option<Stamp>, Vec<Version>)>,
    /// For each step, the plugin that last did not open.
    plugins: HashMap<String, Version>,
    /// For each step, and for the file, the last complaint about something that was not opened.
    said: HashMap<String, (Option<Stamp>, String)>,
}

#[derive(PartialEq)]
struct Version(Spec, Identity, Option<Stamp>);

impl Refusals {
    pub fn new(registry: Registry, path: &Path, pipeline: &str) -> Self {
        Self {
            registry,
            path: path.to_owned(),
            pipeline: pipeline.to_owned(),
            edit: None,
            plugins: HashMap::new(),
            said: HashMap::new(),
        }
    }

    pub fn edit_is_unfit(&mut self, why: &str) {
        if self.is_news("file", Stamp::of(&self.path), why) {
            self.log_edit(why);
        }
    }

    pub fn edit_did_not_open(&mut self, edited: &Assembly, kept: &Assembly, why: &str) {
        self.edit = Some(self.edit(edited, kept));
        self.log_edit(why);
    }

    pub fn has_tried_edit(&self, edited: &Assembly, running: &Assembly) -> bool {
        self.edit == Some(self.edit(edited, running))
    }

    pub fn edit_waits(&mut self) {
        let line =
            "only handlers can be changed during `run`; the other edits apply to the next run";
        if self.is_news("file", Stamp::of(&self.path), line) {
            tracing::warn!(pipeline = self.pipeline, "{line}");
        }
    }

    pub fn plugin_is_unfit(&mut self, kept: &Part, why: &str) {
        if self.is_news(&kept.step, self.stamp(kept), why) {
            let (step, old) = (&kept.step, kept.loaded.identity());
            tracing::error!(
                pipeline = self.pipeline,
                "refused a new {step}, so {old} stays: {why}"
            );
        }
    }

    pub fn plugin_did_not_open(&mut self, new: &Part, old: &Identity, error: &Error) {
        self.plugins.insert(new.step.clone(), self.version(new));
        tracing::error!(
            pipeline = self.pipeline,
            "refused a new {}, so {old} stays: {} does not open: {error}",
            new.step,
            new.loaded.identity(),
        );
    }

    pub fn has_tried_plugin(&self, new: &Part) -> bool {
        self.plugins.get(&new.step) == Some(&self.version(new))
    }

    /// The plugin in use is the one in the folder.
    pub fn forget(&mut self, part: &Part) {
        self.said.remove(&part.step);
    }

    fn log_edit(&self, why: &str) {
        tracing::error!(
            pipeline = self.pipeline,
            "refused the edit, so the version before it stays: {why}"
        );
    }

    fn is_news(&mut self, about: &str, stamp: Option<Stamp>, why: &str) -> bool {
        let complaint = (stamp, why.to_owned());
        self.said.insert(about.to_owned(), complaint.clone()) != Some(complaint)
    }

    /// A new copy of a plugin that the edit sets up may be just what the edit lacked.
    fn edit(&self, edited: &Assembly, before: &Assembly) -> (Option<Stamp>, Vec<Version>) {
        let new = edited
            .parts
            .iter()
            .filter(|part| before.counterpart(part).is_none());
        (
            Stamp::of(&self.path),
            new.map(|part| self.version(part)).collect(),
        )
    }

    fn version(&self, part: &Part) -> Version {
        Version(
            part.table.spec.clone(),
            part.loaded.identity(),
            self.stamp(part),
        )
    }

    fn stamp(&self, part: &Part) -> Option<Stamp> {
        Stamp::of(&self.registry.path(&part.table.spec.name))
    }
}
