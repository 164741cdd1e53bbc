//! Refuses a pipeline that would read its own output until the disk is full. No plugin can see the
//! other end, so this knows the settings of the built-in ones.

use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::Value;

use crate::config::{Mismatch, Spec};
use crate::connectors::pulsar;

pub(super) fn check(source: &Spec, sink: &Spec) -> Result<(), Mismatch> {
    let text = |spec: &'_ Spec, key| {
        spec.config
            .get(key)
            .and_then(Value::as_str)
            .map(str::to_owned)
    };
    let (key, loops) = match (source.name.as_str(), sink.name.as_str()) {
        ("file-source", "file-sink") => {
            let paths = text(source, "path").zip(text(sink, "path"));
            (
                "path",
                paths.is_some_and(|(glob, file)| matches(&glob, &file)),
            )
        }
        ("topic", "topic") | ("kafka", "kafka") => {
            let several = source
                .config
                .get("topics")
                .and_then(Value::as_array)
                .into_iter()
                .flatten();
            let mut read = several.chain(source.config.get("topic"));
            let same_place = source.config.get("brokers") == sink.config.get("brokers");
            (
                "topic",
                same_place && read.any(|topic| Some(topic) == sink.config.get("topic")),
            )
        }
        ("pulsar", "pulsar") => {
            let [source, sink] = [source, sink].map(|spec| Value::from(spec.config.clone()));
            ("topic", pulsar::feeds_itself(&source, &sink))
        }
        _ => return Ok(()),
    };
    if !loops {
        return Ok(());
    }
    Err(Mismatch {
        path: vec!["config".into(), key.into()],
        message: format!(
            "the source reads this {key} too, so each record would come round again for ever; write somewhere else"
        ),
    })
}

fn matches(glob: &str, file: &str) -> bool {
    let plain = |path| -> PathBuf {
        Path::new(path)
            .components()
            .filter(|part| *part != Component::CurDir)
            .collect()
    };
    let (glob, file) = (plain(glob), plain(file));
    let options = MatchOptions {
        case_sensitive: true,
        require_literal_separator: true,
        require_literal_leading_dot: true,
    };
    glob == file
        || Pattern::new(&glob.to_string_lossy())
            .is_ok_and(|pattern| pattern.matches_path_with(&file, options))
}
