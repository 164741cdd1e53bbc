//! Logs and shows the changes that are refused, and remembers them, so that each is tried and logged once.
//! Copying or saving a file again counts as a new change: that is how an operator asks for a retry.

use std::collections::HashMap;

use penstock_core::{Error, Identity};
use tracing::{error, warn};

use super::status::FILE;
use super::watcher::FileStamp;
use super::{Job, Step, Topology};
use crate::config::Spec;
use crate::include;

pub(super) struct Refusals {
    job: Job,
    /// What the file last brought that did not open.
    edit: Option<Edit>,
    /// For each step, the plugin that last did not open.
    plugins: HashMap<String, Version>,
    /// For each step, and for the file, the last complaint about something that was not opened.
    logged: HashMap<String, (Option<FileStamp>, String)>,
}

type Edit = (Option<FileStamp>, Vec<Version>);

/// The stamps are those of the plugin's file, and of the one that it includes.
type Version = (Spec, Identity, [Option<FileStamp>; 2]);

impl Refusals {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            edit: None,
            plugins: HashMap::new(),
            logged: HashMap::new(),
        }
    }

    pub fn edit_is_invalid(&mut self, why: &str) {
        if self.is_news(FILE, FileStamp::of(&self.job.file), why) {
            self.log_edit(why);
        }
    }

    pub fn edit_did_not_open(&mut self, edited: &Topology, kept: &Topology, why: &str) {
        self.edit = Some(self.edit(edited, kept));
        self.log_edit(why);
    }

    pub fn has_tried_edit(&self, edited: &Topology, running: &Topology) -> bool {
        self.edit == Some(self.edit(edited, running))
    }

    pub fn edit_waits(&mut self) {
        let why = "this edit needs a restart, so `run` takes only its handlers; the other edits apply to the next run";
        if self.is_news(FILE, FileStamp::of(&self.job.file), why) {
            self.job.status.refused(FILE, why);
            warn!(pipeline = self.job.name(), "{why}");
        }
    }

    pub fn plugin_is_invalid(&mut self, kept: &Step, why: &str) {
        if self.is_news(&kept.name, self.stamp(kept), why) {
            self.log_plugin(&kept.name, &kept.loaded.identity(), why);
        }
    }

    pub fn plugin_did_not_open(&mut self, new: &Step, old: &Identity, error: &Error) {
        self.plugins.insert(new.name.clone(), self.version(new));
        let why = format!("{} does not open: {error}", new.loaded.identity());
        self.log_plugin(&new.name, old, &why);
    }

    pub fn has_tried_plugin(&self, new: &Step) -> bool {
        self.plugins.get(&new.name) == Some(&self.version(new))
    }

    /// The plugin in use is the one in the folder.
    pub fn forget(&mut self, step: &Step) {
        self.logged.remove(&step.name);
        self.job.status.keep_refusals(|it| it != step.name);
    }

    /// The file has nothing to refuse.
    pub fn forget_edit(&mut self) {
        self.logged.remove(FILE);
        self.job.status.keep_refusals(|it| it != FILE);
    }

    fn log_edit(&self, why: &str) {
        self.job.status.refused(FILE, why);
        let pipeline = self.job.name();
        error!(
            pipeline,
            "refused the edit, so the version before it stays: {why}"
        );
    }

    fn log_plugin(&self, step: &str, old: &Identity, why: &str) {
        self.job.status.refused(step, why);
        let pipeline = self.job.name();
        error!(pipeline, "refused a new {step}, so {old} stays: {why}");
    }

    fn is_news(&mut self, about: &str, stamp: Option<FileStamp>, why: &str) -> bool {
        let complaint = (stamp, why.to_owned());
        self.logged.insert(about.to_owned(), complaint.clone()) != Some(complaint)
    }

    /// A new copy of a plugin that the edit sets up may be just what the edit lacked.
    fn edit(&self, edited: &Topology, before: &Topology) -> Edit {
        let new = edited.added_to(before).map(|step| self.version(step));
        (FileStamp::of(&self.job.file), new.collect())
    }

    fn version(&self, step: &Step) -> Version {
        let spec = step.table.spec.clone();
        let included = (step.loaded.include()).and(spec.config.get(include::SETTING));
        let included =
            included.and_then(|it| FileStamp::of(&self.job.host.base.join(it.as_str()?)));
        (spec, step.loaded.identity(), [self.stamp(step), included])
    }

    fn stamp(&self, step: &Step) -> Option<FileStamp> {
        FileStamp::of(&self.job.host.registry.path(&step.table.spec.name))
    }
}
