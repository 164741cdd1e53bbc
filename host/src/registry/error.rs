use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use penstock_sandbox::{Origin, Unfit};

use super::file::MAX_FILE_BYTES;

/// Why a plugin did not load.
#[derive(Clone, Debug)]
pub(crate) struct LoadError {
    name: String,
    /// The file, as the message calls it.
    subject: String,
    hash: Option<String>,
    problem: Box<Problem>,
}

#[derive(Clone, Debug)]
pub(super) enum Problem {
    /// With the nearest name that exists.
    Missing(Option<String>),
    Unreadable(String),
    NotAFile,
    LeavesFolder,
    TooLarge,
    Empty,
    Truncated,
    NotWasm,
    CoreModule,
    Unfit(Unfit),
}

impl LoadError {
    /// The SHA-256 of the content, if it could be read.
    pub fn hash(&self) -> Option<&str> {
        self.hash.as_deref()
    }

    pub(super) fn unread(name: &str, path: &Path, problem: Problem) -> Self {
        Self {
            name: name.to_owned(),
            subject: path.display().to_string(),
            hash: None,
            problem: Box::new(problem),
        }
    }

    pub(super) fn of(origin: &Origin, problem: Problem) -> Self {
        Self {
            name: origin.name.clone(),
            subject: match &origin.file {
                Some(path) => path.display().to_string(),
                None => format!("the standard plugin {:?}", origin.name),
            },
            hash: Some(origin.hash.clone()),
            problem: Box::new(problem),
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, subject, .. } = self;
        match &*self.problem {
            Problem::Missing(nearest) => {
                write!(f, "there is no plugin {name:?}: {subject} is missing, ")?;
                write!(f, "and no standard plugin has that name; ")?;
                match nearest {
                    Some(nearest) => write!(f, "did you mean {nearest:?}?"),
                    None => write!(f, "`penstock plugins` lists what there is"),
                }
            }
            Problem::Unreadable(why) => write!(f, "cannot read {subject}: {why}"),
            Problem::NotAFile => write!(f, "{subject} is not a regular file"),
            Problem::LeavesFolder => write!(
                f,
                "{subject} is a symbolic link that is absolute or leads out of the plugin folder; \
                 copy the file there instead"
            ),
            Problem::TooLarge => {
                let limit = ByteSize(MAX_FILE_BYTES).display().iec();
                write!(f, "{subject} is too large; the limit is {limit}")
            }
            Problem::Empty => write!(f, "{subject} is empty; it may still be being copied"),
            Problem::Truncated => write!(f, "{subject} is truncated; it may still be being copied"),
            Problem::NotWasm => write!(f, "{subject} is not WebAssembly"),
            Problem::CoreModule => write!(
                f,
                "{subject} is a core module, not a component; in Rust, build it with \
                 `--target wasm32-wasip2`"
            ),
            Problem::Unfit(why) => write!(f, "{subject} {why}"),
        }
    }
}

impl std::error::Error for LoadError {}
