use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use penstock_core::queue::Reader;
use penstock_core::{Context, DEAD_LETTERS, Error, Kind, Location, Purpose};
use penstock_engine::{CommitPolicy, DeadLetters, Plugins, guarded};
use penstock_store::Home;

use crate::config::{ConfigError, Mismatch, PipelineFile, Table};
use crate::host::{Host, Loaded};

/// A pipeline file with its plugins loaded and checked.
#[derive(Clone)]
pub(crate) struct Assembly {
    /// The source, the transforms, the sink, that for dead letters and the handlers, in that order.
    pub parts: Vec<Part>,
    pub commit: CommitPolicy,
    pub keep_local: bool,
    pub max_letter_bytes: u64,
}

#[derive(Clone)]
pub(crate) struct Part {
    pub kind: Kind,
    pub step: String,
    pub table: Table,
    pub loaded: Loaded,
}

impl Assembly {
    pub async fn read(host: &Host, path: &Path) -> Result<Self, ConfigError> {
        let assembly = Self::load(host, path, PipelineFile::read(path)?, &[]).await?;
        for part in &assembly.parts {
            announce(&crate::config::pipeline_name(path), &part.loaded);
        }
        Ok(assembly)
    }

    /// Where one of `known` has the same settings, its plugin is taken as it is.
    pub async fn load(
        host: &Host,
        path: &Path,
        file: PipelineFile,
        known: &[Part],
    ) -> Result<Self, ConfigError> {
        let numbered = |kind: Kind, tables: Vec<Table>| {
            (1..)
                .zip(tables)
                .map(move |(number, table)| (kind, format!("{kind}-{number}"), table))
        };
        let mut tables = vec![(Kind::Source, "source".to_owned(), file.source)];
        tables.extend(numbered(Kind::Transform, file.transforms));
        tables.push((Kind::Sink, "sink".to_owned(), file.sink));
        tables.extend(
            file.dead_letters
                .map(|table| (Kind::Sink, DEAD_LETTERS.to_owned(), table)),
        );
        tables.extend(numbered(Kind::Handler, file.handlers));
        let parts = tables.into_iter().map(|(kind, step, table)| async move {
            let loaded = match known
                .iter()
                .find(|part| part.kind == kind && part.table.spec == table.spec)
            {
                Some(part) => part.loaded.clone(),
                None => host
                    .load(&table.spec, kind, Some(path))
                    .await
                    .map_err(|mismatch| table.error(&mismatch))?,
            };
            Ok(Part {
                kind,
                step,
                table,
                loaded,
            })
        });
        let parts: Vec<_> = futures::future::join_all(parts)
            .await
            .into_iter()
            .collect::<Result<_, ConfigError>>()?;
        for sink in parts.iter().filter(|part| part.kind == Kind::Sink) {
            refuse_loop(&parts[0], sink).await?;
        }
        Ok(Self {
            parts,
            commit: file.commit,
            keep_local: file.keep_local,
            max_letter_bytes: file.max_letter_bytes,
        })
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Loaded> {
        self.parts
            .iter()
            .filter(move |part| part.kind == kind)
            .map(|part| &part.loaded)
    }

    pub fn source(&self) -> &Loaded {
        &self.parts[0].loaded
    }

    pub fn home(&self, file: &Path) -> Home {
        let sink = self.parts.iter().find(|part| part.kind == Kind::Sink);
        let sink = sink.expect("a pipeline has a sink");
        super::renames::home(file, &self.parts[0].table.spec, &sink.table.spec)
    }

    pub fn plugins(&self) -> Plugins {
        Plugins {
            source: self.source().source(),
            transforms: self
                .of_kind(Kind::Transform)
                .map(Loaded::transform)
                .collect(),
            sink: self
                .of_kind(Kind::Sink)
                .next()
                .expect("a pipeline has a sink")
                .sink(),
            handlers: self.of_kind(Kind::Handler).map(Loaded::handler).collect(),
            dead_letters: self.of_kind(Kind::Sink).nth(1).map(|sink| DeadLetters {
                sink: sink.sink(),
                keep_local: self.keep_local,
            }),
        }
    }

    /// Whether the same was written for these kinds of plugin.
    pub fn same_settings(&self, other: &Self, kinds: &[Kind]) -> bool {
        let specs = |assembly: &'_ Self| -> Vec<_> {
            assembly
                .parts
                .iter()
                .filter(|part| kinds.contains(&part.kind))
                .map(|part| part.table.spec.clone())
                .collect()
        };
        specs(self) == specs(other)
    }

    /// The part that is set up like `other`.
    pub fn counterpart(&self, other: &Part) -> Option<&Part> {
        self.parts
            .iter()
            .find(|part| part.kind == other.kind && part.table.spec == other.table.spec)
    }

    /// The longest that any one call to a plugin may take.
    pub fn call_limit(&self) -> Duration {
        let limits = self.parts.iter().map(|part| part.table.spec.limits.call);
        limits.max().unwrap_or_default()
    }

    /// Points at the table of the step whose `open` refused its settings.
    pub fn blame(&self, step: &str, error: &Error) -> Option<ConfigError> {
        let part = self.parts.iter().find(|part| part.step == step)?;
        Some(part.table.error(&Mismatch::at(
            "config",
            format!("`{}`: {}", part.table.spec.name, error.message),
        )))
    }
}

impl Part {
    async fn locations(&self) -> Result<Vec<Location>, ConfigError> {
        match &self.loaded {
            Loaded::Native { locations, .. } => Ok(locations.clone()),
            Loaded::Component(component, setup) => {
                let refuse = |error| {
                    Mismatch::at(
                        "plugin",
                        format!("it cannot say what it reads or writes: {error}"),
                    )
                };
                (component.locations(&setup.config).await)
                    .map_err(|error| self.table.error(&refuse(error)))
            }
        }
    }

    /// Lets the plugin itself look at its settings and grants.
    pub async fn check(&self, pipeline: &str) -> Result<(), Error> {
        let context = Context::new(pipeline, &self.step, "check", Purpose::Check);
        guarded(async {
            match self.kind {
                Kind::Source => {
                    let mut source = self.loaded.source().code;
                    source
                        .open(
                            &context,
                            Reader::default().open(BTreeMap::new()),
                            &BTreeMap::new(),
                        )
                        .await?;
                    source.close().await;
                }
                Kind::Sink => {
                    let mut sink = self.loaded.sink().code;
                    sink.open(&context).await?;
                    sink.close().await;
                }
                Kind::Transform => self.loaded.transform().code.open(&context).await?,
                Kind::Handler => self.loaded.handler().code.open(&context).await?,
            }
            Ok(())
        })
        .await
    }
}

/// A pipeline that reads its own output would run until the disk is full.
async fn refuse_loop(source: &Part, sink: &Part) -> Result<(), ConfigError> {
    let (read, written) = (source.locations().await?, sink.locations().await?);
    let is_read = |written: &&Location| read.iter().any(|read| read.covers(written));
    let Some(Location { setting, .. }) = written.iter().find(is_read) else {
        return Ok(());
    };
    Err(sink.table.error(&Mismatch {
        path: vec!["config".into(), setting.clone()],
        message: format!(
            "the source reads this {setting} too, so each record would come round again for ever; write somewhere else"
        ),
    }))
}

pub(super) fn announce(pipeline: &str, loaded: &Loaded) {
    if let Some(component) = loaded
        .component()
        .filter(|component| component.replaces_standard())
    {
        let file = component.file().unwrap_or(Path::new("")).display();
        tracing::info!(
            pipeline,
            "{file} takes the place of the standard plugin: {}",
            component.identity()
        );
    }
}
