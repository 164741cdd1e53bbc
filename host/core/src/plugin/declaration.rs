//! What a source or sink says about the outside world.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use glob::{MatchOptions, Pattern};

/// The settings of a native source or sink.
pub trait Settings: serde::de::DeserializeOwned + schemars::JsonSchema {
    /// What the schema cannot say.
    fn check(&self) -> Result<(), String>;

    /// What a source with these settings reads, or a sink writes. They have passed the check.
    fn locations(&self) -> Vec<Location>;
}

/// What a sink says about its destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// Whether one record can replace another.
    pub mode: WriteMode,
    /// The destinations that bear only one writer, as URIs. A file is `file:` and its path.
    pub exclusive: Vec<String>,
    /// For transactions that expire: how soon after its first write one is committed, whatever the
    /// pipeline's interval.
    pub commit_within: Option<Duration>,
    /// For a sink that makes large files: a transaction stays open for this long after its first
    /// write, however large or idle it is, unless `Sink::is_due` or the pipeline stops.
    pub long_commits: Option<Duration>,
    /// It wants the header that names each record's schema. Other sinks never see that.
    pub schemas: bool,
}

/// What a write does to the records before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    /// The cautious reading: a record may replace an earlier one that had the same key.
    #[default]
    Unknown,
    /// No record replaces another.
    Appends,
    /// A record replaces or deletes what was written under its key.
    Overwrites,
}

impl Declaration {
    /// See [`WriteMode::Appends`].
    pub fn appends() -> Self {
        Self {
            mode: WriteMode::Appends,
            ..Self::default()
        }
    }

    /// See [`WriteMode::Overwrites`].
    pub fn overwrites() -> Self {
        Self {
            mode: WriteMode::Overwrites,
            ..Self::default()
        }
    }

    /// Adds a destination that the host locks while the sink is open.
    pub fn exclusive(mut self, uri: impl Into<String>) -> Self {
        self.exclusive.push(uri.into());
        self
    }

    /// Sets [`commit_within`](field@Self::commit_within).
    pub fn commit_within(mut self, time: Duration) -> Self {
        self.commit_within = Some(time);
        self
    }

    /// Sets [`long_commits`](field@Self::long_commits).
    pub fn long_commits(mut self, interval: Duration) -> Self {
        self.long_commits = Some(interval);
        self
    }

    /// Sets [`schemas`](Self::schemas).
    pub fn with_schemas(mut self) -> Self {
        self.schemas = true;
        self
    }
}

/// Something that a source reads or a sink writes, as its settings tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The setting that names it.
    pub setting: String,
    /// A source's may be a glob.
    pub uri: String,
}

impl Location {
    /// As the last part of a sink's URI: whichever topic there a record was read from.
    pub const SOURCE_TOPIC: &str = "{{ $topic }}";

    /// The place `uri`, which the setting `setting` names.
    pub fn new(setting: &str, uri: String) -> Self {
        let setting = setting.to_owned();
        Self { setting, uri }
    }

    /// Whether a source that reads this would read what is written there.
    pub fn covers(&self, written: &Self) -> bool {
        if let Some(parent) = written.uri.strip_suffix(Self::SOURCE_TOPIC)
            && parent.ends_with([':', '/'])
            && let Some(topic) = self.uri.strip_prefix(parent)
        {
            return !topic.contains('/');
        }
        let options = MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        let ((our_scheme, ours), (scheme, path)) = (self.parts(), written.parts());
        let matches = |glob: Pattern| glob.matches_path_with(&path, options);
        our_scheme == scheme
            && (ours == path || Pattern::new(&ours.to_string_lossy()).is_ok_and(matches))
    }

    /// The scheme, and the rest as a path with no `.` and no repeated slash.
    fn parts(&self) -> (&str, PathBuf) {
        let (scheme, path) = self.uri.split_once(':').unwrap_or(("", &self.uri));
        let parts = Path::new(path).components();
        let plain = parts.filter(|part| *part != Component::CurDir);
        (scheme, plain.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_covers_what_its_glob_matches_in_its_own_scheme() {
        for (read, written, covers) in [
            ("disk:./in/*", "disk:in/out.jsonl", true),
            ("disk:in/*", "disk:in/deeper/out", false),
            ("disk:in/*", "disk:in/.hidden", false),
            ("disk:in/*", "other:in/out", false),
            ("db://h/a", "db://h/{{ $topic }}", true),
            ("db://h/a", "db://h/copy-{{ $topic }}", false),
            ("db://h/a", "db://other/{{ $topic }}", false),
            ("db://h/copy-a", "db://h/copy-{{ $topic }}", false),
            ("db://[::1]:1/a", "db://[::1]:1/a", true),
        ] {
            let [read, written] = [read, written].map(|uri| Location::new("path", uri.into()));
            assert_eq!(read.covers(&written), covers, "{read:?} {written:?}");
        }
    }
}
