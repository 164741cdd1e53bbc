use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Location;

/// The settings of a native source or sink.
pub trait Settings: DeserializeOwned + JsonSchema {
    /// What the schema cannot say.
    fn check(&self) -> Result<(), String>;

    /// What a source with these settings reads, or a sink writes. They have passed the check.
    fn locations(&self) -> Vec<Location>;
}
