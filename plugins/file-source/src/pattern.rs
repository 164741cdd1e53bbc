//! The `path` setting, and the walk that finds its files.
//!
//! The walk starts at the pattern's literal prefix, since nothing above a grant can be listed.
//! The `glob` crate only matches names: its own walk starts too high, and finds nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;

use penstock_sdk::{Error, Result};

use crate::deadline::Deadline;
use crate::disk::{self, Entry, Stat, cannot_read, folder_path};
use crate::links::Links;

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// Braces multiply, and no real pattern comes near this many choices in one name.
const MAX_CHOICES: usize = 1024;

#[derive(Default)]
pub struct Listing {
    pub files: BTreeMap<Rc<str>, Found>,
    /// The files and folders that could not be looked at. They hide no others.
    pub faults: BTreeMap<String, Error>,
    /// Where the walk looked for names.
    pub folders: BTreeSet<String>,
    /// Some name is a link, so what it leads to can change with no sign in those folders.
    pub has_links: bool,
}

#[derive(Clone)]
pub struct Found {
    /// The file's name, or where that leads if it is a symbolic link.
    pub path: Rc<str>,
    pub stat: Stat,
}

impl Found {
    /// The file that a name leads to, or else what it does lead to.
    pub fn at(name: &Rc<str>, links: &Links) -> Result<Result<Found, Entry>> {
        let (entry, target) = links.look(name)?;
        let path = target.map_or_else(|| name.clone(), Rc::from);
        Ok(match entry {
            Entry::File(stat) => Ok(Found { path, stat }),
            other => Err(other),
        })
    }
}

impl Listing {
    /// Whether a file of this name may be there without having been listed.
    pub fn hides(&self, name: &str) -> bool {
        let folders = name.match_indices('/').map(|(slash, _)| &name[..=slash]);
        let mut paths = folders.chain(["", name]);
        !self.faults.is_empty()
            && !self.files.contains_key(name)
            && paths.any(|path| self.faults.contains_key(path))
    }

    /// The files, with symbolic links last: of a file's several names, the first is its topic.
    pub fn links_last(&self) -> impl DoubleEndedIterator<Item = (&Rc<str>, &Found)> {
        let plain = self.files.iter().filter(|(name, it)| it.path == **name);
        plain.chain(self.files.iter().filter(|(name, it)| it.path != **name))
    }
}

pub struct Pattern {
    /// As typed, less any `./` and doubled slashes, so that these do not rename topics.
    pub text: String,
    /// The folder before the first wildcard. It is empty or ends in a slash.
    pub root: String,
    parts: Vec<Part>,
}

enum Part {
    Name(String),
    /// With a pattern for each choice in braces. It also matches its own text, since real names
    /// have brackets too.
    Glob(String, Vec<glob::Pattern>),
    /// `**`
    Folders,
}

impl Pattern {
    pub fn new(path: &str) -> Result<Pattern> {
        let is_name = |name: &&str| !matches!(*name, "" | ".");
        let mut names: Vec<&str> = path.split('/').filter(is_name).collect();
        if names.is_empty() || path.ends_with('/') {
            return Err(is_a_folder(path));
        }
        let mut root = String::from(if path.starts_with('/') { "/" } else { "" });
        let text = root.clone() + &names.join("/");
        if names.last() == Some(&"**") {
            names.push("*");
        }
        let mut parts = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let is_last = index + 1 == names.len();
            let look = || disk::look(&format!("{root}{name}"));
            let exists = || !matches!(look(), Ok(Entry::Missing) | Err(_));
            if parts.is_empty() && (!name.contains(WILDCARDS) || exists()) {
                match is_last {
                    true => parts.push(Part::Name(name.to_string())),
                    false => root = format!("{root}{name}/"),
                }
                continue;
            }
            parts.push(Part::new(name).map_err(|error| {
                Error::invalid_config(format!("`path` has a bad glob in {name:?}: {}", error.msg))
            })?);
        }
        Ok(Pattern { text, root, parts })
    }

    /// Whether it names one file.
    pub fn is_literal(&self) -> bool {
        matches!(self.parts[..], [Part::Name(_)])
    }

    pub fn root_exists(&self, links: &Links) -> bool {
        matches!(links.look(folder_path(&self.root)), Ok((Entry::Folder, _)))
    }

    pub fn matches(&self, path: &str) -> bool {
        let rest = path.strip_prefix(&self.root);
        rest.is_some_and(|rest| matches(&self.parts, &Vec::from_iter(rest.split('/'))))
    }

    /// Whether a folder at this path could hold matches.
    pub fn may_lead_through(&self, path: &str) -> bool {
        let is_below = self.parts.len() > 1 && path.starts_with(&self.root);
        is_below || (self.root.strip_prefix(path)).is_some_and(|rest| rest.starts_with('/'))
    }

    /// Finds the files, stopping once there are `most`.
    pub async fn list(&self, most: usize, links: &Links, deadline: &Deadline) -> Listing {
        let mut listing = Listing::default();
        // A path, and the parts that remain to be matched below it.
        let mut pending = vec![(self.root.clone(), &self.parts[..])];
        while listing.files.len() < most
            && let Some((path, parts)) = pending.pop()
        {
            deadline.pause().await;
            let Some((part, rest)) = parts.split_first() else {
                if let Err(error) = self.add(&path, links, &mut listing) {
                    listing.faults.insert(path, error);
                }
                continue;
            };
            listing.folders.insert(path.clone());
            let below =
                |name: &str| format!("{path}{name}{}", if rest.is_empty() { "" } else { "/" });
            if let Part::Name(name) = part {
                pending.push((below(name), rest));
                continue;
            }
            let entries = match entries(&path, links, deadline).await {
                Ok(entries) => entries,
                Err(error) => {
                    listing.faults.insert(path, error);
                    continue;
                }
            };
            let matching = entries.iter().filter(|(name, _)| part.matches(name));
            if let Part::Folders = part {
                let folders = matching.filter(|(_, is_folder)| *is_folder);
                pending.extend(folders.map(|(name, _)| (below(name), parts)));
                pending.push((path, rest));
            } else {
                pending.extend(matching.map(|(name, _)| (below(name), rest)));
            }
        }
        listing
    }

    fn add(&self, name: &str, links: &Links, listing: &mut Listing) -> Result<()> {
        let name = Rc::from(name);
        match Found::at(&name, links)? {
            Ok(found) => {
                listing.has_links |= found.path != name || found.stat.has_other_names;
                listing.files.insert(name, found);
                Ok(())
            }
            Err(Entry::Folder) if self.is_literal() => Err(is_a_folder(&name)),
            Err(Entry::Special) if self.is_literal() => Err(Error::invalid_config(format!(
                "{name:?} is a pipe, a socket or a device; only regular files can be read"
            ))),
            Err(_) => {
                listing.has_links |= matches!(disk::look(&name), Ok(Entry::Link) | Err(_));
                Ok(())
            }
        }
    }
}

