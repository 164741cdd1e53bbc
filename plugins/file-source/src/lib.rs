//! A source that finds files and follows them. Each name that `path` matches is a topic.
//!
//! A position belongs to a file's content, not to its name, and the [`registry`] keeps them all in
//! the source's state. Work alternates between two steps. A [`scan`] finds where each content is
//! now, and which files are new. Then the SDK's `codecs::decode` reads one file at a time, up to
//! the size that the scan saw. Where a [`watch`] says which files have grown, a glance at those
//! stands in for the scan.

mod deadline;
mod disk;
mod last_line;
mod links;
mod open_file;
mod pattern;
mod registry;
mod rotation;
mod scan;
mod settings;
mod shared;
mod source;
#[cfg(test)]
mod tests;
mod watch;

penstock_sdk::export_push_source!(source::FileSource);
