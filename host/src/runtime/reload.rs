//! Follows changes to a pipeline's file and plugins. What cannot be used leaves the old in place.

use std::path::PathBuf;

use penstock_core::{Cause, DEAD_LETTERS, Error, Identity, Incident, Kind, code};
use penstock_engine::Controls;

use super::assembly::{Part, announce};
use super::refusals::Refusals;
use super::{Assembly, Board, Mode};
use crate::config::{ConfigError, PipelineFile};
use crate::host::{Host, Loaded};
use crate::registry::Stamp;

/// The kinds whose settings cannot change without a restart.
const DATA_PATH: [Kind; 3] = [Kind::Source, Kind::Transform, Kind::Sink];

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
    host: Host,
    path: PathBuf,
    mode: Mode,
    board: Board,
    refusals: Refusals,
    /// The file when it was last read.
    stamp: Option<Stamp>,
    /// The last version whose plugins all opened.
    proven: Option<Assembly>,
}

impl Reloader {
    pub fn new(host: Host, path: PathBuf, mode: Mode, board: Board) -> Self {
        Self {
            refusals: Refusals::new(host.registry.clone(), &path, board.monitor.pipeline()),
            host,
            path,
            mode,
            board,
            stamp: None,
            proven: None,
        }
    }

    pub async fn read(&mut self) -> Result<Assembly, ConfigError> {
        (self.stamp, self.proven) = (Stamp::of(&self.path), None);
        Assembly::read(&self.host, &self.path).await
    }

    /// Brings `assembly` up to date, and through `controls` the running pipeline.
    pub async fn reload(&mut self, assembly: &mut Assembly, controls: Option<&Controls>) -> Change {
        let mut change = self.follow_file(assembly, controls).await;
        // From the last, so that no handler waits for the swap of a stuck source or sink.
        for index in (0..assembly.parts.len()).rev() {
            let controls = controls.filter(|_| change < Change::Restart);
            change = change.max(self.follow_plugin(assembly, index, controls).await);
        }
        change
    }

    /// Every plugin of `assembly` has opened.
    pub fn prove(&mut self, assembly: &Assembly) {
        self.proven = Some(assembly.clone());
    }

    /// After `incident` kept a plugin from opening: takes back the change that is to blame, if
    /// there is one. An outage is no fault of a change.
    pub fn fall_back(&mut self, assembly: &mut Assembly, incident: &Incident) -> bool {
        let index = assembly
            .parts
            .iter()
            .position(|part| part.step == incident.step);
        let (Some(proven), Some(index), false) = (
            &self.proven,
            index,
            incident.error.cause == Cause::Transient,
        ) else {
            return false;
        };
        let part = &assembly.parts[index];
        match proven.counterpart(part) {
            Some(old) if old.loaded.identity() == part.loaded.identity() => return false,
            Some(old) => {
                self.refusals
                    .plugin_did_not_open(part, &old.loaded.identity(), &incident.error);
                assembly.parts[index].loaded = old.loaded.clone();
            }
            None => {
                let why = format!(
                    "{} ({}) does not open: {}",
                    incident.plugin, part.step, incident.error
                );
                self.refusals.edit_did_not_open(assembly, proven, &why);
                *assembly = proven.clone();
            }
        }
        true
    }

    async fn follow_file(
        &mut self,
        assembly: &mut Assembly,
        controls: Option<&Controls>,
    ) -> Change {
        let stamp = Stamp::of(&self.path);
        let touched = std::mem::replace(&mut self.stamp, stamp) != stamp;
        let Some(edited) = self.read_edit(assembly).await else {
            return Change::None;
        };
        let restart = needs_restart(&edited, assembly);
        if !restart && edited.same_settings(assembly, &[Kind::Handler]) {
            // Its tables may have moved to other lines.
            *assembly = edited;
            return if touched {
                Change::Touched
            } else {
                Change::None
            };
        }
        if self.refusals.has_tried_edit(&edited, assembly) {
            return Change::None;
        }

        let (pipeline, mut change) = (self.board.monitor.pipeline(), Change::Restart);
        if restart {
            tracing::info!(pipeline, "{} has changed; restarting", self.path.display());
        } else {
            change = match set_handlers(&edited, controls).await {
                Ok(change) => change,
                Err(error) => {
                    let why = format!("a handler does not open: {error}");
                    self.refusals.edit_did_not_open(&edited, assembly, &why);
                    return Change::None;
                }
            };
            self.board.swapped();
            self.board.set_plugins(&edited);
            let names: Vec<_> = edited
                .of_kind(Kind::Handler)
                .map(|handler| handler.identity().to_string())
                .collect();
            tracing::info!(pipeline, "the handlers are now: [{}]", names.join(", "));
        }
        for part in edited
            .parts
            .iter()
            .filter(|part| assembly.counterpart(part).is_none())
        {
            announce(pipeline, &part.loaded);
        }
        *assembly = edited;
        change
    }

