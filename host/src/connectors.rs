//! The connectors that are part of the host, behind the same traits as any component.

use std::path::{Path, PathBuf};

use penstock_core::{Kind, Location, MessageId, Plugin, Settings, Sink, Source};
use penstock_store::StateFolder;
use penstock_store::topic::{self, TopicSink, TopicSource};
use serde_json::Value;

pub(crate) const ALL: &[Native] = &[
    #[cfg(feature = "kafka")]
    Native {
        name: "kafka",
        summary: "Reads topics of Apache Kafka in a consumer group, or writes them in transactions",
        source: Role::of::<penstock_kafka::SourceSettings>(),
        sink: Role::of::<penstock_kafka::SinkSettings>(),
        transactional: true,
        display_id: penstock_kafka::display_id,
        make_source: |config, _, _| penstock_kafka::source(checked(config)),
        make_sink: |config, _, _| penstock_kafka::sink(checked(config)),
    },
    #[cfg(feature = "pulsar")]
    Native {
        name: "pulsar",
        summary: "Reads topics of Apache Pulsar through a subscription, or writes to one",
        source: Role::of::<penstock_pulsar::SourceSettings>(),
        sink: Role::of::<penstock_pulsar::SinkSettings>(),
        transactional: false,
        display_id: penstock_pulsar::display_id,
        make_source: |config, _, folder| penstock_pulsar::source(checked(config), folder),
        make_sink: |config, _, folder| penstock_pulsar::sink(checked(config), folder),
    },
    Native {
        name: "topic",
        summary: "Reads or writes topics that are stored in the state database",
        source: Role::of::<topic::SourceSettings>(),
        sink: Role::of::<topic::SinkSettings>(),
        transactional: true,
        display_id: TopicSource::display_id,
        make_source: |config, state, _| {
            Plugin::source("topic", TopicSource::new(checked(config), state))
        },
        make_sink: |config, state, _| Plugin::sink("topic", TopicSink::new(checked(config), state)),
    },
];

/// Each of these is in [`ALL`] only with the Cargo feature of its name.
pub(crate) const OPTIONAL: [&str; 2] = ["kafka", "pulsar"];

/// A name that serves as source or sink. The `make` functions get settings that passed the check,
/// and the folder at which relative paths start.
pub(crate) struct Native {
    pub name: &'static str,
    pub summary: &'static str,
    pub source: Role,
    pub sink: Role,
    /// Whether the sink can have transactions.
    pub transactional: bool,
    pub display_id: fn(&MessageId) -> String,
    pub make_source: fn(&Value, StateFolder, &Path) -> Plugin<dyn Source>,
    pub make_sink: fn(&Value, StateFolder, &Path) -> Plugin<dyn Sink>,
}

pub(crate) struct Role {
    pub schema: fn() -> Value,
    /// Checks the settings, and says what they have it read or write.
    pub check: fn(&Value) -> Result<Vec<Location>, String>,
}

/// A native connector, with settings that passed its check.
#[derive(Clone)]
pub(crate) struct Configured {
    pub native: &'static Native,
    pub config: Value,
    pub locations: Vec<Location>,
    pub state: StateFolder,
    pub base: PathBuf,
}

impl Native {
    /// Whether its records are in the state folder.
    pub fn is_embedded(&self) -> bool {
        self.name == "topic"
    }

    pub fn role(&self, kind: Kind) -> Option<&Role> {
        match kind {
            Kind::Source => Some(&self.source),
            Kind::Sink => Some(&self.sink),
            Kind::Transform | Kind::Handler => None,
        }
    }
}

impl Role {
    const fn of<S: Settings>() -> Self {
        Self {
            schema: || schemars::schema_for!(S).to_value(),
            check: |config| {
                let settings = S::deserialize(config).map_err(|error| error.to_string())?;
                settings.check().map(|()| settings.locations())
            },
        }
    }
}

fn checked<S: Settings>(config: &Value) -> S {
    S::deserialize(config).expect("the settings were checked")
}
