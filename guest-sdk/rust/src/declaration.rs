//! What a plugin says about the outside world.

use std::time::Duration;

/// What a sink says about its destination. The default gets the cautious reading: a record may
/// replace an earlier one that had the same key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub(crate) overwrites: Option<bool>,
    pub(crate) exclusive: Vec<String>,
    pub(crate) commit_within: Option<Duration>,
    pub(crate) long_commits: Option<Duration>,
    pub(crate) schemas: bool,
}

impl Declaration {
    /// No record replaces another.
    pub fn appends() -> Self {
        Self {
            overwrites: Some(false),
            ..Self::default()
        }
    }

    /// A record replaces or deletes what was written under its [`key`](crate::Sink::key).
    pub fn overwrites() -> Self {
        Self {
            overwrites: Some(true),
            ..Self::default()
        }
    }

    /// Adds a destination that bears only one writer, which the host locks while the sink is open.
    /// A file is `file:` and the path by which the plugin opens it.
    #[must_use]
    pub fn exclusive(mut self, uri: impl Into<String>) -> Self {
        self.exclusive.push(uri.into());
        self
    }

    /// For transactions that expire: how soon after its first write one is committed, whatever the
    /// pipeline's interval.
    #[must_use]
    pub fn commit_within(mut self, time: Duration) -> Self {
        self.commit_within = Some(time);
        self
    }

    /// For a sink that makes large files: a transaction stays open for this long after its first
    /// write, however large or idle it is, unless [`is_due`](crate::Sink::is_due) or the pipeline stops.
    #[must_use]
    pub fn long_commits(mut self, interval: Duration) -> Self {
        self.long_commits = Some(interval);
        self
    }

    /// Asks for the header that names each record's [`schema`](crate::schema). Other sinks never see it.
    #[must_use]
    pub fn with_schemas(mut self) -> Self {
        self.schemas = true;
        self
    }
}

/// Something that a source reads or a sink writes. The host refuses a pipeline that would read its
/// own output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The setting that names it, at which a refusal points.
    pub setting: &'static str,
    /// Such as `file:out/orders.jsonl`. A source's may be a glob.
    pub uri: String,
}
