//! The example pipeline, and plugin projects: making them, and keeping them up to date.

mod project;
mod tree;
mod update;

pub(crate) use project::{Language, Project};
pub(crate) use tree::Tree;
pub(crate) use update::{Change, Update};