impl Part {
    fn new(text: &str) -> Result<Part, glob::PatternError> {
        Ok(match text {
            "**" => Part::Folders,
            _ if !text.contains(WILDCARDS) => Part::Name(text.to_owned()),
            _ => Part::Glob(text.to_owned(), globs(text)?),
        })
    }

    /// As in a shell, wildcards pass over hidden files, such as the temporary ones of rsync.
    fn matches(&self, name: &str) -> bool {
        let is_visible = !name.is_empty() && !name.starts_with('.');
        match self {
            Part::Name(text) => text == name,
            Part::Glob(text, globs) => {
                let is_entry = !matches!(name, "" | "." | "..");
                let may_match = is_entry && (is_visible || text.starts_with('.'));
                text == name || (may_match && globs.iter().any(|glob| glob.matches(name)))
            }
            Part::Folders => is_visible,
        }
    }
}

/// Spells out `a.{csv,tsv}` as `a.csv` and `a.tsv`.
fn globs(text: &str) -> Result<Vec<glob::Pattern>, glob::PatternError> {
    let bad = |msg| glob::PatternError { pos: 0, msg };
    let mut pieces = text.split('{');
    let mut choices = Vec::from_iter(pieces.next().map(str::to_owned));
    for piece in pieces {
        let (inside, rest) = piece
            .split_once('}')
            .ok_or(bad("braces must close within a name, and cannot nest"))?;
        if choices.len() * inside.split(',').count() > MAX_CHOICES {
            return Err(bad("too many choices in braces"));
        }
        let extend = |start| (inside.split(',')).map(move |it| format!("{start}{it}{rest}"));
        choices = choices.iter().flat_map(extend).collect();
    }
    choices.iter().map(|it| glob::Pattern::new(it)).collect()
}

fn matches(parts: &[Part], names: &[&str]) -> bool {
    let (Some(part), Some(name)) = (parts.first(), names.first()) else {
        return parts.is_empty() && names.is_empty();
    };
    match part {
        Part::Folders => {
            matches(&parts[1..], names) || (part.matches(name) && matches(parts, &names[1..]))
        }
        _ => part.matches(name) && matches(&parts[1..], &names[1..]),
    }
}

/// The names in a folder, each with whether it is a folder rather than a link to one.
pub async fn entries(
    folder: &str,
    links: &Links,
    deadline: &Deadline,
) -> Result<Vec<(String, bool)>> {
    let folder = folder_path(folder);
    let failed = |error: io::Error| cannot_read(folder, &error);
    let mut found = Vec::new();
    let mut entries = disk::list(folder);
    if (entries.as_ref()).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        entries = disk::list(&links.resolve(folder)?);
    }
    let entries = match entries {
        Err(error) if disk::is_missing(&error) => return Ok(found),
        entries => entries.map_err(failed)?,
    };
    for entry in entries {
        deadline.pause().await;
        match entry {
            // It was deleted while the folder was being listed.
            Err(error) if disk::is_missing(&error) => {}
            entry => found.push(entry.map_err(failed)?),
        }
    }
    Ok(found)
}

fn is_a_folder(path: &str) -> Error {
    let glob = match path {
        "" => "*".to_owned(),
        _ => format!("{}/*", path.trim_end_matches('/')),
    };
    Error::invalid_config(format!(
        "{path:?} is a folder; to read the files in it, set path = {glob:?}"
    ))
}
