//! Pipeline files, parsed once into checked types.

mod document;
mod file;
mod json_schema;
mod keys;
mod pin;
mod redact;
mod secrets;
mod spec;
mod validate;
mod variables;

pub(crate) use document::{ConfigError, read_setting};
pub(crate) use file::{
    PipelineFile, Policy, Table, parse_address, parse_endpoint, pipeline_files, pipeline_name,
    time_limit, write_grants,
};
pub(crate) use json_schema::{Installed, pipeline_schema};
pub use spec::Spec;
pub(crate) use validate::{SpecError, check_settings};
