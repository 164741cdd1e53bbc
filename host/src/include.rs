//! Files that the host reads for a transform, such as a jq program, so that they need no grant.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::Kind;
use penstock_core::text::read_text;
use penstock_sandbox::{Component, Setup};

use crate::config::{pipeline_files, write_grants};

/// The setting that names such a file, if its schema has the keyword.
pub(crate) const SETTING: &str = "file";
const KEYWORD: &str = "x-penstock-include";

const MAX_BYTES: u64 = 1 << 20;

/// Tells the watcher which files are included, and learns from it which are not yet whole.
#[derive(Clone, Default)]
pub(crate) struct WatchedFiles(Arc<Mutex<Files>>);

#[derive(Default)]
struct Files {
    /// Each as it was named, and with its links resolved.
    included: BTreeMap<PathBuf, PathBuf>,
    /// Written to, and not closed since.
    unfinished: BTreeSet<PathBuf>,
}

impl WatchedFiles {
    /// Each included file as it was named, and with its links resolved.
    pub fn included(&self) -> BTreeMap<PathBuf, PathBuf> {
        self.0.lock().included.clone()
    }

    /// Goes by the name alone, as it is asked about every write in a watched folder.
    pub fn may_be_included(&self, path: &Path) -> bool {
        let files = self.0.lock();
        (files.included.values()).any(|real| real.file_name() == path.file_name())
    }

    /// Says whether that is news.
    pub fn set_unfinished(&self, real: PathBuf, is_unfinished: bool) -> bool {
        let unfinished = &mut self.0.lock().unfinished;
        match is_unfinished {
            true => unfinished.insert(real),
            false => unfinished.remove(&real),
        }
    }

    pub fn is_unfinished(&self, path: &Path) -> bool {
        (path.canonicalize()).is_ok_and(|real| self.0.lock().unfinished.contains(&real))
    }
}

/// The text of the file that `setup` names, if `component` takes one. `pipeline` asks for it.
pub(crate) fn read(
    component: &Component,
    setup: &Setup,
    pipeline: Option<&Path>,
    watched: &WatchedFiles,
) -> Result<Option<String>, String> {
    let takes_one = component.kind() == Kind::Transform
        && component.schema()["properties"][SETTING][KEYWORD] == true;
    let Some(name) = setup.config[SETTING].as_str().filter(|_| takes_one) else {
        return Ok(None);
    };
    let (path, real) = (setup.base.join(name), setup.readable(name)?);
    check_not_writable(setup, name, pipeline)?;
    if pipeline.is_some() {
        watched.0.lock().included.insert(path.clone(), real);
    }
    // A pipe would never end.
    if path.exists() && !path.is_file() {
        return Err(format!("{name:?} is not a regular file"));
    }
    let text = read_text(&path, MAX_BYTES)?;
    if text.trim().is_empty() {
        return Err(format!("{name:?} is empty; it may still be being written"));
    }
    if watched.is_unfinished(&path) {
        return Err(format!(
            "{name:?} is still open for writing; it is read again once it is closed"
        ));
    }
    Ok(Some(text))
}

/// A plugin that could rewrite the file could make the transform do what it likes. That goes for
/// the plugins of every pipeline in the folder.
fn check_not_writable(setup: &Setup, name: &str, pipeline: Option<&Path>) -> Result<(), String> {
    let check = |folders: &[String], whose: &dyn std::fmt::Display| match folders
        .iter()
        .find(|it| setup.could_change(it, name))
    {
        Some(folder) => Err(format!(
            "{folder:?} in an `allow.write` of {whose} covers {name:?}, which no plugin may \
                 change; move the file, or grant another folder"
        )),
        None => Ok(()),
    };
    check(&setup.grants.write, &"this plugin")?;
    let Some(pipeline) = pipeline else {
        return Ok(());
    };
    let mut files = pipeline_files(&setup.base).unwrap_or_default();
    files.insert(pipeline.to_owned());
    (files.iter()).try_for_each(|file| check(&write_grants(file), &file.display()))
}
