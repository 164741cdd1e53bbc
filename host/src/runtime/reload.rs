//! Follows changes to a pipeline's file and plugins. What cannot be used leaves the old in place.

use std::collections::HashMap;
use std::path::PathBuf;

use super::assembly::{Part, announce};
use super::{Assembly, Board, Mode};
use crate::config::{ConfigError, PipelineFile};
use crate::engine::Controls;
use crate::host::{Host, Loaded};
use crate::model::{Error, Identity, code};
use crate::sandbox::Kind;

/// The kinds whose settings cannot change without a restart.
const DATA_PATH: [Kind; 3] = [Kind::Source, Kind::Transform, Kind::Sink];

pub(super) struct Reloader {
    host: Host,
    path: PathBuf,
    mode: Mode,
    board: Board,
    /// For the file and for each step, what was last refused. It is neither tried nor logged again.
    refused: HashMap<String, String>,
}

impl Reloader {
    pub fn new(host: Host, path: PathBuf, mode: Mode, board: Board) -> Self {
        Self {
            host,
            path,
            mode,
            board,
            refused: HashMap::new(),
        }
    }

    pub async fn read(&self) -> Result<Assembly, ConfigError> {
        Assembly::read(&self.host, &self.path).await
    }

    /// Brings `assembly` up to date, and through `controls` the running pipeline. Says whether the
    /// pipeline has to start again for the change to take effect.
    pub async fn reload(
        &mut self,
        assembly: &mut Assembly,
        mut controls: Option<&Controls>,
    ) -> bool {
        let mut restart = self.follow_file(assembly, controls).await;
        for index in 0..assembly.parts.len() {
            controls = controls.filter(|_| !restart);
            restart |= self.follow_plugin(assembly, index, controls).await;
        }
        self.board.set_plugins(assembly);
        restart
    }

    /// The file as it is now made a pipeline that does not open.
    pub fn refuse_edit(&mut self, why: &str) {
        self.refused.insert("edit".into(), self.text());
        tracing::error!(
            pipeline = self.pipeline(),
            "the change is refused, and the version before it runs again: {why}"
        );
    }

    async fn follow_file(&mut self, assembly: &mut Assembly, controls: Option<&Controls>) -> bool {
        if self
            .refused
            .get("edit")
            .is_some_and(|text| *text == self.text())
        {
            return false;
        }
        let edited = async {
            Assembly::load(
                &self.host,
                &self.path,
                PipelineFile::read(&self.path)?,
                &assembly.parts,
            )
            .await
        };
        let mut edited = match edited.await {
            Ok(edited) => edited,
            // A removed file is `serve`'s to notice, and it stops the pipeline.
            Err(_) if self.mode == Mode::Serve && !self.path.exists() => return false,
            Err(error) => {
                let first_line = error.0.lines().next().unwrap_or_default();
                self.refuse(
                    "file",
                    format!("the edit is refused, and the version before it stays: {first_line}"),
                );
                return false;
            }
        };
        let needs_restart =
            !edited.same_settings(assembly, &DATA_PATH) || edited.commit != assembly.commit;
        if needs_restart && self.mode == Mode::Once {
            self.refuse(
                "file",
                "only handlers can be changed during `run`; the other edits apply to the next run"
                    .into(),
            );
            let old = assembly
                .parts
                .iter()
                .filter(|part| part.kind != Kind::Handler)
                .cloned();
            let new = edited
                .parts
                .into_iter()
                .filter(|part| part.kind == Kind::Handler);
            edited = Assembly {
                parts: old.chain(new).collect(),
                commit: assembly.commit,
            };
        } else if needs_restart {
            self.refused.clear();
            tracing::info!(
                pipeline = self.pipeline(),
                "{} has changed",
                self.path.display()
            );
            *assembly = edited;
            return true;
        } else {
            self.refused.remove("file");
        }
        if edited.same_settings(assembly, &[Kind::Handler]) {
            *assembly = edited;
            return false;
        }

        let live = match set_handlers(&edited, controls).await {
            Ok(live) => live,
            Err(error) => {
                self.refused.insert("edit".into(), self.text());
                tracing::error!(
                    pipeline = self.pipeline(),
                    "the new handlers are refused, and the old ones stay: {error}"
                );
                return false;
            }
        };
        let names: Vec<_> = edited
            .of_kind(Kind::Handler)
            .map(|handler| handler.identity().to_string())
            .collect();
        tracing::info!(
            pipeline = self.pipeline(),
            "the handlers are now: [{}]",
            names.join(", ")
        );
        self.refused.remove("edit");
        self.board.swapped();
        *assembly = edited;
        !live
    }

