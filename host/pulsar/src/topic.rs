//! Topics' names, of which Pulsar has a short and a long form.

use std::fmt;

const SCHEME: &str = "persistent://";
const DEFAULT_NAMESPACE: &str = "public/default/";
const SYSTEM_TENANT: &str = "pulsar/";
const PARTITION: &str = "-partition-";

/// Far more than any name in use, and little enough to show in an error.
const MAX_NAME_BYTES: usize = 1024;

/// A topic or one of its partitions. It is shown in its shortest form however it was written, so
/// that a sink and a source agree on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(String);

impl Topic {
    pub fn parse(name: &str) -> Result<Self, String> {
        let shown = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        if name.starts_with("non-persistent://") {
            return Err(format!(
                "{shown:?} drops messages without a trace; use a persistent topic"
            ));
        }
        let (path, counts) = match name.strip_prefix(SCHEME) {
            Some(path) => (path, &[3][..]),
            None => (name, &[1, 3][..]),
        };
        let is_part = |part: &str| {
            !part.is_empty() && part.trim() == part && !part.contains(char::is_control)
        };
        if name.len() > MAX_NAME_BYTES
            || !counts.contains(&path.split('/').count())
            || !path.split('/').all(is_part)
        {
            return Err(format!(
                "{shown:?} cannot be a topic; write NAME, TENANT/NAMESPACE/NAME or {SCHEME}TENANT/NAMESPACE/NAME"
            ));
        }
        let short = path.strip_prefix(DEFAULT_NAMESPACE).unwrap_or(path);
        Ok(Self(short.to_owned()))
    }

    /// Refuses what no record may choose.
    pub fn check_ordinary(&self) -> Result<(), String> {
        let local = self.0.rsplit('/').next().unwrap_or_default();
        if local.contains(PARTITION) {
            return Err(format!(
                "\"{self}\" has `{PARTITION}`, and so names a single partition"
            ));
        }
        if self.0.starts_with(SYSTEM_TENANT)
            || local.starts_with("__")
            || local.ends_with("__transaction_pending_ack")
        {
            return Err(format!("\"{self}\" is named as Pulsar's system topics are"));
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// As the broker wants it.
    pub fn in_full(&self) -> String {
        match self.0.contains('/') {
            true => format!("{SCHEME}{self}"),
            false => format!("{SCHEME}{DEFAULT_NAMESPACE}{self}"),
        }
    }

    /// A topic with a count of 0 is not partitioned, and stands for itself.
    pub fn partitions(&self, count: u32) -> Vec<Self> {
        let partition = |index| Self(format!("{self}{PARTITION}{index}"));
        match count {
            0 => vec![self.clone()],
            _ => (0..count).map(partition).collect(),
        }
    }

    /// The topic that this is a partition of.
    pub fn parent(&self) -> Option<&str> {
        let (parent, index) = self.0.rsplit_once(PARTITION)?;
        index.parse::<u32>().ok().map(|_| parent)
    }

    /// What this would be if its topic were made again with partitions, or without them.
    pub fn counterpart(&self) -> Option<Self> {
        match self.parent() {
            None => self.partitions(1).pop(),
            Some(parent) => Some(Self(parent.into())).filter(|it| it.partitions(1)[0] == *self),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_name_gives_the_same_topic() {
        for (forms, full) in [
            (["a", "public/default/a"], "persistent://public/default/a"),
            (["t/n/a", "persistent://t/n/a"], "persistent://t/n/a"),
        ] {
            for form in forms.into_iter().chain([full]) {
                let topic = Topic::parse(form).unwrap();
                assert_eq!((topic.name(), &*topic.in_full()), (forms[0], full));
            }
        }
        for name in [
            "",
            "n/a",
            "t//a",
            "a ",
            "a\nb",
            "persistent://a",
            "http://a",
            "non-persistent://t/n/a",
        ] {
            assert!(Topic::parse(name).is_err(), "{name:?}");
        }
    }
}
