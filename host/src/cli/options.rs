//! The flags that every command takes, and what follows from them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use penstock_core::Error;
use penstock_core::text::{json_line, printable};
use penstock_store::StateFolder;
use serde::Serialize;
use tracing::{Level, warn};

use super::terminal::say;
use crate::admin::LogFormat;
use crate::config::{ConfigError, pipeline_name};
use crate::host::Host;
use crate::supervisor::Operator;

/// Room for any host name.
const MAX_INSTANCE_BYTES: usize = 253;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(super) struct Options {
    /// The plugin folder [default: plugins beside the pipeline file]
    #[arg(long, global = true, value_name = "DIR")]
    pub plugins: Option<PathBuf>,
    /// The state folder [default: .penstock beside the pipeline file]
    #[arg(long, global = true, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Tells this copy of a pipeline from the others [default: random, and saved with the state]
    #[arg(long, global = true, value_name = "NAME", env = "PENSTOCK_INSTANCE", value_parser = parse_instance)]
    pub instance: Option<String>,
    /// Print data as JSON Lines
    #[arg(long, global = true)]
    pub json: bool,
    /// The form of the log, on standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "PENSTOCK_LOG_FORMAT"
    )]
    #[arg(default_value = "text")]
    pub log_format: LogFormat,
    /// The least level that is logged
    #[arg(long, global = true, value_name = "LEVEL", env = "PENSTOCK_LOG_LEVEL")]
    #[arg(default_value = "info", value_parser = level_parser())]
    pub log_level: Level,
}

/// For a command that can also prepare a pipeline's first run.
#[derive(Args)]
pub(super) struct FirstRun {
    /// The pipeline has yet to run with this --state, and that is no mistake
    #[arg(long = "new")]
    pub is_new: bool,
}

impl Options {
    /// For a command that names no pipeline.
    pub fn host(&self) -> Result<Host, Error> {
        self.host_in(Path::new(""))
    }

    pub fn host_in(&self, folder: &Path) -> Result<Host, Error> {
        let mut builder = Host::builder(folder);
        if let Some(plugins) = &self.plugins {
            if !plugins.is_dir() {
                let plugins = plugins.display();
                warn!("--plugins {plugins} is not a folder, so only built-in plugins are found");
            }
            builder = builder.plugins(plugins);
        }
        if let Some(state) = &self.state {
            builder = builder.state(state);
        }
        let mut host = builder.build()?;
        host.instance.clone_from(&self.instance);
        Ok(host)
    }

    /// Its host and its name. A mistyped path must not look like a pipeline that has never run.
    pub fn pipeline(&self, file: &Path) -> anyhow::Result<(Host, String)> {
        if !file.is_file() {
            let advice = if file.is_dir() {
                "is a folder; name a pipeline file, or use `penstock serve`"
            } else if file.exists() {
                "is not a regular file; save the pipeline in one, since its name and folder hold its state"
            } else {
                "does not exist; name a pipeline file"
            };
            bail!(ConfigError::new(format!("{} {advice}", file.display())));
        }
        let host = self.host_in(file.parent().unwrap_or(Path::new("")))?;
        Ok((host, pipeline_name(file)))
    }

    /// For a command on what is saved of a pipeline.
    pub async fn operator(&self, file: &Path) -> anyhow::Result<Operator> {
        self.known_operator(file, "").await
    }

    pub async fn operator_of_any(&self, file: &Path, first: &FirstRun) -> anyhow::Result<Operator> {
        match first.is_new {
            true => Ok(Operator::new(self.pipeline(file)?.0, file)),
            false => {
                self.known_operator(file, ", or add --new if it has yet to run")
                    .await
            }
        }
    }

    async fn known_operator(&self, file: &Path, advice: &str) -> anyhow::Result<Operator> {
        let operator = Operator::new(self.pipeline(file)?.0, file);
        if !operator.is_known().await? {
            let what = format!("the pipeline {:?}", operator.name);
            self.doubt_state(&operator.host.state, &what, advice)?;
        }
        Ok(operator)
    }

    /// For every pipeline of a folder.
    pub async fn host_of_all(&self, folder: &Path) -> anyhow::Result<Host> {
        let host = self.host_in(folder)?;
        let unlisted = |why| ConfigError::new(format!("cannot list {}: {why}", folder.display()));
        let all = Operator::all(&host).map_err(unlisted)?;
        for operator in &all {
            if operator.is_known().await? {
                return Ok(host);
            }
        }
        if !(all.is_empty() && host.state.exists()) {
            self.doubt_state(
                &host.state,
                &format!("any pipeline in {}", folder.display()),
                "",
            )?;
        }
        Ok(host)
    }

    /// A folder that was named is taken to be the wrong one. The default one may well be empty.
    fn doubt_state(&self, state: &StateFolder, what: &str, advice: &str) -> anyhow::Result<()> {
        let folder = state.path.display();
        let finding = match state.exists() {
            true => format!("the state folder {folder} has nothing of {what}"),
            false => format!("there is no state in {folder}, so nothing is known of {what}"),
        };
        if self.state.is_some() {
            bail!("{finding}; give the --state that it runs with{advice}");
        }
        say(format!(
            "note: {finding}. If it has run elsewhere, name that folder with --state"
        ));
        Ok(())
    }

    /// Prints one item of data: as JSON with `--json`, and otherwise as `text`, which is safe.
    pub fn print(&self, item: &impl Serialize, text: impl FnOnce() -> String) -> io::Result<()> {
        let line = if self.json { json_line(item) } else { text() };
        writeln!(io::stdout(), "{line}")
    }

    /// Likewise, where the text is one line that is yet to be made safe.
    pub fn print_line(&self, item: &impl Serialize, line: String) -> io::Result<()> {
        self.print(item, || printable(&line))
    }
}

/// For a command that needs `what` from a state folder that has never been used.
pub(super) fn no_state(what: &str, state: &StateFolder) -> String {
    let folder = state.path.display();
    format!("there {what} in {folder}; name the state folder with --state")
}

/// Takes one of `values` by its name. To derive this would make clap part of the library's interface.
pub(super) fn one_of<T: Copy + Send + Sync + 'static>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).map(move |given| {
        let found = values.iter().find(|&&value| name(value) == given);
        *found.expect("clap admits only these names")
    })
}

fn level_parser() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|name| name.parse())
}

fn parse_instance(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match (1..=MAX_INSTANCE_BYTES).contains(&text.len()) && text.bytes().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "write 1 to {MAX_INSTANCE_BYTES} letters, digits, `-`, `_` or `.`"
        )),
    }
}

/// Parses a size or a duration as a pipeline file has it.
pub(super) fn unit<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}