    async fn follow_plugin(
        &mut self,
        assembly: &mut Assembly,
        index: usize,
        controls: Option<&Controls>,
    ) -> bool {
        let Part {
            kind,
            step,
            table,
            loaded,
        } = assembly.parts[index].clone();
        let old = loaded.identity();
        let from_file = |loaded: &Loaded| {
            loaded
                .component()
                .is_some_and(|component| component.file().is_some())
        };
        let keep = |why: &str| format!("a new {step} is refused, and {old} stays: {why}");
        let new = match self.host.load(&table.spec, kind, Some(&self.path)).await {
            Ok(new) if from_file(&loaded) && !from_file(&new) => {
                Err(format!("the file {}.wasm is gone", old.name))
            }
            Ok(new) => Ok(new),
            Err(mismatch) => Err(match self.host.registry.load(&old.name).await {
                Ok(component) if *component.identity() == old => return false,
                Ok(component) => format!("{}: {}", component.identity(), mismatch.message),
                Err(_) => mismatch.message,
            }),
        };
        let new = match new {
            Ok(new) => new,
            Err(why) => {
                self.refuse(&step, keep(&why));
                return false;
            }
        };
        let identity = new.identity();
        if identity == old {
            self.refused.remove(&step);
            return false;
        }
        if self
            .refused
            .get(&step)
            .is_some_and(|line| line.contains(&format!("{identity} does not open")))
        {
            return false;
        }

        let mut swapped = assembly.clone();
        swapped.parts[index].loaded = new.clone();
        match swap(&swapped, index, controls).await {
            Ok(live) => {
                announce(self.pipeline(), &new);
                let Identity {
                    name,
                    version,
                    hash,
                } = &identity;
                tracing::info!(
                    pipeline = self.pipeline(),
                    plugin = name,
                    version,
                    hash,
                    "swapped the {step}, which was {old}"
                );
                self.refused.remove(&step);
                self.board.swapped();
                *assembly = swapped;
                !live
            }
            Err(error) => {
                self.refuse(&step, keep(&format!("{identity} does not open: {error}")));
                false
            }
        }
    }

    fn refuse(&mut self, what: &str, line: String) {
        if self.refused.get(what) != Some(&line) {
            tracing::error!(pipeline = self.pipeline(), "{line}");
            self.refused.insert(what.to_owned(), line);
        }
    }

    fn text(&self) -> String {
        PipelineFile::text(&self.path).unwrap_or_default()
    }

    fn pipeline(&self) -> &str {
        self.board.monitor.pipeline()
    }
}

/// Puts the part at `index` into the running pipeline. False if there is none.
async fn swap(
    assembly: &Assembly,
    index: usize,
    controls: Option<&Controls>,
) -> Result<bool, Error> {
    let Part { kind, loaded, .. } = &assembly.parts[index];
    match (kind, controls) {
        (Kind::Handler, _) => set_handlers(assembly, controls).await,
        (_, None) => Ok(false),
        (Kind::Source, Some(controls)) => was_live(controls.swap_source(loaded.source()).await),
        (Kind::Transform, Some(controls)) => {
            was_live(controls.swap_transform(index - 1, loaded.transform()).await)
        }
        (Kind::Sink, Some(controls)) => was_live(controls.swap_sink(loaded.sink()).await),
    }
}

async fn set_handlers(assembly: &Assembly, controls: Option<&Controls>) -> Result<bool, Error> {
    let Some(controls) = controls else {
        return Ok(false);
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
fn was_live(result: Result<(), Error>) -> Result<bool, Error> {
    match result {
        Err(error) if error.code == code::CLOSED => Ok(false),
        result => result.map(|()| true),
    }
}
