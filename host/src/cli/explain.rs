//! Failures in a person's terms. All text that leaves here is safe for a terminal.

use std::path::Path;

use penstock_core::text::{excerpt, printable};
use penstock_core::{Cause, Error, Incident, code};

use super::args::Options;

/// Enough of a record to recognise it.
const EXCERPT_CHARACTERS: usize = 200;

/// Why a run stopped, and how to get past it.
pub(super) fn failure(
    pipeline: &str,
    file: &Path,
    options: &Options,
    incident: &Incident,
) -> String {
    let place = incident
        .place()
        .map(|place| format!(" at {place}"))
        .unwrap_or_default();
    let mut text = format!(
        "error: {}\n{}",
        printable(&format!("{pipeline} stopped{place}")),
        details(incident)
    );
    let rule = |purpose: &str| {
        let code = printable(&toml::Value::from(incident.error.code.as_str()).to_string());
        let order = incident
            .handler
            .as_ref()
            .map(|handler| format!(", above the handler `{}`", printable(&handler.name)));
        format!(
            "\n\n{purpose}, add this to {}{}:\n\n\
             [[handler]]\nplugin = \"rules\"\nconfig = {{ rules = [{{ code = {code}, response = \"continue\" }}] }}",
            shell_word(file),
            order.unwrap_or_default()
        )
    };
    if incident.message.is_none() {
        if incident.error.code == code::ALL_RECORDS_FAILED {
            text += &rule("If the records really are all bad, and are to be skipped");
        } else if incident.reason == Incident::UNPROVEN {
            text += "\n\nMend the cause, and the next run begins where this one stopped.";
            text += &rule("If the error is about single records, to keep those as dead letters");
        } else {
            return text;
        }
        return text + "\n";
    }
    text += &match incident.error.cause {
        Cause::BadRecord => rule("To keep such records as dead letters and go on"),
        _ => "\n\nThe cause may lie outside the record. Mend it, and the next run begins here."
            .into(),
    };
    text + &format!(
        "\n\nTo pass over just this record: {}\n",
        command("skip", file, options)
    )
}

/// A command on the same pipeline, with the same folders.
pub(super) fn command(verb: &str, file: &Path, options: &Options) -> String {
    let folders = [("state", &options.state), ("plugins", &options.plugins)];
    let flags = folders
        .iter()
        .filter_map(|(flag, folder)| Some(format!(" --{flag} {}", shell_word(folder.as_ref()?))));
    format!(
        "penstock {verb} {}{}",
        shell_word(file),
        flags.collect::<String>()
    )
}

/// The facts of a failure, one on each indented line.
pub(super) fn details(incident: &Incident) -> String {
    let Incident {
        error,
        plugin,
        step,
        attempts,
        ..
    } = incident;
    let tries = if *attempts > 1 {
        format!(", at attempt {attempts}")
    } else {
        String::new()
    };
    let mut lines = vec![
        ("plugin", printable(&format!("{plugin} ({step})"))),
        (
            "cause",
            printable(&format!("{}, {}{tries}", error.cause, error.code)),
        ),
        ("message", printable(&error.message)),
    ];
    let by_default = incident
        .message
        .is_some()
        .then(|| "no handler gave a verdict".to_owned());
    lines.extend(
        incident
            .decision()
            .or(by_default)
            .map(|decision| ("decided", printable(&decision))),
    );
    lines.extend(incident.message.as_ref().map(|message| {
        (
            "record",
            excerpt(message.record.value.as_deref(), EXCERPT_CHARACTERS),
        )
    }));
    labelled(lines, error)
}

/// An error alone, in the same form.
pub(super) fn error(error: &Error) -> String {
    let cause = printable(&format!("{}, {}", error.cause, error.code));
    labelled(
        vec![("cause", cause), ("message", printable(&error.message))],
        error,
    )
}

/// These lines, and below them the error's details.
fn labelled(mut lines: Vec<(&str, String)>, error: &Error) -> String {
    for (name, value) in &error.details {
        match name.as_str() {
            "backtrace" => lines.extend(
                value
                    .lines()
                    .enumerate()
                    .map(|(index, line)| (if index == 0 { "trace" } else { "" }, printable(line))),
            ),
            _ => lines.push(("detail", printable(&format!("{name} = {value}")))),
        }
    }
    lines
        .iter()
        .map(|(label, text)| format!("  {label:<8} {text}"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// A path as it can be pasted into a shell.
pub(super) fn shell_word(path: &Path) -> String {
    let text = printable(&path.to_string_lossy());
    let plain = text
        .chars()
        .all(|character| character.is_alphanumeric() || "-_./".contains(character));
    if plain {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
