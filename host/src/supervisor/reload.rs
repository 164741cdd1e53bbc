//! Follows changes to a pipeline's file and plugins. What cannot be used leaves the old in place.

use std::time::Duration;

use penstock_core::{Cause, Context, DEAD_LETTERS, Error, Incident, Kind, Purpose, code};
use penstock_engine::{Controls, guarded};
use tracing::info;

use super::refusals::Refusals;
use super::watcher::FileStamp;
use super::{Job, Mode, Step, Topology};
use crate::config::ConfigError;
use crate::loaded::Loaded;

/// The first half of a program can be a valid one, so an edit to a transform must last this long.
const SETTLE: Duration = Duration::from_millis(500);

/// What a reload found. Each asks more of the supervisor than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// The file was saved, with the same meaning.
    Touched,
    /// It has taken effect in the running pipeline.
    Live,
    /// It takes effect when the pipeline starts again.
    Restart,
    /// A `write` grant has come to cover another pipeline's file, so this one must not go on.
    Forbidden,
}

pub(super) struct Reloader {
    job: Job,
    refusals: Refusals,
    /// The file when it was last read.
    stamp: Option<FileStamp>,
    /// The last version whose plugins all opened.
    last_good: Option<Topology>,
}

impl Reloader {
    pub fn new(job: Job) -> Self {
        Self {
            refusals: Refusals::new(job.clone()),
            job,
            stamp: None,
            last_good: None,
        }
    }

    pub async fn read(&mut self) -> Result<Topology, ConfigError> {
        (self.stamp, self.last_good) = (FileStamp::of(&self.job.file), None);
        self.job.status.keep_refusals(|_| false);
        Topology::read(&self.job.host, &self.job.file).await
    }

    /// Brings `topology` up to date, and through `controls` the running pipeline.
    pub async fn reload(&mut self, topology: &mut Topology, controls: Option<&Controls>) -> Change {
        let mut change = self.reload_file(topology, controls).await;
        // From the last, so that no handler waits for the swap of a stuck source or sink.
        for index in (0..topology.steps.len()).rev() {
            let controls = controls.filter(|_| change < Change::Restart);
            change = change.max(self.reload_plugin(topology, index, controls).await);
        }
        change
    }

    /// Every plugin of `topology` has opened.
    pub fn mark_good(&mut self, topology: &Topology) {
        self.last_good = Some(topology.clone());
    }

    /// After `incident` kept a plugin from opening: takes back the change that is to blame, if
    /// there is one. An outage is no fault of a change.
    pub fn roll_back(&mut self, topology: &mut Topology, incident: &Incident) -> bool {
        let (refusals, error) = (&mut self.refusals, &incident.error);
        let failed = (topology.steps.iter_mut()).find(|step| step.name == incident.step);
        let (Some(good), Some(step)) = (&self.last_good, failed) else {
            return false;
        };
        match good.counterpart(step) {
            _ if error.cause == Cause::Transient => return false,
            Some(old) if old.loaded.identity() == step.loaded.identity() => return false,
            Some(old) => {
                refusals.plugin_did_not_open(step, &old.loaded.identity(), error);
                step.loaded = old.loaded.clone();
            }
            None => {
                let why = format!("{} ({}) does not open: {error}", incident.plugin, step.name);
                refusals.edit_did_not_open(topology, good, &why);
                *topology = good.clone();
            }
        }
        true
    }

    async fn reload_file(
        &mut self,
        topology: &mut Topology,
        controls: Option<&Controls>,
    ) -> Change {
        let stamp = FileStamp::of(&self.job.file);
        let touched = std::mem::replace(&mut self.stamp, stamp) != stamp;
        let Some(edited) = self.read_edit(topology).await else {
            return Change::None;
        };
        let restart = self.needs_restart(&edited, topology);
        let same_transforms = edited.same_settings(topology, Kind::Transform);
        if !restart && same_transforms && edited.same_settings(topology, Kind::Handler) {
            // Its tables may have moved to other lines.
            *topology = edited;
            return match touched {
                true => Change::Touched,
                false => Change::None,
            };
        }
        if self.refusals.has_tried_edit(&edited, topology)
            || !(same_transforms || self.has_settled(&edited).await)
        {
            return Change::None;
        }

        let added: Vec<_> = edited.added_to(topology).cloned().collect();
        let change = if restart {
            let (pipeline, file) = (self.job.name(), self.job.file.display());
            info!(pipeline, "{file} has changed; restarting");
            Change::Restart
        } else {
            match self.take_over(&edited, topology, controls).await {
                Ok(change) => change,
                Err(why) => {
                    self.refusals.edit_did_not_open(&edited, topology, &why);
                    return Change::None;
                }
            }
        };
        for step in added {
            step.log_override(self.job.name());
        }
        *topology = edited;
        change
    }

