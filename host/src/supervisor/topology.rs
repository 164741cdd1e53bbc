//! A pipeline file with its plugins loaded and checked.

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use penstock_core::{DEAD_LETTERS, Error, Kind, Location, Plugin, Source};
use penstock_engine::{DeadLetters, Plugins};
use penstock_store::Home;

use crate::config::{ConfigError, PipelineFile, Policy, Spec, SpecError, Table, pipeline_name};
use crate::host::Host;
use crate::loaded::Loaded;

#[derive(Clone)]
pub(crate) struct Topology {
    /// The source, the transforms, the sink, that for dead letters and the handlers, in that order.
    pub steps: Vec<Step>,
    pub policy: Policy,
    /// What the source reads.
    read: Vec<Location>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub kind: Kind,
    /// Such as `source` or `transform-1`.
    pub name: String,
    pub table: Table,
    pub loaded: Loaded,
}

impl Topology {
    pub async fn read(host: &Host, path: &Path) -> Result<Self, ConfigError> {
        let topology = Self::reread(host, path, &[]).await?;
        for step in &topology.steps {
            step.log_override(&pipeline_name(path));
        }
        Ok(topology)
    }

    /// Where one of `known` has the same settings, its plugin is taken as it is. The file that it
    /// includes is read again.
    pub async fn reread(host: &Host, path: &Path, known: &[Step]) -> Result<Self, ConfigError> {
        let file = PipelineFile::read(path)?;
        let numbered = |kind: Kind, tables: Vec<Table>| {
            let named = move |(number, table)| (kind, format!("{kind}-{number}"), table);
            (1..).zip(tables).map(named)
        };
        let mut tables = vec![(Kind::Source, "source".to_owned(), file.source)];
        tables.extend(numbered(Kind::Transform, file.transforms));
        tables.push((Kind::Sink, "sink".to_owned(), file.sink));
        tables.extend((file.dead_letters).map(|table| (Kind::Sink, DEAD_LETTERS.into(), table)));
        tables.extend(numbered(Kind::Handler, file.handlers));
        let loads = tables.into_iter().map(|(kind, name, table)| async move {
            let same = |step: &&Step| step.kind == kind && step.table.spec == table.spec;
            let loaded = match known.iter().find(same).map(|step| &step.loaded) {
                Some(Loaded::Component(component, setup)) if setup.include.is_some() => {
                    host.set_up(component.clone(), &table.spec, Some(path))
                }
                Some(loaded) => Ok(loaded.clone()),
                None => host.load(&table.spec, kind, Some(path)).await,
            };
            Ok(Step {
                kind,
                name,
                loaded: loaded.map_err(|error| table.error(error))?,
                table,
            })
        });
        let steps: Result<_, ConfigError> = join_all(loads).await.into_iter().collect();
        let steps: Vec<Step> = steps?;
        let topology = Self {
            read: steps[0].locations().await?,
            steps,
            policy: file.policy,
        };
        for sink in topology.of_kind(Kind::Sink) {
            refuse_loop(&topology.read, sink).await?;
        }
        Ok(topology)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.kind == kind)
    }

    /// Makes each plugin of a kind.
    pub fn make<T>(&self, kind: Kind, make: fn(&Loaded) -> T) -> Vec<T> {
        self.of_kind(kind).map(|step| make(&step.loaded)).collect()
    }

    pub fn source(&self) -> Plugin<dyn Source> {
        self.steps[0].loaded.source()
    }

    fn sink(&self) -> &Step {
        let sink = self.of_kind(Kind::Sink).next();
        sink.expect("a pipeline has a sink")
    }

    pub fn home(&self, file: &Path) -> Home {
        super::renames::home(file, &self.steps[0].table.spec, &self.sink().table.spec)
    }

    pub fn plugins(&self) -> Plugins {
        let make_sink = |step: &Step| {
            let mut sink = step.loaded.sink();
            sink.code.avoid(&self.read);
            sink
        };
        Plugins {
            source: self.source(),
            transforms: self.make(Kind::Transform, Loaded::transform),
            sink: make_sink(self.sink()),
            handlers: self.make(Kind::Handler, Loaded::handler),
            dead_letters: self.of_kind(Kind::Sink).nth(1).map(|step| DeadLetters {
                sink: make_sink(step),
                keep_local: self.policy.keep_local,
            }),
        }
    }

    /// Whether the same was written for this kind of plugin.
    pub fn same_settings(&self, other: &Self, kind: Kind) -> bool {
        let ours = self.of_kind(kind).map(Step::settings);
        ours.eq(other.of_kind(kind).map(Step::settings))
    }

    /// The step that is set up like `other`.
    pub fn counterpart(&self, other: &Step) -> Option<&Step> {
        (self.steps.iter()).find(|step| step.settings() == other.settings())
    }

    /// The places in `steps` of the transforms that are set up otherwise in `older`. `None` if
    /// the two do not have the same plugins as transforms.
    pub fn edited_transforms(&self, older: &Self) -> Option<Vec<usize>> {
        let [ours, theirs] = [self, older].map(|it| it.of_kind(Kind::Transform));
        let [ours, theirs] = [ours, theirs].map(|it| it.map(|step| &step.table.spec.name));
        let places = 1..=self.of_kind(Kind::Transform).count();
        let is_edited = |&at: &usize| self.steps[at].settings() != older.steps[at].settings();
        ours.eq(theirs).then(|| places.filter(is_edited).collect())
    }

    pub fn take_handlers_of(&mut self, other: &Self) {
        self.steps.retain(|step| step.kind != Kind::Handler);
        self.steps.extend(other.of_kind(Kind::Handler).cloned());
    }

    /// The steps that have no counterpart in `older`.
    pub fn added_to(&self, older: &Self) -> impl Iterator<Item = &Step> {
        (self.steps.iter()).filter(|step| older.counterpart(step).is_none())
    }

    /// The longest that any one call to a plugin may take.
    pub fn call_limit(&self) -> Duration {
        let limits = self.steps.iter().map(|step| step.table.spec.limits.call);
        limits.max().unwrap_or_default()
    }
}

