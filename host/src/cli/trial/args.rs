//! The flags of `try`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueHint};
use penstock_core::{Cause, Endpoint, Kind, Period, Size, Stage};

use crate::cli::options::{one_of, unit};
use crate::config::{parse_address, parse_endpoint, time_limit};

#[derive(Args)]
pub(crate) struct Try {
    /// A plugin's name, the path of a .wasm file, or a pipeline file whose transform is tried
    #[arg(value_hint = ValueHint::FilePath)]
    pub(super) plugin: String,
    /// The part that a native connector plays
    #[arg(long = "as", value_name = "KIND", value_parser = one_of(&[Kind::Source, Kind::Sink], Kind::name))]
    pub(super) role: Option<Kind>,
    /// Read the input from this file rather than from standard input
    #[arg(long, value_name = "FILE")]
    pub(super) input: Option<PathBuf>,
    /// Each line of input is a record as `consume --json` or `dead list --json` prints it, rather than a value
    #[arg(long)]
    pub(super) records: bool,
    /// Which of a pipeline file's transforms to try, if it has several, as in transform-2
    #[arg(long, value_name = "STEP")]
    pub(super) step: Option<String>,
    /// Try a pipeline file's transform on the dead letters that failed in it
    #[arg(long, conflicts_with_all = ["input", "records", "conformance"])]
    pub(super) dead: bool,
    /// End after this many of a source's records
    #[arg(long, value_name = "N", conflicts_with = "conformance")]
    pub(super) limit: Option<u64>,
    /// Check the plugin against the contract. A sink is written to, and a source is acknowledged
    #[arg(long)]
    pub(super) conformance: bool,
    /// With --conformance, a shell command that prints all that a sink's destination holds
    #[arg(long, value_name = "COMMAND", requires = "conformance")]
    pub(super) read_back: Option<String>,
    #[command(flatten)]
    pub(super) table: TableArgs,
    #[command(flatten)]
    pub(super) failure: FailureArgs,
}

impl Try {
    pub(super) fn pipeline_file(&self) -> Option<&Path> {
        self.plugin
            .ends_with(".toml")
            .then(|| Path::new(&self.plugin))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Settings, grants and limits, as in a pipeline file")]
pub(super) struct TableArgs {
    /// One of the plugin's settings. VALUE is text, or else TOML or JSON
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Let it read within this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub allow_read: Vec<String>,
    /// Let it read and write within this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub allow_write: Vec<String>,
    /// Let it connect here
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_endpoint)]
    pub allow_net: Vec<Endpoint>,
    /// Let it accept connections here
    #[arg(long, value_name = "IP:PORT", value_parser = parse_address)]
    pub allow_listen: Vec<SocketAddr>,
    /// Let it read this environment variable
    #[arg(long, value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// Let it write to standard output
    #[arg(long)]
    pub allow_stdout: bool,
    /// Its memory [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = unit::<Size>)]
    pub memory_limit: Option<Size>,
    /// The processor time of one call [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = limit)]
    pub cpu_limit: Option<Duration>,
    /// The wall time of one call [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = limit)]
    pub call_limit: Option<Duration>,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "The failure that a handler is given")]
pub(super) struct FailureArgs {
    /// The error's code. Without one, failures are read from the input
    #[arg(long, conflicts_with_all = ["input", "conformance"])]
    pub code: Option<String>,
    /// The failing record's value. Without one, the failure concerns no record
    #[arg(long, value_name = "TEXT", requires = "code")]
    #[arg(allow_hyphen_values = true)]
    pub value: Option<String>,
    /// [default: bad-record with --value, otherwise transient]
    #[arg(long, requires = "code", value_parser = one_of(&Cause::ALL, Cause::name))]
    pub cause: Option<Cause>,
    /// [default: write]
    #[arg(long, requires = "code", value_parser = one_of(&Stage::ALL, Stage::name))]
    pub stage: Option<Stage>,
    /// The error's message
    #[arg(long, value_name = "TEXT", requires = "code")]
    pub message: Option<String>,
    /// One of the error's details
    #[arg(long, value_name = "NAME=VALUE", requires = "code", value_parser = pair)]
    pub detail: Vec<(String, String)>,
    /// The name of the plugin that failed
    #[arg(long, value_name = "NAME", requires = "code")]
    pub failed_plugin: Option<String>,
    /// How many attempts have failed, from 1
    #[arg(long, value_name = "N", conflicts_with = "conformance", value_parser = clap::value_parser!(u32).range(1..))]
    pub attempt: Option<u32>,
    /// The time since the first of them
    #[arg(long, value_name = "TIME", conflicts_with = "conformance", value_parser = time)]
    pub elapsed: Option<Duration>,
    /// How many records have been read
    #[arg(long, value_name = "N", conflicts_with = "conformance")]
    pub records_read: Option<u64>,
    /// How many had been skipped before the first failure
    #[arg(long, value_name = "N", conflicts_with = "conformance")]
    pub records_skipped: Option<u64>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("write a name, `=` and a value"),
    }
}

fn time(text: &str) -> Result<Duration, serde_json::Error> {
    unit(text).map(|Period(time)| time)
}

fn limit(text: &str) -> anyhow::Result<Duration> {
    time_limit(unit(text)?).map_err(anyhow::Error::msg)
}
