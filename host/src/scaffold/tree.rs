//! Files that are inside the binary, and how they are written out.

use std::fs;
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

/// The text of a file, by its path from the repository's root.
macro_rules! embed {
    ($($path:expr),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../", $($path),+))
    };
}
pub(super) use embed;

/// Files that are yet to be written, by their relative paths.
#[derive(Default)]
pub(crate) struct Tree(pub(super) Vec<(PathBuf, String)>);

impl Tree {
    pub fn example() -> Self {
        let mut tree = Self::default();
        tree.add("in/orders.csv", embed!("examples/orders/in/orders.csv"));
        tree.add("orders.toml", embed!("examples/orders/orders.toml"));
        tree
    }

    pub(super) fn add(&mut self, path: impl Into<PathBuf>, text: impl Into<String>) {
        self.0.push((path.into(), text.into()));
    }

    pub(super) fn add_all(&mut self, folder: &str, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.add(Path::new(folder).join(path), *text);
        }
    }

    /// Creates the folder if it is missing. A file that exists is an error, and is left as it is.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        for (path, text) in &self.0 {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            let is_script = text.starts_with("#!/");
            let mode = if is_script { 0o777 } else { 0o666 };
            let mut options = fs::File::options();
            options.write(true).create_new(true).mode(mode);
            options.open(path)?.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}
