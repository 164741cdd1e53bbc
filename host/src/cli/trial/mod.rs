//! `try`: one plugin in the real sandbox, with no pipeline file.

mod args;
mod conformance;
mod handler;
mod load;
mod records;
mod show;
mod source;

use std::io::{self, IsTerminal};

use penstock_core::text::printable;
use penstock_core::{Context, Kind, Purpose};
use penstock_store::StateFolder;
use tokio_util::sync::CancellationToken;

use self::args::FailureArgs;
pub(super) use self::args::Try;
use super::args::Options;
use super::input::{Flags, Lines};
use super::{Exit, say, stop_signal};
use crate::config::ConfigError;
use crate::host::{Host, Loaded};

/// Holds a dead letter whose record is as large as the standard plugins take by default, escaped.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// A plugin, and what it is tried with.
struct Trial<'a> {
    options: &'a Options,
    args: &'a Try,
    /// Its state folder is a temporary one.
    host: Host,
    kind: Kind,
    loaded: Loaded,
    context: Context,
    stop: CancellationToken,
}

pub(super) async fn run(options: &Options, args: &Try) -> anyhow::Result<Exit> {
    let mut host = options.host_in("".as_ref())?;
    let (kind, mut loaded) = load::load(&host, args).await?;
    check_flags(args, kind)?;

    let scratch = tempfile::tempdir()?;
    let real = std::mem::replace(&mut host.state, StateFolder::new(scratch.path().to_owned()));
    if let Loaded::Native { native, state, .. } = &mut loaded {
        *state = host.state.clone();
        if native.name == "topic" && kind == Kind::Source {
            let none = || {
                let folder = real.path.display();
                usage(format!(
                    "there are no topics in {folder}; name the state folder with --state"
                ))
            };
            let store = real.existing().await?.ok_or_else(none)?;
            store.copy_to(scratch.path()).await?;
        } else if native.name == "topic" {
            say("This writes to a temporary topic; `penstock produce` writes to a real one.");
        }
    }
    // Under a name of its own, it meets nothing that a pipeline or an earlier try left anywhere.
    let instance = format!("{:016x}", fastrand::u64(..));
    let step = match kind {
        Kind::Source | Kind::Sink => kind.to_string(),
        Kind::Transform | Kind::Handler => format!("{kind}-1"),
    };
    let pipeline = format!("try-{}", &instance[..8]);
    let context = Context::new(&pipeline, &step, &instance, Purpose::Trial);
    let trial = Trial {
        options,
        args,
        host,
        kind,
        loaded,
        context,
        stop: stop_signal()?,
    };
    match kind {
        _ if args.conformance => trial.conformance().await,
        Kind::Source => trial.source().await,
        Kind::Transform => trial.transform().await,
        Kind::Sink => trial.sink().await,
        Kind::Handler => trial.handler().await,
    }
}

/// A flag that did nothing would look as if it had been tried.
fn check_flags(args: &Try, kind: Kind) -> Result<(), ConfigError> {
    let takes_records = matches!(kind, Kind::Transform | Kind::Sink);
    let takes_input = takes_records || (kind == Kind::Handler && !args.conformance);
    let describes_failure = args.failure != FailureArgs::default();
    for (flag, is_given, applies) in [
        ("--limit", args.limit.is_some(), kind == Kind::Source),
        ("--input", args.input.is_some(), takes_input),
        ("--records", args.records, takes_records),
        ("--read-back", args.read_back.is_some(), kind == Kind::Sink),
        (
            "a flag that describes a failure",
            describes_failure,
            kind == Kind::Handler,
        ),
    ] {
        if is_given && !applies {
            let plugin = &args.plugin;
            return Err(usage(format!(
                "`{plugin}` is a {kind}, so {flag} would do nothing here; remove it"
            )));
        }
    }
    Ok(())
}

impl Trial<'_> {
    /// `wanted` is what a person at a terminal is asked for.
    async fn input(&self, wanted: &str) -> Result<Lines, ConfigError> {
        let flags = Flags {
            json: "--records",
            limit: None,
        };
        let Some(path) = &self.args.input else {
            if io::stdin().is_terminal() {
                say(&format!("Type {wanted}. Ctrl-D ends the input."));
            }
            return Ok(Lines::new(tokio::io::stdin(), MAX_LINE_BYTES, flags));
        };
        match tokio::fs::File::open(path).await {
            Ok(file) => Ok(Lines::new(file, MAX_LINE_BYTES, flags)),
            Err(error) => Err(usage(format!("cannot read {}: {error}", path.display()))),
        }
    }
}

fn usage(message: impl AsRef<str>) -> ConfigError {
    ConfigError(printable(message.as_ref()))
}
