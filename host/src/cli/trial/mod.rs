//! `try`: one plugin in the real sandbox, with no pipeline file.

mod args;
mod conformance;
mod handler;
mod harness;
mod load;
mod records;
mod source;

use penstock_core::{Context, Kind, Purpose};
use penstock_store::StateFolder;

use self::args::FailureArgs;
pub(super) use self::args::Try;
use self::harness::Trial;
use super::console::{Exit, say, stop_signal};
use super::options::{Options, no_state};
use crate::config::ConfigError;
use crate::loaded::Loaded;

pub(super) async fn run(options: &Options, args: &Try) -> anyhow::Result<Exit> {
    let mut host = options.host()?;
    let (kind, mut loaded) = load::load(&host, args).await?;
    check_flags(args, kind)?;

    let scratch = tempfile::tempdir()?;
    let real = std::mem::replace(&mut host.state, StateFolder::new(scratch.path().to_owned()));
    if let Loaded::Native(connector) = &mut loaded {
        connector.state = host.state.clone();
        if connector.native.is_embedded() && kind == Kind::Source {
            let none = || ConfigError::new(no_state("are no topics", &real));
            let store = real.existing().await?.ok_or_else(none)?;
            store.copy_to(scratch.path()).await?;
        } else if connector.native.is_embedded() {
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
    let mut trial = Trial {
        options,
        args,
        host,
        kind,
        loaded,
        context,
        stop: stop_signal()?,
        counts: Vec::new(),
        exit: Exit::Done,
    };
    let tried = match kind {
        _ if args.conformance => conformance::run(&mut trial).await,
        Kind::Source => source::run(&mut trial).await,
        Kind::Transform => records::transform(&mut trial).await,
        Kind::Sink => records::sink(&mut trial).await,
        Kind::Handler => handler::run(&mut trial).await,
    };
    match tried {
        Ok(()) => Ok(trial.exit),
        Err(error) => trial.report(error.downcast()?),
    }
}

/// A flag that did nothing would look as if it had been tried.
fn check_flags(args: &Try, kind: Kind) -> Result<(), ConfigError> {
    const FAILURE_FLAG: &str = "a flag that describes a failure";
    let takes_records = matches!(kind, Kind::Transform | Kind::Sink);
    let takes_input = takes_records || (kind == Kind::Handler && !args.conformance);
    let describes_failure = args.failure != FailureArgs::default();
    for (flag, is_given, applies) in [
        ("--limit", args.limit.is_some(), kind == Kind::Source),
        ("--input", args.input.is_some(), takes_input),
        ("--records", args.records, takes_records),
        ("--read-back", args.read_back.is_some(), kind == Kind::Sink),
        (FAILURE_FLAG, describes_failure, kind == Kind::Handler),
    ] {
        if is_given && !applies {
            let plugin = &args.plugin;
            return Err(ConfigError::new(format!(
                "`{plugin}` is a {kind}, so {flag} would do nothing here; remove it"
            )));
        }
    }
    Ok(())
}
