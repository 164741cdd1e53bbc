//! What a plugin is set up with, and which folders it may be given.

use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use penstock_core::{Context, Grants, Limits};
use tempfile::TempDir;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Setup {
    pub config: serde_json::Value,
    /// The text of the file that a setting names, which the host has read for the guest.
    pub include: Option<String>,
    pub grants: Grants,
    pub limits: Limits,
    /// Relative grants start here.
    pub base: PathBuf,
    /// What no write grant may cover or lie within, and what to call it. It need not exist yet.
    pub protected: Vec<(&'static str, PathBuf)>,
    /// Those of them that no guest may read either.
    pub private: Vec<(&'static str, PathBuf)>,
}

struct Folder<'a> {
    setting: &'static str,
    typed: &'a str,
    real: PathBuf,
    write: bool,
}

impl std::fmt::Display for Folder<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} in `{}`", self.typed, self.setting)
    }
}

impl Setup {
    /// For an instance that only answers questions.
    pub(crate) fn grantless(limits: Limits) -> Self {
        Self {
            config: serde_json::Value::Null,
            include: None,
            grants: Grants::default(),
            limits,
            base: PathBuf::new(),
            protected: Vec::new(),
            private: Vec::new(),
        }
    }

    /// Without the settings and the included file, which may be large.
    pub(crate) fn folders_only(&self) -> Self {
        Self {
            grants: self.grants.clone(),
            base: self.base.clone(),
            private: self.private.clone(),
            ..Self::grantless(self.limits)
        }
    }

    /// Where a folder that a guest names is on this machine, if the guest may list it.
    pub(crate) fn watchable(&self, folder: &str) -> Option<PathBuf> {
        let real = self.readable(folder).ok()?;
        let covers = |granted: &Folder| real.starts_with(&granted.real);
        self.folders().ok()?.iter().any(covers).then_some(real)
    }

    /// Says what is wrong with the grants, if anything. It changes nothing.
    pub fn check(&self) -> Result<(), String> {
        self.folders().map(drop)
    }

    /// Where a file is that the host is to read for the guest, unless that is private.
    pub fn readable(&self, file: &str) -> Result<PathBuf, String> {
        let real = resolve(&self.base.join(file))?;
        for (what, path) in &self.private {
            if real.starts_with(resolve(path)?) {
                return Err(format!(
                    "{file:?} lies within {what}, which no plugin may read; move it beside the \
                     pipeline file"
                ));
            }
        }
        Ok(real)
    }

    /// Whether a guest that may write in `folder` could change `file`, or a link on the way to it.
    pub fn could_change(&self, folder: &str, file: &str) -> bool {
        let Ok(folder) = resolve(&self.base.join(folder)) else {
            return false;
        };
        let steps = Path::new(file).ancestors();
        let steps = steps.filter(|step| step.file_name().is_some());
        let places = steps.flat_map(|step| entry_and_target(&self.base.join(step)));
        places.flatten().any(|place| place.starts_with(&folder))
    }

    /// Where a path that a guest writes is on this machine, if that is within its write grants.
    pub(crate) fn writable(&self, path: &str) -> Option<PathBuf> {
        let real = resolve(&self.base.join(path)).ok()?;
        let covers = |folder: &Folder| folder.write && real.starts_with(&folder.real);
        self.folders().ok()?.iter().any(covers).then_some(real)
    }

    /// Opens the granted folders, and passes on the granted variables. With `check`, an empty
    /// folder stands in for each one that is missing, and must be kept while the guest runs.
    pub(crate) fn grant(
        &self,
        wasi: &mut WasiCtxBuilder,
        check: bool,
    ) -> Result<Option<TempDir>, String> {
        let folders = self.folders()?;
        let mut scratch = None;
        for (index, folder) in folders.iter().enumerate() {
            let mut path = folder.real.clone();
            if check && !path.exists() {
                let made = scratch.take().map_or_else(tempfile::tempdir, Ok);
                let made = made.map_err(|why| format!("cannot make a temporary folder: {why}"))?;
                path = scratch.insert(made).path().join(index.to_string());
            }
            fs::create_dir_all(&path).map_err(|why| format!("cannot create {folder}: {why}"))?;
            // The guest picks the longest name that fits, which must not cost it a right.
            let covers = |other: &Folder| other.write && folder.real.starts_with(&other.real);
            let rights = match folders.iter().any(covers) {
                true => FsPerms::ReadWrite,
                false => FsPerms::ReadOnly,
            };
            let name = match folder.typed.trim_end_matches('/') {
                "" => "/",
                name => name,
            };
            wasi.preopened_dir(&path, name, rights)
                .map_err(|why| format!("cannot open {folder}: {why}"))?;
        }
        for name in &self.grants.env {
            if let Some(value) = std::env::var_os(name) {
                let value = value.to_str();
                wasi.env(
                    name,
                    value.ok_or(format!("${name} in `allow.env` is not UTF-8"))?,
                );
            }
        }
        Ok(scratch)
    }

