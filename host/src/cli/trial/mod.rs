//! `try`: one plugin in the real sandbox, apart from any pipeline.

mod args;
mod conformance;
mod handler;
mod harness;
mod load;
mod records;
mod samples;
mod source;

use penstock_core::{Context, Kind, Purpose};
use penstock_store::StateFolder;
use tempfile::TempDir;

use self::args::FailureArgs;
pub(super) use self::args::Try;
use self::harness::Trial;
use self::samples::Letters;
use super::options::{Options, no_state};
use super::terminal::{Exit, say, stop_signal};
use crate::config::{ConfigError, pipeline_name};
use crate::loaded::Loaded;

pub(super) async fn run(options: &Options, args: &Try) -> anyhow::Result<Exit> {
    let (mut host, kind, step, mut loaded);
    if let Some(file) = args.pipeline_file() {
        (host, kind) = (options.pipeline(file)?.0, Kind::Transform);
        (step, loaded) = load::load_step(&host, file, args).await?;
    } else {
        host = options.host()?;
        (kind, loaded) = load::load(&host, args).await?;
        step = match kind {
            Kind::Source | Kind::Sink => kind.to_string(),
            Kind::Transform | Kind::Handler => format!("{kind}-1"),
        };
    }
    check_flags(args, kind)?;

    let letters = match args.pipeline_file().filter(|_| args.dead) {
        Some(file) => Some(Letters {
            store: options.operator(file).await?.store().await?.cloned(),
            pipeline: pipeline_name(file),
            step: step.clone(),
            after: 0,
        }),
        None => None,
    };
    let scratch = use_scratch_state(&mut loaded, kind, &host.state).await?;
    host.state = scratch.state.clone();
    let context = trial_context(&step);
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
        Kind::Transform => records::transform(&mut trial, letters).await,
        Kind::Sink => records::sink(&mut trial).await,
        Kind::Handler => handler::run(&mut trial).await,
    };
    match tried {
        Ok(()) => Ok(trial.exit),
        Err(error) => trial.report(error.downcast()?),
    }
}

/// Under a name of its own, a plugin meets nothing that a pipeline or an earlier try left anywhere.
pub(super) fn trial_context(step: &str) -> Context {
    let instance = format!("{:016x}", fastrand::u64(..));
    Context::new(
        &format!("try-{}", &instance[..8]),
        step,
        &instance,
        Purpose::Trial,
    )
}

/// A state folder that is deleted when this is dropped.
pub(super) struct Scratch {
    state: StateFolder,
    _folder: TempDir,
}

/// Keeps a native connector away from the `real` state. A source gets a copy of the topics.
pub(super) async fn use_scratch_state(
    loaded: &mut Loaded,
    kind: Kind,
    real: &StateFolder,
) -> anyhow::Result<Scratch> {
    let folder = tempfile::tempdir()?;
    let state = StateFolder::new(folder.path().to_owned());
    if let Loaded::Native(connector) = loaded {
        connector.state = state.clone();
        if connector.native.is_embedded() && kind == Kind::Source {
            let none = || ConfigError::new(no_state("are no topics", real));
            let store = real.existing().await?.ok_or_else(none)?;
            store.copy_to(folder.path()).await?;
        } else if connector.native.is_embedded() {
            say("This writes to a temporary topic; `penstock produce` writes to a real one.");
        }
    }
    Ok(Scratch {
        state,
        _folder: folder,
    })
}

/// A flag that did nothing would look as if it had been tried.
fn check_flags(args: &Try, kind: Kind) -> Result<(), ConfigError> {
    const FAILURE_FLAG: &str = "a flag that describes a failure";
    if (args.dead || args.step.is_some()) && args.pipeline_file().is_none() {
        return Err(ConfigError::new(
            "--dead and --step need a pipeline file in place of the plugin. To try a plugin on \
             dead letters, pipe `penstock dead list FILE --json` into `try PLUGIN --records`",
        ));
    }
    let takes_records = matches!(kind, Kind::Transform | Kind::Sink);
    let takes_input = takes_records || (kind == Kind::Handler && !args.conformance);
    let describes_failure = args.failure != FailureArgs::default();
    for (flag, is_given, applies) in [
        ("--as", args.role.is_some(), args.pipeline_file().is_none()),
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
