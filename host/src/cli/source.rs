//! `source`, which lists and runs the commands of a pipeline's source.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::Args;
use penstock_core::SourceCommand;
use penstock_core::text::{hide_secrets, printable, printable_lines, suggest};
use serde_json::json;

use super::console::{Exit, say};
use super::operate::{OTHER_VERSION, perform};
use super::options::Options;
use crate::config::ConfigError;
use crate::supervisor::{Answer, Operation, refusal_while_running};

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
}

pub(super) async fn run(options: &Options, args: Source) -> anyhow::Result<Exit> {
    let ask = |operation| perform(options, &args.file, operation);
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
        if matches!(ask(Operation::Status).await?, Answer::Status(it) if it.pid.is_some()) {
            bail!(refusal_while_running(&name));
        }
        ensure!(confirms(command)?, "nothing was done");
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

fn confirms(SourceCommand { name, summary, .. }: &SourceCommand) -> anyhow::Result<bool> {
    let what = printable(&format!(
        "`{name}` cannot be undone ({})",
        summary.trim_end_matches('.')
    ));
    let unattended = ConfigError::new(format!("{what}; add --yes to run it"));
    ensure!(io::stdin().is_terminal(), unattended);
    write!(io::stderr(), "{what}. Go on? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