    fn needs_restart(&self, edited: &Topology, running: &Topology) -> bool {
        let is_same = |kind| edited.same_settings(running, kind);
        // Transforms that are edited together may suit only each other, and a restart changes all
        // of them at one record.
        let can_swap = |places: Vec<_>| places.len() <= 1 || self.job.mode == Mode::Once;
        edited.policy != running.policy
            || !(is_same(Kind::Source) && is_same(Kind::Sink))
            || !edited.edited_transforms(running).is_some_and(can_swap)
    }

    /// Whether the transforms' files are whole. If not, the watcher tells when they change again.
    async fn has_settled(&self, edited: &Topology) -> bool {
        let Job { host, file, .. } = &self.job;
        tokio::time::sleep(SETTLE).await;
        let again = Topology::reread(host, file, &edited.steps).await;
        again.is_ok_and(|again| again.same_settings(edited, Kind::Transform))
            && !host.watched.is_unfinished(file)
    }

    /// Puts the handlers and transforms of `edited` into the pipeline, or says why not.
    async fn take_over(
        &self,
        edited: &Topology,
        running: &mut Topology,
        controls: Option<&Controls>,
    ) -> Result<Change, String> {
        let (pipeline, mut change) = (self.job.name(), Change::None);
        let places = edited.edited_transforms(running).unwrap_or_default();
        let blame = |step: &Step, error| step.blame(&error).summary().to_owned();
        // Each is checked first, so that a mistake in one keeps the whole edit out.
        for &place in &places {
            let step = &edited.steps[place];
            let context = Context::new(pipeline, &step.name, "check", Purpose::Check);
            match guarded(step.loaded.transform().code.open(&context)).await {
                Ok(()) => {}
                // A restart keeps the edit, and waits for the outage to end.
                Err(error) if error.cause == Cause::Transient && self.job.mode == Mode::Serve => {
                    return Ok(Change::Restart);
                }
                Err(error) => return Err(blame(step, error)),
            }
        }
        if !edited.same_settings(running, Kind::Handler) {
            let set = set_handlers(edited, controls).await;
            change = set.map_err(|error| format!("a handler does not open: {error}"))?;
            running.take_handlers_of(edited);
            self.job.status.swapped(running);
            let names = edited.make(Kind::Handler, |handler| handler.identity().to_string());
            info!(pipeline, "the handlers are now: [{}]", names.join(", "));
        }
        for place in places {
            let step = &edited.steps[place];
            let swapped = swap(edited, place, controls).await;
            change = change.max(swapped.map_err(|error| blame(step, error))?);
            running.steps[place] = step.clone();
            self.job.status.swapped(running);
            info!(pipeline, "{} now runs as edited", step.name);
        }
        Ok(change)
    }

    /// As much of the file as may take the place of `running`.
    async fn read_edit(&mut self, running: &Topology) -> Option<Topology> {
        let job = &self.job;
        match Topology::reread(&job.host, &job.file, &running.steps).await {
            Ok(edited) if job.mode == Mode::Once && self.needs_restart(&edited, running) => {
                self.refusals.edit_waits();
                let mut merged = running.clone();
                merged.take_handlers_of(&edited);
                Some(merged)
            }
            Ok(edited) => {
                if !self.refusals.has_tried_edit(&edited, running) {
                    self.refusals.forget_edit();
                }
                Some(edited)
            }
            // A removed file is `serve`'s to notice, and it stops the pipeline.
            Err(_) if job.mode == Mode::Serve && !job.file.exists() => None,
            Err(error) => {
                self.refusals.edit_is_invalid(error.summary());
                None
            }
        }
    }