impl Step {
    /// All that a person wrote for it.
    fn settings(&self) -> (Kind, &Spec, Option<&str>) {
        (self.kind, &self.table.spec, self.loaded.include())
    }

    /// Points at the setting that the error names, or else at the table, once the plugin's `open`
    /// has refused its settings.
    pub fn blame(&self, error: &Error) -> ConfigError {
        let why = format!("`{}`: {}", self.table.spec.name, error.message);
        self.table.error(match error.detail("setting") {
            Some(setting) => SpecError::in_setting(setting, why),
            None => SpecError::at("config", why),
        })
    }

    /// Logs it if the plugin's file takes the place of a standard plugin.
    pub(super) fn log_override(&self, pipeline: &str) {
        if let Some(component) = self.loaded.component()
            && let Some(file) = component.file().filter(|_| component.replaces_standard())
        {
            let (file, plugin) = (file.display(), component.identity());
            tracing::info!(
                pipeline,
                "{file} takes the place of the standard plugin: {plugin}"
            );
        }
    }

    async fn locations(&self) -> Result<Vec<Location>, ConfigError> {
        self.loaded.locations().await.map_err(|error| {
            let why = format!("it cannot say what it reads or writes: {error}");
            self.table.error(SpecError::at("plugin", why))
        })
    }
}

/// A pipeline that reads its own output would run until the disk is full.
async fn refuse_loop(read: &[Location], sink: &Step) -> Result<(), ConfigError> {
    let written = sink.locations().await?;
    let is_read = |written: &&Location| read.iter().any(|read| read.covers(written));
    let Some(Location { setting, .. }) = written.iter().find(is_read) else {
        return Ok(());
    };
    Err(sink.table.error(SpecError {
        path: vec!["config".into(), setting.clone()],
        message: format!(
            "the source reads this {setting} too, so each record would come round again for ever; write somewhere else"
        ),
    }))
}
