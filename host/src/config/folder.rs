//! The pipeline files of one folder.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::pipeline_name;

/// Names that start with a dot are editors' drafts and Kubernetes' bookkeeping.
pub(crate) fn pipeline_files(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "toml")
            && !pipeline_name(&path).starts_with('.')
            && path.is_file()
        {
            files.insert(path);
        }
    }
    Ok(files)
}
