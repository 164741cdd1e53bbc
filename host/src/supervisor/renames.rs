//! Keeps a renamed pipeline file from starting again at the beginning, into the same sink.

use std::path::Path;

use penstock_core::text::hide_secrets;
use penstock_core::{DEAD_LETTERS, Error, code};
use penstock_store::{Home, Journal};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::Spec;

/// The error code of a pipeline that waits for `penstock adopt`.
pub(crate) const RENAMED: &str = "renamed";

pub(crate) fn home(file: &Path, source: &Spec, sink: &Spec) -> Home {
    // Flags and numbers tune a plugin, and may well change along with the name. Text says where.
    let end = |spec: &Spec| {
        let mut settings = spec.config.clone();
        settings.retain(|_, value| value.is_string() || value.is_array());
        let mut settings = Value::from(settings);
        // Whether these are hidden below depends on whether the plugin has been loaded.
        for scalar in &spec.scalars {
            if let Some(place) = scalar.place(&mut settings) {
                *place = format!("${{{}}}", scalar.name).into();
            }
        }
        let mut end = json!([spec.name, settings]);
        end.sort_all_objects();
        end
    };
    // Nor is a pipeline another for having a new password.
    let ends = json!([end(source), end(sink)]).to_string();
    Home {
        file: std::path::absolute(file).unwrap_or_else(|_| file.to_owned()),
        ends: hex::encode(Sha256::digest(&*hide_secrets(&ends))),
    }
}

/// Records where the pipeline runs from, unless it looks like another under a new name.
pub(super) async fn check_and_record(
    journal: &Journal,
    home: &Home,
    file: &Path,
) -> Result<(), Error> {
    let names = journal.predecessors(home).await?;
    if names.is_empty() {
        return journal.settle(home).await;
    }
    let file = file.display();
    let from = if names.len() > 1 { " --from NAME" } else { "" };
    let message = format!(
        "the state has the pipeline {} with this source and sink, whose file is gone. If {file} is \
         that file renamed, `penstock adopt {file}{from}` takes over its positions and dead letters. \
         To leave them, and write all records to the sink again, add --afresh",
        listed(&names)
    );
    Err(Error::fatal(RENAMED, message))
}

/// Gives the name of the pipeline whose state it took over.
pub(crate) async fn adopt(
    journal: Journal,
    home: &Home,
    from: Option<&str>,
) -> Result<String, Error> {
    let names = journal.predecessors(home).await?;
    let refuse = |why: String| Err(Error::fatal(code::INVALID_CONFIG, why));
    let old = match (&names[..], from) {
        ([only], None) => only,
        (_, Some(from)) if names.iter().any(|name| name == from) => from,
        ([], _) => {
            return refuse(format!(
                "there is nothing to adopt: {:?} has run with this source and sink already, or no \
                 pipeline that had them has lost its file",
                journal.name()
            ));
        }
        _ => return refuse(format!("add --from, and name {}", listed(&names))),
    };
    journal.adopt(old, &[DEAD_LETTERS], home).await?;
    Ok(old.to_owned())
}

fn listed(names: &[String]) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    names.join(" or ")
}
