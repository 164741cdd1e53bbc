//! Recognises the host's own files, which a grant such as `read = ["."]` covers but does not give.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Files in `/proc` through which a guest could read all that the host holds.
const PROCESS_FILES: [&str; 2] = ["mem", "environ"];

/// Folders that are closed to guests, with the files directly in them. They go by inode, so no
/// other name, link or mount leads in.
pub struct Private {
    /// What to call each, and a path that leads to it.
    folders: Vec<(&'static str, PathBuf)>,
    /// Through these a folder is still found once it is renamed.
    _held: Vec<File>,
}

impl Private {
    pub fn new(named: &[(&'static str, PathBuf)]) -> Self {
        let (mut folders, mut held) = (named.to_vec(), Vec::new());
        for (what, path) in named {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            if let Ok(folder) = rustix::fs::open(path, flags, Mode::empty()).map(File::from) {
                folders.push((what, link_to(&folder)));
                held.push(folder);
            }
        }
        Self {
            folders,
            _held: held,
        }
    }

    /// What `file` is or belongs to, if it is not for guests.
    pub fn owner(&self, file: &File) -> Option<&'static str> {
        let found = file.metadata().ok()?;
        let path = fs::read_link(link_to(file)).ok();
        let folder = match found.is_dir() {
            true => path.as_deref(),
            false => path.as_deref().and_then(Path::parent),
        };
        // With one name, a file is in one folder. Otherwise it has to be looked for.
        let home = match folder {
            _ if found.is_dir() => Some(inode(&found)),
            Some(folder) if found.nlink() <= 1 => fs::metadata(folder).ok().as_ref().map(inode),
            _ => None,
        };
        let ours = self.folders.iter().find(|(_, path)| match home {
            Some(home) => fs::metadata(path).is_ok_and(|folder| inode(&folder) == home),
            None => holds(path, &found),
        });
        match (ours, &path) {
            (Some((what, _)), _) => Some(what),
            (_, Some(path)) if is_process_file(path) => Some("the memory of a process"),
            _ if folder.is_some_and(is_state_folder) => Some("the state folder of other pipelines"),
            _ => None,
        }
    }
}

/// It opens no file, since closing one would drop SQLite's locks on it.
fn holds(folder: &Path, file: &Metadata) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| (entry.metadata()).is_ok_and(|other| inode(&other) == inode(file)))
}

fn is_state_folder(folder: &Path) -> bool {
    folder.ends_with(".penstock") && folder.join("state.db").exists()
}

fn is_process_file(path: &Path) -> bool {
    path.starts_with("/proc") && PROCESS_FILES.iter().any(|name| path.ends_with(name))
}

fn inode(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_known_after_a_rename_and_so_is_its_successor() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        let fill = || {
            fs::create_dir_all(at("state/inner")).unwrap();
            fs::write(at("state/file"), "").unwrap();
        };
        fill();
        let private = Private::new(&[("ours", at("state"))]);
        fs::rename(at("state"), at("moved")).unwrap();
        fill();
        fs::hard_link(at("moved/file"), at("second-name")).unwrap();
        fs::write(at("other"), "").unwrap();
        fs::hard_link(at("other"), at("other-name")).unwrap();
        let owner = |name| private.owner(&File::open(at(name)).unwrap());
        for name in ["moved", "moved/file", "state", "state/file", "second-name"] {
            assert_eq!(owner(name), Some("ours"), "{name}");
        }
        for name in [".", "other", "state/inner"] {
            assert_eq!(owner(name), None, "{name}");
        }
    }
}
