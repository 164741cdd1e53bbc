//! What a sink provides.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::names::Name;
use crate::Result;

/// Where files go. None may show before it is published.
///
/// A `writer` is some letters and digits that stand for one pipeline's sink.
pub trait Store {
    /// A file that is being written.
    type File;

    /// What it takes to publish a finished file, also after a restart.
    type Staged: Serialize + DeserializeOwned;

    /// A transaction is due once it has this many files, so that its commit stays short.
    const MAX_FILES: usize;

    /// Rejects the record if there can be no file with such a name. A commit could not.
    fn admit(&self, name: &Name) -> Result<()>;

    /// Starts a file, which will get at least one byte.
    fn create(&mut self, name: &Name) -> Result<Self::File>;

    /// Adds to the end of a file.
    fn append(&mut self, file: &mut Self::File, bytes: &[u8]) -> Result<()>;

    /// The memory that only finishing this file would free.
    fn held(file: &Self::File) -> usize {
        let _ = file;
        0
    }

    /// Makes a whole file durable.
    fn finish(&mut self, file: Self::File) -> Result<Self::Staged>;

    /// Makes a file appear, durably and in one step, unless an earlier attempt has. There was none
    /// unless `is_repeat`. False if the file is neither staged nor there.
    fn publish(&mut self, name: &Name, staged: &Self::Staged, is_repeat: bool) -> Result<bool>;

    /// Whether a file has appeared under this [unique](Name::unique) name.
    fn exists(&mut self, name: &str) -> Result<bool>;

    /// Drops all files that this writer [has named](Name::is_of) and not published.
    fn discard(&mut self, writer: &str) -> Result<()>;

    /// The writer's manifest, if there is one.
    fn read_manifest(&mut self, writer: &str) -> Result<Option<Vec<u8>>>;

    /// Replaces it, durably and in one step.
    fn write_manifest(&mut self, writer: &str, manifest: &[u8]) -> Result<()>;
}