    /// As much of the file as may take the place of `assembly`.
    async fn read_edit(&mut self, assembly: &Assembly) -> Option<Assembly> {
        let edited = async {
            let file = PipelineFile::read(&self.path)?;
            Assembly::load(&self.host, &self.path, file, &assembly.parts).await
        };
        match edited.await {
            Ok(edited) if self.mode == Mode::Once && needs_restart(&edited, assembly) => {
                self.refusals.edit_waits();
                let mut merged = assembly.clone();
                merged.parts.retain(|part| part.kind != Kind::Handler);
                let handlers = edited
                    .parts
                    .into_iter()
                    .filter(|part| part.kind == Kind::Handler);
                merged.parts.extend(handlers);
                Some(merged)
            }
            Ok(edited) => Some(edited),
            // A removed file is `serve`'s to notice, and it stops the pipeline.
            Err(_) if self.mode == Mode::Serve && !self.path.exists() => None,
            Err(error) => {
                self.refusals
                    .edit_is_unfit(error.0.lines().next().unwrap_or_default());
                None
            }
        }
    }

    async fn follow_plugin(
        &mut self,
        assembly: &mut Assembly,
        index: usize,
        controls: Option<&Controls>,
    ) -> Change {
        let part = &assembly.parts[index];
        let (old, was_from_file) = (part.loaded.identity(), is_from_file(&part.loaded));
        let loaded = match self
            .host
            .load(&part.table.spec, part.kind, Some(&self.path))
            .await
        {
            Ok(new) if was_from_file && !is_from_file(&new) => Err(format!(
                "{} is gone",
                self.host.registry.path(&old.name).display()
            )),
            Ok(new) => Ok(new),
            // The grants are the same, so the list of what they must not cover has grown.
            Err(mismatch)
                if self.mode == Mode::Serve
                    && mismatch.path == ["allow"]
                    && matches!(&part.loaded, Loaded::Component(_, setup) if setup.check().is_ok()) =>
            {
                return Change::Forbidden;
            }
            Err(mismatch) => Err(match self.host.registry.load(&old.name).await {
                Ok(component) if *component.identity() == old => return Change::None,
                Ok(component) => format!("{}: {}", component.identity(), mismatch.message),
                Err(_) => mismatch.message,
            }),
        };
        let new = match loaded {
            Ok(loaded) => Part {
                loaded,
                ..part.clone()
            },
            Err(why) => {
                self.refusals.plugin_is_unfit(part, &why);
                return Change::None;
            }
        };
        if new.loaded.identity() == old {
            self.refusals.forget(part);
            return Change::None;
        } else if self.refusals.has_tried_plugin(&new) {
            return Change::None;
        }

        let mut swapped = assembly.clone();
        swapped.parts[index] = new.clone();
        let change = match swap(&swapped, index, controls).await {
            Ok(change) => change,
            Err(error) => {
                self.refusals.plugin_did_not_open(&new, &old, &error);
                return Change::None;
            }
        };
        *assembly = swapped;
        self.refusals.forget(&new);
        self.board.swapped();
        self.board.set_plugins(assembly);
        let pipeline = self.board.monitor.pipeline();
        let Identity {
            name,
            version,
            hash,
        } = new.loaded.identity();
        if !was_from_file {
            announce(pipeline, &new.loaded);
        }
        tracing::info!(
            pipeline,
            plugin = name,
            version,
            hash,
            "swapped {}, which was {old}",
            new.step
        );
        change
    }
}

fn needs_restart(edited: &Assembly, running: &Assembly) -> bool {
    !edited.same_settings(running, &DATA_PATH)
        || (edited.commit, edited.keep_local) != (running.commit, running.keep_local)
        || edited.max_letter_bytes != running.max_letter_bytes
}

fn is_from_file(loaded: &Loaded) -> bool {
    loaded
        .component()
        .is_some_and(|component| component.file().is_some())
}

/// Puts the part at `index` into the running pipeline, if there is one.
async fn swap(
    assembly: &Assembly,
    index: usize,
    controls: Option<&Controls>,
) -> Result<Change, Error> {
    let Part {
        kind, step, loaded, ..
    } = &assembly.parts[index];
    match (kind, controls) {
        (Kind::Handler, _) => set_handlers(assembly, controls).await,
        (_, None) => Ok(Change::Restart),
        // This is rare enough for a commit and a restart to serve.
        _ if step == DEAD_LETTERS => Ok(Change::Restart),
        (Kind::Source, Some(controls)) => was_live(controls.swap_source(loaded.source()).await),
        (Kind::Transform, Some(controls)) => {
            was_live(controls.swap_transform(index - 1, loaded.transform()).await)
        }
        (Kind::Sink, Some(controls)) => was_live(controls.swap_sink(loaded.sink()).await),
    }
}

async fn set_handlers(assembly: &Assembly, controls: Option<&Controls>) -> Result<Change, Error> {
    let Some(controls) = controls else {
        return Ok(Change::Restart);
    };
    was_live(
        controls
            .set_handlers(
                assembly
                    .of_kind(Kind::Handler)
                    .map(Loaded::handler)
                    .collect(),
            )
            .await,
    )
}

/// A run that ends during a swap is no fault of the new plugin.
fn was_live(result: Result<(), Error>) -> Result<Change, Error> {
    match result {
        Err(error) if error.code == code::CLOSED => Ok(Change::Restart),
        result => result.map(|()| Change::Live),
    }
}
