//! Failures in a person's terms. All text that leaves here is safe for a terminal.

use std::io;
use std::path::Path;

use penstock_core::text::{excerpt, printable};
use penstock_core::{Cause, Error, Incident, Record, code};

use super::options::Options;
use super::terminal::say;
use crate::dry_run::{Rejected, Tried};

/// Enough of a record to recognise it.
const EXCERPT_CHARACTERS: usize = 200;

/// The whole of most records, and no more than a screen. `--json` cuts nothing.
const PREVIEW_CHARACTERS: usize = 4000;

/// Why a run stopped, and how to get past it.
pub(super) fn failure(
    pipeline: &str,
    file: &Path,
    options: &Options,
    incident: &Incident,
) -> String {
    let head = printable(&match incident.place() {
        Some(place) => format!("{pipeline} stopped at {place}"),
        None => format!("{pipeline} stopped"),
    });
    let text = format!("error: {head}\n{}", details(incident));
    let rule = |purpose: &str| format!("{purpose}, {}", skipping_rule(file, incident));
    let advice = if incident.message.is_some() {
        let remedy = match incident.error.cause {
            Cause::BadRecord => &rule("To keep such records as dead letters and go on"),
            _ => "The cause may lie outside the record. Mend it, and the next run begins here.",
        };
        let skip = command("skip", file, options);
        format!("{remedy}\n\nTo pass over just this record: {skip}")
    } else if incident.error.code == code::ALL_RECORDS_FAILED {
        rule("If the records really are all bad, and are to be skipped")
    } else if incident.reason == Incident::UNPROVEN {
        let rule = rule("If the error is about single records, to keep those as dead letters");
        format!("Mend the cause, and the next run begins where this one stopped.\n\n{rule}")
    } else {
        return text;
    };
    format!("{text}\n\n{advice}\n")
}

/// Prints what the sink would get of the record at `place`, or else says why it would get nothing.
pub(super) fn print_tried(options: &Options, place: &str, tried: &Tried) -> io::Result<()> {
    match &tried.error {
        Some(Rejected {
            step,
            code,
            message,
        }) => say(format!("{place}: fails at {step}: {code}: {message}")),
        None if tried.outputs.is_empty() => say(format!("{place}: filtered out")),
        None => {}
    }
    tried.outputs.iter().try_for_each(|output| {
        options.print(output, || {
            let record = output
                .clone()
                .apply_to(Record::default())
                .unwrap_or_default();
            excerpt(record.value.as_deref(), PREVIEW_CHARACTERS)
        })
    })
}

fn skipping_rule(file: &Path, incident: &Incident) -> String {
    let code = printable(&toml::Value::from(incident.error.code.as_str()).to_string());
    let mut place = shell_word(file);
    if let Some(handler) = &incident.handler {
        place += &format!(", above the handler `{}`", printable(&handler.name));
    }
    format!(
        "add this to {place}:\n\n\
         [[handler]]\nplugin = \"rules\"\nconfig = {{ rules = [{{ code = {code}, response = \"continue\" }}] }}"
    )
}

/// A command on the same pipeline, with the same folders.
pub(super) fn command(verb: &str, file: &Path, options: &Options) -> String {
    let mut command = format!("penstock {verb} {}", shell_word(file));
    for (flag, folder) in [("state", &options.state), ("plugins", &options.plugins)] {
        if let Some(folder) = folder {
            command += &format!(" --{flag} {}", shell_word(folder));
        }
    }
    command
}

/// The facts of a failure, one on each indented line.
pub(super) fn details(incident: &Incident) -> String {
    let plugin = format!("{} ({})", incident.plugin, incident.step);
    let mut lines = vec![fact("plugin", &plugin)];
    lines.extend(cause_and_message(&incident.error, incident.attempts));
    let by_default = (incident.message.as_ref()).map(|_| "no handler gave a verdict".to_owned());
    lines.extend((incident.decision().or(by_default)).map(|it| fact("decided", &it)));
    if let Some(message) = &incident.message {
        let record = excerpt(message.record.value.as_deref(), EXCERPT_CHARACTERS);
        lines.push(fact("record", &record));
    }
    with_details(lines, &incident.error)
}

/// An error alone, in the same form.
pub(super) fn error(error: &Error) -> String {
    with_details(cause_and_message(error, 1), error)
}

fn cause_and_message(error: &Error, attempts: u32) -> Vec<String> {
    let mut cause = format!("{}, {}", error.cause, error.code);
    if attempts > 1 {
        cause += &format!(", at attempt {attempts}");
    }
    vec![fact("cause", &cause), fact("message", &error.message)]
}

fn with_details(mut lines: Vec<String>, error: &Error) -> String {
    for (name, value) in &error.details {
        if name == "backtrace" {
            let labels = std::iter::once("trace").chain(std::iter::repeat(""));
            lines.extend(labels.zip(value.lines()).map(|(it, line)| fact(it, line)));
        } else {
            lines.push(fact("detail", &format!("{name} = {value}")));
        }
    }
    lines.join("\n")
}

/// One indented line, with its text in the same column as the others'.
pub(super) fn fact(label: &str, text: &str) -> String {
    format!("  {label:<8} {}", printable(text))
}

/// A path as it can be pasted into a shell.
pub(super) fn shell_word(path: &Path) -> String {
    let text = printable(&path.to_string_lossy());
    let is_plain = |character: char| character.is_alphanumeric() || "-_./".contains(character);
    match text.chars().all(is_plain) {
        true => text,
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
