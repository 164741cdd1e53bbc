//! New folders: the example pipeline, and plugin projects.

mod embedded;
mod project;

use std::fs;
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

pub(crate) use project::{Language, Project};

/// Files that are yet to be written, by their relative paths.
#[derive(Default)]
pub(crate) struct Tree(Vec<(PathBuf, String)>);

impl Tree {
    pub fn example() -> Self {
        let mut tree = Self::default();
        tree.add_all("", embedded::EXAMPLE);
        tree
    }

    fn add(&mut self, path: impl Into<PathBuf>, text: impl Into<String>) {
        self.0.push((path.into(), text.into()));
    }

    fn add_all(&mut self, folder: &str, files: embedded::Files) {
        for (path, text) in files {
            self.add(Path::new(folder).join(path), *text);
        }
    }

    /// Creates the folder if it is missing. A file that exists is an error, and is left as it is.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        for (path, text) in &self.0 {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let mode = if text.starts_with("#!/") {
                0o777
            } else {
                0o666
            };
            let mut file = fs::File::options()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(path)?;
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}