    /// The details of the context that a guest is opened with.
    pub(crate) fn details(&self, context: &Context) -> Vec<(String, String)> {
        let grants = &self.grants;
        let mut details = Vec::new();
        for (name, items) in lists(grants) {
            details.extend((items.into_iter()).map(|item| (format!("allow.{name}"), item)));
        }
        let mut add = |name: &str, value: &str| details.push((name.to_owned(), value.to_owned()));
        // Lets a plugin that reads files tell that two spellings of a path are one.
        if let (Ok(base), false) = (resolve(&self.base), grants.read.is_empty()) {
            add("folder", &base.to_string_lossy());
        }
        if grants.stdout {
            add("allow.stdout", "true");
        }
        if let Some(text) = &self.include {
            add("include", text);
        }
        add("purpose", context.purpose.name());
        if context.seeks > 0 {
            add("seeks", &context.seeks.to_string());
        }
        if context.check {
            add("check", "true");
        }
        details
    }

    fn folders(&self) -> Result<Vec<Folder<'_>>, String> {
        let read = self.grants.read.iter().map(|typed| (typed, false));
        let write = self.grants.write.iter().map(|typed| (typed, true));
        let mut folders = Vec::new();
        for (typed, write) in read.chain(write) {
            let setting = if write { "allow.write" } else { "allow.read" };
            if typed.is_empty() {
                return Err(format!(
                    "`{setting}` has an empty name; \".\" is this folder"
                ));
            }
            folders.push(Folder {
                setting,
                typed,
                real: resolve(&self.base.join(typed))?,
                write,
            });
        }
        for folder in &folders {
            check_exists(folder, &folders)?;
            self.check_protected(folder)?;
            self.check_private(folder)?;
            folders
                .iter()
                .try_for_each(|other| check_clash(folder, other))?;
        }
        Ok(folders)
    }

    /// A guest that could write to a plugin, the compile cache, the state or a pipeline file could
    /// run what it likes, or grant itself the rest.
    fn check_protected(&self, folder: &Folder) -> Result<(), String> {
        for (what, path) in self.protected.iter().filter(|_| folder.write) {
            let [entry, target] = entry_and_target(path)?;
            let relation = if target.starts_with(&folder.real) || entry.starts_with(&folder.real) {
                "covers"
            } else if folder.real.starts_with(&target) {
                "lies within"
            } else {
                continue;
            };
            return Err(format!(
                "{folder} {relation} {what} ({}), which no plugin may change; grant a folder of \
                 its own, such as \"out\"",
                path.display()
            ));
        }
        Ok(())
    }

    /// A grant that merely covers such a folder is good for all else in it.
    fn check_private(&self, folder: &Folder) -> Result<(), String> {
        for (what, path) in &self.private {
            if resolve(path)? == folder.real {
                return Err(format!(
                    "{folder} is {what}, which no plugin may read; grant a folder of its own, such \
                     as read = [\"in\"]"
                ));
            }
        }
        Ok(())
    }
}

/// The grants that are lists, by their keys in `allow`.
pub(crate) fn lists(grants: &Grants) -> [(&'static str, Vec<String>); 5] {
    let net = grants.net.iter().map(ToString::to_string).collect();
    [
        ("read", grants.read.clone()),
        ("write", grants.write.clone()),
        ("net", net),
        (
            "listen",
            grants.listen.iter().map(ToString::to_string).collect(),
        ),
        ("env", grants.env.clone()),
    ]
}

fn check_exists(folder: &Folder, all: &[Folder]) -> Result<(), String> {
    let will_be_made = || {
        all.iter()
            .any(|other| other.write && other.real == folder.real)
    };
    let path = folder.real.display();
    match fs::metadata(&folder.real) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => Err(format!(
            "{folder} is a file; grant the folder that holds it"
        )),
        Err(why) if why.kind() != ErrorKind::NotFound => {
            Err(format!("cannot open {folder}: {why}"))
        }
        Err(_) if will_be_made() => Ok(()),
        Err(_) => Err(format!(
            "the folder {folder} does not exist; create {path}, or fix the name"
        )),
    }
}

