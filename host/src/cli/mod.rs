//! The command line. Data goes to standard output, and all else to standard error.

mod check;
mod dead;
mod explain;
mod heap;
mod input;
mod operate;
mod options;
mod plugins;
mod preview;
mod run;
mod scaffold;
mod settings_help;
mod source;
mod state;
mod status;
mod terminal;
mod topics;
mod trial;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use penstock_core::text::{printable, printable_lines};
use penstock_core::{Error, Size, code};

use self::options::{FirstRun, Options};
use self::terminal::{Exit, say_lines};
use crate::admin::{LogFormat, start_log};
use crate::config::ConfigError;
use crate::supervisor::Operation;

/// Lets the last tasks close the state database. A guest that timed out may have left a thread
/// blocked in the system for good, so the wait has an end.
const SHUTDOWN_PATIENCE: Duration = Duration::from_millis(200);

/// Runs data connectors and error policy as sandboxed WebAssembly components
#[derive(Parser)]
#[command(
    name = "penstock",
    version,
    after_help = "Exit status: 0 done or stopped cleanly, 1 failed, 2 bad usage or settings."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Write an example pipeline into an empty folder
    Init {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Start a plugin project, in Rust, Python or JavaScript
    New(scaffold::New),
    /// Bring a plugin project's copy of the SDK up to date
    Update {
        #[arg(value_name = "DIR", default_value = ".")]
        folder: PathBuf,
    },
    /// Run a pipeline until its source ends, it fails, or it is told to stop
    Run {
        file: PathBuf,
        #[command(flatten)]
        listen: run::Listen,
    },
    /// Run every pipeline in a folder, restart failed ones, and follow edits
    Serve {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// The memory to stay within, as in 512MiB [default: 3/4 of the cgroup's limit, or half of the machine's]
        #[arg(long, value_name = "SIZE", env = "PENSTOCK_MEMORY", value_parser = options::unit::<Size>)]
        memory: Option<Size>,
        #[command(flatten)]
        listen: run::Listen,
    },
    /// Serve a web page that shows a folder's pipelines, and mends their dead letters
    Console {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9465")]
        listen: String,
    },
    /// Find what would fail the first record, and move no data
    Check(check::Check),
    /// Show state, counts, rate, backlog and the last failure, of a pipeline or of a folder
    Status(status::StatusArgs),
    /// Have a pipeline commit and wait, also across restarts
    Pause {
        file: PathBuf,
        #[command(flatten)]
        first: FirstRun,
    },
    /// Have a paused pipeline go on, or a failed one try again now
    Resume { file: PathBuf },
    /// Deliver the records that transforms hold back, as the end of the input would
    Drain { file: PathBuf },
    /// Have a pipeline start over, which writes its records again
    Reset {
        file: PathBuf,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Show the saved position and the last id of each topic
    Positions {
        file: PathBuf,
        #[command(flatten)]
        first: FirstRun,
    },
    /// Move topics, and report on each
    Seek {
        file: PathBuf,
        /// POSITION is earliest, latest, at:ID, after:ID or an RFC 3339 time
        #[arg(required = true, value_name = "TOPIC=POSITION")]
        positions: Vec<String>,
        #[command(flatten)]
        first: FirstRun,
    },
    /// Keep the record at which a pipeline is stopped as a dead letter, and go on
    Skip { file: PathBuf },
    /// List the commands of a pipeline's source, or run one
    Source(source::Source),
    /// Let a renamed pipeline file go on from the state of its old name
    Adopt(state::Adopt),
    /// Copy the state folder as it is at one moment, also while pipelines run
    Backup {
        /// The copy, which is a state folder itself
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// List, replay, mend or delete dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Append the lines of standard input to an embedded topic
    Produce(topics::Produce),
    /// Print the records of embedded topics
    Consume(topics::Consume),
    /// Run one plugin on sample input, or check it against the contract
    Try(Box<trial::Try>),
    /// Show what is installed, or one plugin's settings
    Plugins { name: Option<String> },
    /// Print a JSON Schema of pipeline files, with the installed plugins' settings, for an editor
    Schema,
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `penstock` program.
pub fn main() -> ExitCode {
    let mut cli = Cli::parse();
    // These print no data of their own, so the flag can only mean their log.
    if cli.options.json && matches!(cli.command, Command::Run { .. } | Command::Serve { .. }) {
        cli.options.log_format = LogFormat::Json;
    }
    match cli.command {
        Command::Run { .. } => heap::set_up_for_one(),
        Command::Serve { .. } => heap::set_up_for_many(),
        _ => {}
    }
    start_log(cli.options.log_format, cli.options.log_level);
    let result = execute(cli.command, &cli.options);
    ExitCode::from(result.unwrap_or_else(|error| report(&error, &cli.options)) as u8)
}

fn execute(command: Command, options: &Options) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(dispatch(command, options));
    runtime.shutdown_timeout(SHUTDOWN_PATIENCE);
    result
}

async fn dispatch(command: Command, options: &Options) -> anyhow::Result<Exit> {
    match command {
        Command::Init { folder } => scaffold::init(&folder),
        Command::New(args) => scaffold::new(args),
        Command::Update { folder } => scaffold::update(&folder),
        Command::Run { file, listen } => run::run(options, &file, listen).await,
        Command::Serve {
            folder,
            memory,
            listen,
        } => {
            heap::keep_within(memory.map(|it| it.0));
            run::serve(options, &folder, listen).await
        }
        Command::Console { folder, listen } => run::console(options, &folder, &listen).await,
        Command::Check(args) => check::check(options, args).await,
        Command::Status(args) => status::status(options, args).await,
        Command::Pause { file, first } => {
            operate::order(
                options.operator_of_any(&file, &first).await?,
                Operation::Pause,
            )
            .await
        }
        Command::Resume { file } => {
            operate::order(options.operator(&file).await?, Operation::Resume).await
        }
        Command::Drain { file } => {
            operate::order(options.operator(&file).await?, Operation::Drain).await
        }
        Command::Reset { file, yes } => operate::reset(options, &file, yes).await,
        Command::Positions { file, first } => operate::positions(options, &file, &first).await,
        Command::Seek {
            file,
            positions,
            first,
        } => operate::seek(options, &file, &positions, &first).await,
        Command::Skip { file } => {
            operate::order(options.operator(&file).await?, Operation::Skip).await
        }
        Command::Source(args) => source::run(options, args).await,
        Command::Adopt(args) => state::adopt(options, args).await,
        Command::Backup { folder } => state::backup(options, &folder).await,
        Command::Dead(command) => dead::run(options, command).await,
        Command::Produce(args) => topics::produce(options, args).await,
        Command::Consume(args) => topics::consume(options, args).await,
        Command::Schema => plugins::schema(options).await,
        Command::Completions { shell } => completions(shell),
        Command::Try(args) => trial::run(options, &args).await,
        Command::Plugins { name } => plugins::plugins(options, name.as_deref()).await,
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    // Through a buffer, since the generator panics if its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "penstock", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

fn report(error: &anyhow::Error, options: &Options) -> Exit {
    // Whoever was reading, such as `head`, has all that it wants.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return Exit::Done;
    }
    let (text, exit) = match error.downcast_ref::<Error>() {
        Some(it) if it.code == code::INVALID_CONFIG => (printable(&it.message), Exit::BadUsage),
        Some(it) => (printable(&it.message), Exit::Failed),
        None if error.is::<ConfigError>() => (printable_lines(&error.to_string()), Exit::BadUsage),
        None => (printable(&format!("{error:#}")), Exit::Failed),
    };
    match options.log_format {
        LogFormat::Json => tracing::error!("{text}"),
        LogFormat::Text => say_lines(format!("error: {text}")),
    }
    exit
}
