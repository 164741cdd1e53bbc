//! `source`, which lists and runs the commands of a pipeline's source.

use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use penstock_core::SourceCommand;
use penstock_core::text::{hide_secrets, printable, printable_lines, suggest};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::options::{FirstRun, Options};
use super::terminal::{Exit, confirm, say};
use crate::config::ConfigError;
use crate::supervisor::{Answer, OTHER_VERSION, Operation, refusal_while_running};

#[derive(Args)]
pub(super) struct Source {
    file: PathBuf,
    /// Without one, the commands are listed
    command: Option<String>,
    #[arg(value_name = "ARGS")]
    arguments: Vec<String>,
    /// Run a command that destroys something without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    first: FirstRun,
}

pub(super) async fn run(options: &Options, args: Source) -> anyhow::Result<Exit> {
    let is_new = args.first.is_new || args.command.is_none();
    let operator = options
        .operator_of_any(&args.file, &FirstRun { is_new })
        .await?;
    // A question may follow, at which Ctrl-C has to end the process.
    let ask = |operation| operator.perform(operation, || Ok(CancellationToken::new()));
    let Answer::Commands(commands) = ask(Operation::Commands).await? else {
        bail!(OTHER_VERSION)
    };
    let Some(name) = args.command else {
        return list(options, &commands);
    };
    let Some(command) = commands.iter().find(|command| command.name == name) else {
        let advice = suggest(&name, commands.iter().map(|it| it.name.as_str()));
        bail!(ConfigError::new(printable(&format!(
            "the source has no command `{name}`; {advice}"
        ))));
    };
    if command.destructive && !args.yes {
        // Nobody is asked to confirm what would then be refused.
        if operator.status().await?.pid.is_some() {
            bail!(refusal_while_running(&name));
        }
        let summary = command.summary.trim_end_matches('.');
        confirm(&format!("`{name}` cannot be undone ({summary})"))?;
    }
    let Answer::Command(output) = ask(Operation::Command(name, args.arguments)).await? else {
        bail!(OTHER_VERSION)
    };
    let line = json!({ "output": hide_secrets(&output) });
    options.print(&line, || printable_lines(&output))?;
    Ok(Exit::Done)
}

fn list(options: &Options, commands: &[SourceCommand]) -> anyhow::Result<Exit> {
    let synopsis = |it: &SourceCommand| format!("{} {}", it.name, it.usage);
    let width = commands.iter().map(|it| synopsis(it).len()).max();
    let Some(width) = width else {
        say("this source has no commands");
        return Ok(Exit::Done);
    };
    for command in commands {
        let mut line = format!("{:width$}  {}", synopsis(command), command.summary);
        line.extend(command.destructive.then_some(" (destructive)"));
        options.print_line(command, line)?;
    }
    Ok(Exit::Done)
}