/// A guest cannot tell `data` from `/data`, and would silently use the wrong one.
fn check_clash(outer: &Folder, inner: &Folder) -> Result<(), String> {
    let Ok(rest) = guest_name(inner.typed).strip_prefix(guest_name(outer.typed)) else {
        return Ok(());
    };
    let hidden = resolve(&outer.real.join(rest))?;
    if hidden != inner.real && (rest.as_os_str().is_empty() || hidden.exists()) {
        return Err(format!(
            "{outer} and {inner} clash, as a plugin cannot tell an absolute path from a relative \
             one; write both as absolute paths"
        ));
    }
    Ok(())
}

/// A path as a guest's C library compares it.
pub(crate) fn guest_name(path: &str) -> &Path {
    let path = Path::new(path);
    let bare = path.strip_prefix("/").or_else(|_| path.strip_prefix("."));
    bare.unwrap_or(path)
}

/// Where `path` is a link, the link could be replaced as well as its target.
fn entry_and_target(path: &Path) -> Result<[PathBuf; 2], String> {
    let entry = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent)?.join(name),
        _ => resolve(path)?,
    };
    Ok([entry, resolve(path)?])
}

/// Like `canonicalize`, for a path whose end, or whose link's target, may not exist yet.
fn resolve(path: &Path) -> Result<PathBuf, String> {
    let fail = |why: &dyn std::fmt::Display| format!("cannot resolve {}: {why}", path.display());
    let mut rest = std::path::absolute(Path::new(".").join(path)).map_err(|why| fail(&why))?;
    'links: for _ in 0..MAX_LINKS {
        let mut real = PathBuf::new();
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            if part == Component::ParentDir {
                real.pop();
            } else if let Ok(target) = fs::read_link(real.join(part)) {
                rest = real.join(target).join(parts.as_path());
                continue 'links;
            } else {
                real.push(part);
            }
        }
        return Ok(real);
    }
    Err(fail(&"too many symbolic links"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn grants_are_held_against_the_folders_that_they_really_name() {
        let root = tempfile::tempdir().unwrap();
        let base = root.path().join("base");
        for folder in ["base/in/sub", "base/conf", "data"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        fs::write(base.join("file"), "").unwrap();
        symlink("state", base.join("dangling")).unwrap();
        symlink("circle", base.join("circle")).unwrap();
        symlink("../file", base.join("conf/linked.toml")).unwrap();
        let absolute = root.path().join("data").display().to_string();
        let lookalike = &absolute[1..];

        let cases: [(&[&str], &[&str], Option<&str>); 14] = [
            (
                &["in", "in/sub/", ".", "../data", &absolute],
                &["out/new"],
                None,
            ),
            (&["out"], &["out"], None),
            (&[], &["state-2"], None),
            (&["missing"], &[], Some("does not exist")),
            (&["file"], &[], Some("is a file")),
            (&[""], &[], Some("empty name")),
            (&["circle"], &[], Some("too many symbolic links")),
            (&[&absolute], &[lookalike], Some("clash")),
            (&[], &["."], Some("covers the state folder")),
            (&[], &["/"], Some("covers the state folder")),
            (&[], &["new/../state"], Some("covers the state folder")),
            (&[], &["dangling"], Some("covers the state folder")),
            (&[], &["state/inner"], Some("lies within the state folder")),
            (&[], &["conf"], Some("covers a pipeline file")),
        ];
        for (read, write, expected) in cases {
            let mut setup = Setup::grantless(Limits::default());
            setup.grants.read = read.iter().map(|&folder| folder.into()).collect();
            setup.grants.write = write.iter().map(|&folder| folder.into()).collect();
            setup.protected = vec![
                ("the state folder", base.join("state")),
                ("a pipeline file", base.join("conf/linked.toml")),
            ];
            setup.base = base.clone();
            match (setup.check(), expected) {
                (Ok(()), None) => {}
                (Err(why), Some(words)) if why.contains(words) => {}
                (outcome, _) => panic!("read {read:?}, write {write:?}: {outcome:?}"),
            }
        }
        assert!(!base.join("out").exists());
    }
}
