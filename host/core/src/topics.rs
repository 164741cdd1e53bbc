//! What the native sources of topics have in common.

use crate::model::Error;
use crate::plugin::Purpose;

/// For a source that has both settings.
pub fn check_either(topic: &Option<String>, topics: &[String]) -> Result<(), String> {
    match topic.is_some() == topics.is_empty() {
        true => Ok(()),
        false => Err("set either `topic` or `topics`".into()),
    }
}

/// Whether a source only looks at its topics or moves them, and so joins no group and reads nothing.
pub fn only_inspects(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Inspect | Purpose::Check)
}

/// One error for all the topics that wait for a seek: the first one's, with the others' names.
pub fn needing_seek<'a>(mut stopped: impl Iterator<Item = (&'a str, &'a Error)>) -> Option<Error> {
    let mut error = stopped.next()?.1.clone();
    let others = Vec::from_iter(stopped.map(|(name, _)| name));
    if !others.is_empty() {
        error.message += &format!(". These need a seek too: {}", others.join(", "));
    }
    Some(error)
}
