//! New folders: the example pipeline, and plugin projects.

mod project;
mod tree;

pub(crate) use project::{Language, Project};
pub(crate) use tree::Tree;
