use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use penstock_core::Stage;
use penstock_store::Filter;

use crate::admin::LogFormat;

/// Runs data connectors and error policy as sandboxed WebAssembly components
#[derive(Parser)]
#[command(
    name = "penstock",
    version,
    after_help = "Exit status: 0 done or stopped cleanly, 1 failed, 2 bad usage or settings."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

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
        default_value = "text",
        env = "PENSTOCK_LOG_FORMAT"
    )]
    pub log_format: LogFormat,
    /// The least level that is logged
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        default_value = "info",
        env = "PENSTOCK_LOG_LEVEL"
    )]
    pub log_level: LogLevel,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl From<LogLevel> for tracing::Level {
    fn from(level: LogLevel) -> Self {
        [Self::ERROR, Self::WARN, Self::INFO, Self::DEBUG][level as usize]
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Write an example pipeline into an empty folder
    Init {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Start a plugin project, in Rust, Python or JavaScript
    New(super::scaffold::New),
    /// Run a pipeline until its source ends, it fails, or it is told to stop
    Run {
        file: PathBuf,
        #[command(flatten)]
        listen: Listen,
    },
    /// Run every pipeline in a folder, restart failed ones, and follow edits
    Serve {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        listen: Listen,
    },
    /// Validate settings, plugins and grants, and move no data
    Check { file: PathBuf },
    /// Show state, counts, backlog, plugin versions and the last failure
    Status { file: PathBuf },
    /// Show the saved position and the last id of each topic
    Positions { file: PathBuf },
    /// Move topics, and report on each
    Seek {
        file: PathBuf,
        /// POSITION is earliest, latest, at:ID, after:ID or an RFC 3339 time
        #[arg(required = true, value_name = "TOPIC=POSITION")]
        positions: Vec<String>,
    },
    /// Keep the record at which a pipeline is stopped as a dead letter, and go on
    Skip { file: PathBuf },
    /// Let a renamed pipeline file go on from the state of its old name
    Adopt(Adopt),
    /// Copy the state folder as it is at one moment, also while pipelines run
    Backup {
        /// The copy, which is a state folder itself
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// List, replay or delete dead letters
    #[command(subcommand)]
    Dead(DeadCommand),
    /// Append the lines of standard input to an embedded topic
    Produce(Produce),
    /// Print the records of embedded topics
    Consume(Consume),
    /// Run one plugin on sample input, or check it against the contract
    Try(Box<super::trial::Try>),
    /// Show what is installed, or one plugin's settings
    Plugins { name: Option<String> },
    /// Print a JSON Schema of pipeline files, with the installed plugins' settings, for an editor
    Schema,
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct Adopt {
    pub file: PathBuf,
    /// The old name, if several pipelines with this source and sink have lost their files
    #[arg(long, value_name = "NAME")]
    pub from: Option<String>,
    /// Take over nothing, and let the file run as a new pipeline
    #[arg(long, conflicts_with = "from")]
    pub afresh: bool,
}

#[derive(Args)]
pub(super) struct Listen {
    /// Serve /metrics, /healthz and /readyz here, as in 127.0.0.1:9464
    #[arg(long = "listen", value_name = "ADDR")]
    pub address: Option<String>,
}

#[derive(Subcommand)]
pub(super) enum DeadCommand {
    /// Show dead letters, oldest first
    List(DeadList),
    /// Send dead letters again, each from the stage at which it failed
    Replay(DeadReplay),
    /// Delete dead letters
    Purge(DeadPurge),
}

#[derive(Args)]
pub(super) struct DeadList {
    pub file: PathBuf,
    #[command(flatten)]
    pub filter: FilterArgs,
    /// Show at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Count them by error code instead
    #[arg(long, conflicts_with = "limit")]
    pub count: bool,
}

#[derive(Args)]
pub(super) struct DeadReplay {
    pub file: PathBuf,
    #[command(flatten)]
    pub filter: FilterArgs,
    /// Replay at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// Show what would be replayed, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replay the letters in these edited lines of `dead list --json`, with the records given there
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Also send letters that would, or might, overwrite newer data under their key
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub(super) struct DeadPurge {
    pub file: PathBuf,
    #[command(flatten)]
    pub filter: FilterArgs,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// A flag that is repeated allows any of its values.
#[derive(Args)]
pub(super) struct FilterArgs {
    /// Only the letter with this number
    #[arg(long, value_name = "N")]
    letter: Vec<u64>,
    /// Only letters with this error code
    #[arg(long)]
    code: Vec<String>,
    /// Only letters from this stage
    #[arg(long, value_parser = stage_parser())]
    stage: Vec<Stage>,
    /// Only letters from this topic
    #[arg(long)]
    topic: Vec<String>,
    /// Only letters from this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only letters from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

impl From<FilterArgs> for Filter {
    fn from(
        FilterArgs {
            letter,
            code,
            stage,
            topic,
            since,
            until,
        }: FilterArgs,
    ) -> Self {
        Self {
            letters: letter,
            codes: code,
            stages: stage,
            topics: topic,
            since,
            until,
        }
    }
}

/// Not derived, since that would make clap part of the library's interface.
pub(super) fn stage_parser() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::ALL.map(Stage::name)).try_map(|name| {
        let stage = Stage::ALL.into_iter().find(|stage| stage.name() == name);
        stage.ok_or("there is no such stage")
    })
}

/// Room for any host name.
const MAX_INSTANCE_BYTES: usize = 253;

fn parse_instance(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match (1..=MAX_INSTANCE_BYTES).contains(&text.len()) && text.bytes().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "write 1 to {MAX_INSTANCE_BYTES} letters, digits, `-`, `_` or `.`"
        )),
    }
}

fn parse_time(text: &str) -> Result<i64, String> {
    let age = || {
        jiff::Timestamp::now()
            .checked_sub(humantime::parse_duration(text).ok()?)
            .ok()
    };
    let time = text
        .parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
        .ok()
        .or_else(age);
    time.map(jiff::Timestamp::as_millisecond)
        .ok_or_else(|| "write 2026-01-31T08:00:00Z, 2026-01-31, or an age such as 2h".into())
}

#[derive(Args)]
pub(super) struct Produce {
    /// It is created if it is missing. With --json, each line is a record as `consume --json` prints it
    pub topic: String,
    /// The longest line that is taken
    #[arg(long, value_name = "SIZE", default_value = "8MiB")]
    pub max_record_bytes: bytesize::ByteSize,
}

#[derive(Args)]
pub(super) struct Consume {
    #[arg(required = true, value_name = "TOPIC")]
    pub topics: Vec<String>,
    /// Go on from this subscription's place, and move it. Without one, all is read and nothing saved
    #[arg(long, value_name = "NAME")]
    pub subscription: Option<String>,
    /// Wait for more records, rather than end after the last
    #[arg(long)]
    pub follow: bool,
    /// End after this many records
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
}
