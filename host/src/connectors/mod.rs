//! Connectors that are part of the host, behind the same traits as any component.

mod kafka;
pub(crate) mod pulsar;
pub(crate) mod topic;

use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Plugin, Sink, Source};
use crate::sandbox::Kind;
use crate::store::StateFolder;

pub(crate) const ALL: &[Native] = &[kafka::NATIVE, pulsar::NATIVE, topic::NATIVE];

/// A name that serves as source or sink. The `make` functions get settings that passed the check,
/// and the folder at which relative paths start.
pub(crate) struct Native {
    pub name: &'static str,
    pub summary: &'static str,
    pub source: Role,
    pub sink: Role,
    /// Whether the sink can have transactions.
    pub transactional: bool,
    pub make_source: fn(&Value, StateFolder, &Path) -> Plugin<dyn Source>,
    pub make_sink: fn(&Value, StateFolder, &Path) -> Plugin<dyn Sink>,
}

pub(crate) struct Role {
    pub schema: fn() -> Value,
    pub check: fn(&Value) -> Result<(), String>,
}

pub(crate) fn find(name: &str) -> Option<&'static Native> {
    ALL.iter().find(|native| native.name == name)
}

impl Native {
    pub fn role(&self, kind: Kind) -> Option<&Role> {
        match kind {
            Kind::Source => Some(&self.source),
            Kind::Sink => Some(&self.sink),
            Kind::Transform | Kind::Handler => None,
        }
    }
}

/// The settings of one role.
trait Settings: DeserializeOwned + JsonSchema {
    const ROLE: Role = Role {
        schema: || schemars::schema_for!(Self).to_value(),
        check: |config| {
            Self::deserialize(config)
                .map_err(|error| error.to_string())?
                .check()
        },
    };

    /// What the schema cannot say.
    fn check(&self) -> Result<(), String>;

    fn checked(config: &Value) -> Self {
        Self::deserialize(config).expect("the settings were checked")
    }
}
