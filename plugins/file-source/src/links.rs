//! Other spellings of a path, and symbolic links.
//!
//! The sandbox follows only relative links that stay inside one grant. So links are followed here,
//! by their text, and the target is opened through whichever grant covers it.

use std::io::ErrorKind;
use std::path::Path;

use penstock_sdk::{Context, Error, Result, code};

use crate::disk::{self, Entry, cannot_read};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

pub struct Links {
    context: Context,
    /// Where relative paths start.
    base: String,
    /// Each granted folder as an absolute path and as it was typed, the longest first.
    grants: Vec<(String, String)>,
}

impl Links {
    pub fn new(context: &Context) -> Links {
        let mut links = Links {
            context: context.clone(),
            base: context.detail("folder").unwrap_or_default().to_owned(),
            grants: Vec::new(),
        };
        for (name, typed) in &context.details {
            if matches!(name.as_str(), "allow.read" | "allow.write") {
                links.grants.push((links.absolute(typed), typed.clone()));
            }
        }
        (links.grants).sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        links
    }

    /// What a path leads to, and the path of that if a link had to be followed.
    pub fn look(&self, path: &str) -> Result<(Entry, Option<String>)> {
        let target = match disk::look(path) {
            Ok(Entry::Link) => self.resolve(path)?,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => self.resolve(path)?,
            found => return Ok((found.map_err(|error| cannot_read(path, &error))?, None)),
        };
        let entry = disk::look(&target).map_err(|error| cannot_read(path, &error))?;
        Ok((entry, Some(target)))
    }

    /// A path to the same place that has no link below its grant.
    pub fn resolve(&self, path: &str) -> Result<String> {
        let names = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let mut rest = names(&Path::new(&self.base).join(path).to_string_lossy());
        let (mut real, mut links) = (String::new(), 0);
        while let Some(name) = rest.pop() {
            step(&mut real, &name);
            let Some((inside, false)) = self.granted(&real) else {
                continue;
            };
            let failed = |error| cannot_read(path, &error);
            if let Entry::Link = disk::look(&inside).map_err(failed)? {
                let target = std::fs::read_link(&inside).map_err(failed)?;
                step(&mut real, "..");
                if target.has_root() {
                    real.clear();
                }
                rest.extend(names(&target.to_string_lossy()));
                links += 1;
            }
            if links > MAX_LINKS {
                let message =
                    format!("the symbolic links of {path:?} go round in a circle; remove one");
                return Err(Error::fatal(code::UNSUPPORTED, message));
            }
        }
        let (inside, _) = self.granted(&real).ok_or_else(|| {
            let refusal = self.context.require_read(&real).err();
            let advice = refusal.map_or_else(String::new, |error| error.message);
            let message =
                format!("{path:?} leads out of its folder by a symbolic link, and {advice}");
            Error::fatal(code::UNAUTHORIZED, message)
        })?;
        Ok(inside)
    }

    /// A saved path as it is spelled below `root`, if it lies there.
    pub fn respell(&self, saved: &str, root: &str) -> String {
        if saved.starts_with(root) && saved.starts_with('/') == root.starts_with('/') {
            return saved.to_owned();
        }
        let (path, folder) = (self.absolute(saved), self.absolute(root) + "/");
        (path.strip_prefix(&folder))
            .map_or_else(|| saved.to_owned(), |rest| format!("{root}{rest}"))
    }

    /// A saved path as the present grants spell it, if one covers it.
    pub fn regrant(&self, saved: &str) -> Option<String> {
        Some(self.granted(&self.absolute(saved))?.0)
    }

    pub fn is_grant(&self, path: &str) -> bool {
        matches!(self.granted(&self.absolute(path)), Some((_, true)))
    }

    /// How the sandbox knows an absolute path, and whether that is a granted folder itself.
    fn granted(&self, real: &str) -> Option<(String, bool)> {
        self.grants.iter().find_map(|(folder, typed)| {
            let rest = real.strip_prefix(folder)?;
            if rest.is_empty() {
                return Some((typed.clone(), true));
            }
            let (folder, rest) = (typed.trim_end_matches('/'), rest.strip_prefix('/')?);
            let path = format!("{folder}/{rest}");
            Some((path.trim_start_matches("./").to_owned(), false))
        })
    }

    /// With no slash at its end, so the root folder is empty.
    fn absolute(&self, path: &str) -> String {
        let (path, mut real) = (Path::new(&self.base).join(path), String::new());
        (path.to_string_lossy().split('/')).for_each(|name| step(&mut real, name));
        real
    }
}

fn step(path: &mut String, name: &str) {
    match name {
        "" | "." => {}
        ".." => path.truncate(path.rfind('/').unwrap_or(0)),
        _ => path.extend(["/", name]),
    }
}
