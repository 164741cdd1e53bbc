//! Brings what a project copied from Penstock up to date, and leaves the author's files alone.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::project::Language;
use super::tree::{Tree, embed};

/// An author may have patched the SDK, so what an update replaces is kept here.
const BACKUPS: &str = ".before-update";

const JCO: &str = "/devDependencies/@bytecodealliance~1jco";

/// What has to change in a project.
pub(crate) struct Update {
    folder: PathBuf,
    pub changes: Vec<(Change, PathBuf)>,
    new: Tree,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Added,
    Changed,
    Removed,
}

impl Update {
    /// `None` if the folder holds no plugin project.
    pub fn plan(folder: &Path) -> io::Result<Option<Self>> {
        let is_it = |it: &Language| folder.join(it.sdk()).is_dir() && folder.join("build").exists();
        let Some(language) = Language::ALL.into_iter().find(is_it) else {
            return Ok(None);
        };
        let mut wanted = language.copies();
        // The author adds to these, so only the build's own lines change.
        let list: Option<(_, fn(&str) -> _)> = match language {
            Language::Rust => None,
            Language::Python => Some(("requirements.txt", with_requirements)),
            Language::Js => Some(("package.json", with_jco)),
        };
        if let Some((name, merge)) = list {
            let merged = fs::read_to_string(folder.join(name)).and_then(|text| merge(&text));
            wanted.add(name, merged.map_err(|why| about(name.as_ref(), &why))?);
        }

        let (mut changes, mut new) = (Vec::new(), Tree::default());
        for (path, text) in wanted.0 {
            if let Some(rival) = rival(&path).filter(|it| folder.join(it).is_file()) {
                changes.push((Change::Removed, rival));
            }
            let change = match fs::read(folder.join(&path)) {
                Ok(old) if old == text.as_bytes() => continue,
                Ok(_) => Change::Changed,
                Err(why) if why.kind() == ErrorKind::NotFound => Change::Added,
                Err(why) => return Err(about(&path, &why)),
            };
            changes.push((change, path.clone()));
            new.add(path, text);
        }
        let folder = folder.to_owned();
        Ok(Some(Self {
            folder,
            changes,
            new,
        }))
    }

    /// Gives the folder that holds the old files, if there were any. After a failure, a new plan
    /// does the rest.
    pub fn apply(&self) -> io::Result<Option<PathBuf>> {
        let backups = self.folder.join(BACKUPS);
        let mut numbered = (1u64..).map(|number| backups.join(number.to_string()));
        let backup = numbered.find(|it| !it.exists()).expect("numbers never end");
        let old = self.changes.iter().filter(|it| it.0 != Change::Added);
        for (_, path) in old {
            let (from, to) = (self.folder.join(path), backup.join(path));
            fs::create_dir_all(to.parent().unwrap_or(&backup))?;
            fs::write(backups.join(".gitignore"), "*\n")?;
            fs::rename(from, to).map_err(|why| about(path, &why))?;
        }
        self.new.write(&self.folder)?;
        Ok(backup.exists().then_some(backup))
    }
}

fn about(path: &Path, why: &io::Error) -> io::Error {
    io::Error::new(why.kind(), format!("{}: {why}", path.display()))
}

/// The other place for the same Rust module. A file there would stop the build.
fn rival(path: &Path) -> Option<PathBuf> {
    match path.ends_with("mod.rs") {
        true => Some(path.parent()?.with_extension("rs")),
        false => (path.extension()? == "rs").then(|| path.with_extension("").join("mod.rs")),
    }
}

/// Adds the packages that are missing, and moves those that the SDK needs in one exact version.
fn with_requirements(text: &str) -> io::Result<String> {
    let name = |line: &str| {
        let is_in_name = |it: &char| it.is_alphanumeric() || "-_.".contains(*it);
        let name: String = line.trim_start().chars().take_while(is_in_name).collect();
        name.to_lowercase().replace('_', "-")
    };
    let mut text = text.to_owned();
    let needed = embed!("guest-sdk/templates/python/requirements.txt").lines();
    for needed in needed.filter(|line| !line.starts_with('#')) {
        text = match text.lines().find(|line| name(line) == name(needed)) {
            Some(line) if needed.contains("==") && !line.starts_with(needed) => {
                text.replace(line, needed)
            }
            Some(_) => continue,
            None => format!("{}\n{needed}\n", text.trim_end()),
        };
    }
    Ok(text)
}

fn with_jco(text: &str) -> io::Result<String> {
    let ours: Value = serde_json::from_str(embed!("guest-sdk/templates/js/package.json"))?;
    let mut theirs: Value = serde_json::from_str(text)?;
    match (theirs.pointer_mut(JCO), ours.pointer(JCO)) {
        (Some(version), Some(needed)) if version != needed => *version = needed.clone(),
        _ => return Ok(text.to_owned()),
    }
    Ok(format!("{theirs:#}\n"))
}
