//! Pipeline files, parsed once into checked types.

mod credentials;
mod document;
mod editor;
mod file;
mod folder;
mod mask;
mod schema;
mod spec;

pub(crate) use document::ConfigError;
pub(crate) use editor::{Installed, pipeline_schema};
pub(crate) use file::{PipelineFile, Table, parse_endpoint, pipeline_name, read_value};
pub(crate) use folder::pipeline_files;
pub(crate) use schema::{Mismatch, check_settings};
pub use spec::Spec;