    /// The step with the plugin that is now in the folder, or else what follows from there being
    /// no new one to try.
    async fn read_plugin(&mut self, step: &Step) -> Result<Step, Change> {
        let Job { host, file, .. } = &self.job;
        let (old, mut new) = (step.loaded.identity(), step.clone());
        let why = match host.load(&step.table.spec, step.kind, Some(file)).await {
            Ok(loaded) if step.loaded.is_from_file() && !loaded.is_from_file() => {
                format!("{} is gone", host.registry.path(&old.name).display())
            }
            Ok(loaded) if loaded.identity() == old => {
                self.refusals.forget(step);
                return Err(Change::None);
            }
            Ok(loaded) => {
                // An edit to the file that it includes has its own checks to pass.
                new.loaded = loaded.with_include_of(&step.loaded);
                let is_new = !self.refusals.has_tried_plugin(&new);
                return is_new.then_some(new).ok_or(Change::None);
            }
            // The grants are the same, so the list of what they must not cover has grown.
            Err(error)
                if self.job.mode == Mode::Serve
                    && error.path == ["allow"]
                    && matches!(&step.loaded, Loaded::Component(_, setup) if setup.check().is_ok()) =>
            {
                return Err(Change::Forbidden);
            }
            Err(error) => match host.registry.load(&old.name).await {
                Ok(component) if *component.identity() == old => return Err(Change::None),
                Ok(component) => format!("{}: {}", component.identity(), error.message),
                Err(_) => error.message,
            },
        };
        self.refusals.plugin_is_invalid(step, &why);
        Err(Change::None)
    }

    async fn reload_plugin(
        &mut self,
        topology: &mut Topology,
        index: usize,
        controls: Option<&Controls>,
    ) -> Change {
        let new = match self.read_plugin(&topology.steps[index]).await {
            Ok(new) => new,
            Err(change) => return change,
        };
        let mut swapped = topology.clone();
        let old = std::mem::replace(&mut swapped.steps[index], new.clone()).loaded;
        let (was_from_file, old) = (old.is_from_file(), old.identity());
        let change = match swap(&swapped, index, controls).await {
            Ok(change) => change,
            Err(error) => {
                self.refusals.plugin_did_not_open(&new, &old, &error);
                return Change::None;
            }
        };
        *topology = swapped;
        self.refusals.forget(&new);
        self.job.status.swapped(topology);
        let (pipeline, step, now) = (self.job.name(), &new.name, new.loaded.identity());
        if !was_from_file {
            new.log_override(pipeline);
        }
        let (plugin, version, hash) = (now.name, now.version, now.hash);
        info!(
            pipeline,
            plugin, version, hash, "swapped {step}, which was {old}"
        );
        change
    }
}

/// Puts the step at `index` into the running pipeline, if there is one.
async fn swap(
    topology: &Topology,
    index: usize,
    controls: Option<&Controls>,
) -> Result<Change, Error> {
    let step = &topology.steps[index];
    // A new sink for dead letters is rare enough for a commit and a restart to serve.
    let Some(running) = controls.filter(|_| step.name != DEAD_LETTERS) else {
        return Ok(Change::Restart);
    };
    let loaded = &step.loaded;
    was_live(match step.kind {
        Kind::Source => running.swap_source(loaded.source()).await,
        Kind::Transform => running.swap_transform(index - 1, loaded.transform()).await,
        Kind::Sink => running.swap_sink(loaded.sink()).await,
        Kind::Handler => return set_handlers(topology, controls).await,
    })
}

async fn set_handlers(topology: &Topology, controls: Option<&Controls>) -> Result<Change, Error> {
    let Some(controls) = controls else {
        return Ok(Change::Restart);
    };
    let handlers = topology.make(Kind::Handler, Loaded::handler);
    was_live(controls.set_handlers(handlers).await)
}

/// A run that ends during a swap is no fault of the new plugin.
fn was_live(result: Result<(), Error>) -> Result<Change, Error> {
    match result {
        Err(error) if error.code == code::CLOSED => Ok(Change::Restart),
        result => result.map(|()| Change::Live),
    }
}
