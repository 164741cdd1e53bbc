//! The one task that decides what happens to a pipeline: it starts, interrupts and restarts it.

use std::time::Duration;

use humantime::format_duration;
use penstock_core::text::json_line;
use penstock_core::{Error, Incident, Stage, code};
use penstock_engine::{Controls, Halt};
use penstock_store::Journal;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::operations::{self, Answer, Operation};
use super::reload::{Change, Reloader};
use super::renames::{self, RENAMED};
use super::socket::{ControlSocket, Request};
use super::status::Report;
use super::{Job, Mode, State, Topology, commands, letters};

/// A failed pipeline restarts after the first of these, doubling to the second while it gets nowhere.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// What a stop allows beyond one stuck call, to commit the records before it and close.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Supervisor {
    // The socket goes before the journal's lock does, so that it cannot take a successor's with it.
    socket: ControlSocket,
    journal: Journal,
    job: Job,
    reloader: Reloader,
    /// A change or a `skip` reached this run. If the run fails, that may have come a moment too
    /// late to cure it, so it starts again without a delay.
    was_changed: bool,
}

enum RunEnd {
    Ended(Result<(), Halt>),
    /// It was stopped for a request or an edit, and is to go on.
    Interrupted(Option<Box<Request>>),
    /// It was stopped because its grants are no longer allowed.
    Forbidden,
}

/// What ended a wait between two runs.
enum Wakeup {
    Time,
    Event,
}

/// Keeps a pipeline running until it is told to stop. Another process may hold it for now.
pub(super) async fn supervise(job: Job) {
    let (pipeline, mut delay) = (job.name(), MIN_BACKOFF);
    while !job.stop.is_cancelled() {
        let served = async { Supervisor::claim(job.clone()).await?.serve().await };
        let Err(error) = served.await else {
            info!(pipeline, "stopped: {}", job.status.counts());
            continue;
        };
        let incident = host_incident("start", error);
        let outlook = format!("; trying again in {}", format_duration(delay));
        incident.log_failure(pipeline, &outlook);
        job.status.ended(State::Failed, Some(*incident));
        job.stop.run_until_cancelled(sleep(delay)).await;
        delay = MAX_BACKOFF.min(delay * 2);
    }
}

impl Supervisor {
    /// Takes the pipeline's lock, and starts to answer on its socket.
    pub async fn claim(job: Job) -> Result<Self, Error> {
        let journal = job.host.journal(job.name()).await?;
        let saved: Option<Report> = journal.store().report(job.name()).await?;
        job.status.set_last_failure(saved.and_then(|it| it.failure));
        let ledger = journal.store().ledger(job.name()).await?;
        job.status.set_paused(ledger.is_some_and(|it| it.is_paused));
        Ok(Self {
            socket: ControlSocket::bind(journal.store().clone(), job.status.clone())?,
            journal,
            reloader: Reloader::new(job.clone()),
            job,
            was_changed: false,
        })
    }

    pub async fn run_once(mut self, topology: &mut Topology) -> Result<(), Halt> {
        let end = self.run(topology).await;
        end.expect("only `serve` finds a pipeline forbidden")
    }

    /// Fails only to let go of a pipeline that waits for `adopt`, which needs its lock.
    async fn serve(mut self) -> Result<(), Error> {
        info!(pipeline = self.job.name(), "starting");
        let (mut topology, mut delay) = (None, MIN_BACKOFF);
        while !self.job.stop.is_cancelled() {
            let (started, before) = (Instant::now(), self.job.status.counts());
            let end = self.load_and_run(&mut topology).await;
            let (pipeline, counts) = (self.job.name(), self.job.status.counts());
            if self.was_changed || counts.read > before.read || started.elapsed() > MAX_BACKOFF {
                delay = MIN_BACKOFF;
            }
            let restart_at = match end {
                None => continue,
                Some(Ok(())) => {
                    info!(pipeline, "finished: {counts}");
                    None
                }
                Some(Err(Halt::Stopped)) => break,
                Some(Err(Halt::Failed(incident))) if self.job.stop.is_cancelled() => {
                    incident.log_failure(pipeline, "");
                    break;
                }
                Some(Err(Halt::Failed(incident))) if incident.error.code == RENAMED => {
                    return Err(incident.error);
                }
                Some(Err(Halt::Failed(incident))) if self.was_changed => {
                    incident.log_failure(pipeline, "; restarting now");
                    continue;
                }
                Some(Err(Halt::Failed(incident))) => {
                    let outlook = format!("; restarting in {}", format_duration(delay));
                    incident.log_failure(pipeline, &outlook);
                    Some(Instant::now() + delay)
                }
            };
            delay = match self.wait(restart_at, &mut topology).await {
                Wakeup::Time => MAX_BACKOFF.min(delay * 2),
                Wakeup::Event => MIN_BACKOFF,
            };
        }
        Ok(())
    }

    /// `None` if there is no end to report, and the file has to be read afresh.
    async fn load_and_run(&mut self, topology: &mut Option<Topology>) -> Option<Result<(), Halt>> {
        self.was_changed = false;
        let stop = &self.job.stop;
        let mut loaded = match topology.take() {
            Some(topology) => topology,
            None => match stop.run_until_cancelled(self.reloader.read()).await? {
                Ok(read) => read,
                Err(error) => {
                    let error = Error::fatal(code::INVALID_CONFIG, error.summary());
                    return Some(self.end(host_failure("start", error)).await);
                }
            },
        };
        let end = self.run(&mut loaded).await?;
        *topology = Some(loaded);
        Some(end)
    }

    /// Runs through interruptions and refused changes, to an end. `None` if it is forbidden.
    async fn run(&mut self, topology: &mut Topology) -> Option<Result<(), Halt>> {
        let end = loop {
            let (file, journal) = (&self.job.file, &mut self.journal);
            if let Err(error) = renames::check_and_record(journal, &topology.home(file), file).await
            {
                break host_failure("start", error);
            }
            journal.max_letter_bytes = topology.policy.max_letter_bytes;
            let end = match self.job.status.is_paused() {
                true => self.hold(topology).await,
                false => self.run_to_interruption(topology).await,
            };
            match end {
                RunEnd::Ended(end) => break end,
                RunEnd::Forbidden => return None,
                RunEnd::Interrupted(None) => {}
                RunEnd::Interrupted(Some(request)) => {
                    _ = self.perform(*request, Some(topology)).await
                }
            }
            if self.job.stop.is_cancelled() {
                break Err(Halt::Stopped);
            }
        };
        Some(self.end(end).await)
    }

    /// While the pipeline is paused. Its source and sink are closed.
    async fn hold(&mut self, topology: &mut Topology) -> RunEnd {
        self.job.status.loaded(topology);
        self.save_report().await;
        info!(pipeline = self.job.name(), "paused until `penstock resume`");
        let stop = self.job.stop.clone();
        while self.job.status.is_paused() {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(request) = self.socket.requests.recv() => {
                    self.perform(request, Some(topology)).await;
                }
                Ok(()) = self.job.changes.changed() => {
                    let change = stop.run_until_cancelled(self.reloader.reload(topology, None)).await;
                    if change == Some(Change::Forbidden) {
                        return RunEnd::Forbidden;
                    }
                }
            }
        }
        RunEnd::Interrupted(None)
    }

    async fn run_to_interruption(&mut self, topology: &mut Topology) -> RunEnd {
        self.was_changed = false;
        self.job.status.started(topology);
        self.save_report().await;
        let (stats, stop) = (self.job.status.stats.clone(), self.job.stop.clone());
        let (opens, interrupt) = (stats.readings().opens, stop.child_token());
        let has_opened = || stats.readings().opens > opens;
        let (plugins, commit) = (topology.plugins(), topology.policy.commit);
        let journal = self.journal.clone();
        let (controls, run) = plugins.start(journal, commit, stats.clone(), interrupt.clone());
        let mut run = std::pin::pin!(join(tokio::spawn(run), &stop, topology.call_limit()));
        let interruption = loop {
            tokio::select! {
                biased;
                end = &mut run => {
                    if has_opened() {
                        self.reloader.mark_good(topology);
                    } else if let Err(Halt::Failed(incident)) = &end
                        && self.reloader.roll_back(topology, incident)
                    {
                        // Whatever came along with the refused change gets a try of its own.
                        self.job.changes.mark_changed();
                        return RunEnd::Interrupted(None);
                    }
                    return RunEnd::Ended(end);
                }
                Some(request) = self.socket.requests.recv(), if !stop.is_cancelled() => {
                    if request.operation.needs_rest() {
                        if has_opened() {
                            self.reloader.mark_good(topology);
                        }
                        break RunEnd::Interrupted(Some(Box::new(request)));
                    }
                    self.was_changed |= self.perform_live(request, topology, &controls).await;
                }
                Ok(()) = self.job.changes.changed(), if !stop.is_cancelled() => {
                    let before = topology.clone();
                    let reload = self.reloader.reload(topology, Some(&controls));
                    let change = stop.run_until_cancelled(reload).await.unwrap_or(Change::None);
                    self.was_changed |= change > Change::None;
                    if has_opened() {
                        let running = if change < Change::Restart { &*topology } else { &before };
                        self.reloader.mark_good(running);
                    }
                    match change {
                        Change::Forbidden => break RunEnd::Forbidden,
                        // In `run`, this means that the run has ended by itself.
                        Change::Restart if self.job.mode == Mode::Serve => break RunEnd::Interrupted(None),
                        _ => {}
                    }
                }
            }
        };
        interrupt.cancel();
        match run.await {
            end if stop.is_cancelled() => RunEnd::Ended(end),
            _ => interruption,
        }
    }

    /// Waits until the pipeline should run again. `until` is set if it has failed.
    async fn wait(&mut self, until: Option<Instant>, topology: &mut Option<Topology>) -> Wakeup {
        let stop = self.job.stop.clone();
        loop {
            let wake = tokio::select! {
                biased;
                () = stop.cancelled() => true,
                Some(request) = self.socket.requests.recv() => self.perform(request, topology.as_ref()).await,
                Ok(()) = self.job.changes.changed() => {
                    let change = stop.run_until_cancelled(self.reload_at_rest(topology)).await;
                    let least = if until.is_some() { Change::Touched } else { Change::Restart };
                    change >= Some(least)
                }
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return Wakeup::Time,
            };
            if wake {
                return Wakeup::Event;
            }
        }
    }

    async fn reload_at_rest(&mut self, topology: &mut Option<Topology>) -> Change {
        let Some(loaded) = topology else {
            let known = self.job.status.report().failure.map(|it| it.error.message);
            return match self.reloader.read().await {
                Err(error) if known.as_deref() == Some(error.summary()) => Change::None,
                read => {
                    *topology = read.ok();
                    Change::Restart
                }
            };
        };
        let change = self.reloader.reload(loaded, None).await;
        topology.take_if(|_| change == Change::Forbidden);
        change
    }

    /// Says whether a record is now to be skipped.
    async fn perform_live(
        &self,
        request: Request,
        topology: &Topology,
        controls: &Controls,
    ) -> bool {
        let status = &self.job.status;
        let answer = match &request.operation {
            Operation::Skip => {
                let failure = status.stats.stuck_record().or(status.report().failure);
                let answer = operations::skip(&self.journal, failure.as_ref()).await;
                if let Ok(Answer::Skip(Some(_))) = answer
                    && let Some(message) = failure.and_then(|failure| failure.message)
                {
                    controls.skip(message.topic, message.id);
                }
                answer
            }
            Operation::Resume => {
                controls.retry_now();
                Ok(Answer::Resume(false))
            }
            Operation::Try(replay) => {
                let (replay, journal, topology) =
                    (replay.clone(), self.journal.clone(), topology.clone());
                tokio::spawn(async move {
                    let tried = letters::try_out(&replay, &journal, &topology).await;
                    request.respond(tried.map(Answer::Try));
                });
                return false;
            }
            Operation::Commands => commands::list(topology).await.map(Answer::Commands),
            Operation::Command(name, arguments) => {
                let (name, arguments) = (name.clone(), arguments.clone());
                let (topology, controls) = (topology.clone(), controls.clone());
                // It waits for a commit, which a `skip` or an edit may have to make possible.
                tokio::spawn(async move {
                    let run = async {
                        commands::refuse_if_destructive(&topology, &name).await?;
                        controls.run_command(name, arguments).await
                    };
                    request.respond(run.await.map(Answer::Command));
                });
                return false;
            }
            _ => {
                operations::positions(&self.journal, topology, status.stats.readings().topics).await
            }
        };
        request.respond(answer)
    }

    /// With the pipeline at rest. Says whether there is now something for it to do.
    async fn perform(&self, request: Request, topology: Option<&Topology>) -> bool {
        let (failure, stop) = (self.job.status.report().failure, self.job.stop.clone());
        if let (Operation::Command(name, _), Some(topology)) = (&request.operation, topology)
            && let Err(refusal) = commands::refuse_if_destructive(topology, name).await
        {
            return request.respond(Err(refusal));
        }
        let unloaded = (failure.clone()).map_or_else(|| Error::closed("pipeline"), |it| it.error);
        let topology = async { topology.cloned().ok_or(unloaded) };
        let answer = request
            .operation
            .perform(&self.journal, topology, failure, stop)
            .await;
        let status = &self.job.status;
        match answer {
            Ok(Answer::Pause(_)) => status.set_paused(true),
            Ok(Answer::Resume(_)) => status.set_paused(false),
            Ok(Answer::Reset) => status.set_last_failure(None),
            _ => {}
        }
        let retries =
            matches!(answer, Ok(Answer::Resume(_))) && status.report().state.is_troubled();
        request.respond(answer) || retries
    }

    /// Shows and saves how the pipeline ended.
    async fn end(&self, end: Result<(), Halt>) -> Result<(), Halt> {
        let (state, failure) = match &end {
            Ok(()) => (State::Finished, None),
            Err(Halt::Stopped) => (State::Stopped, None),
            Err(Halt::Failed(incident)) => (State::Failed, Some(Incident::clone(incident))),
        };
        self.job.status.ended(state, failure);
        self.save_report().await;
        end
    }

    async fn save_report(&self) {
        let (pipeline, report) = (self.job.name(), json_line(&self.job.status.report()));
        if let Err(error) = self.journal.set_report(report).await {
            warn!(pipeline, "`status` will be out of date: {}", error.message);
        }
    }
}

/// Waits for a run to end, but after `stop` for little more than one call to a plugin. To give up
/// is as safe as a crash, and a stuck sink could otherwise use up its limit once for every batch.
async fn join(
    run: JoinHandle<Result<(), Halt>>,
    stop: &CancellationToken,
    call_limit: Duration,
) -> Result<(), Halt> {
    let patience = call_limit.saturating_add(COMMIT_GRACE);
    let overdue = async {
        stop.cancelled().await;
        sleep(patience).await;
    };
    tokio::select! {
        biased;
        // A fault of our own in one pipeline must not take the others along.
        end = AbortOnDropHandle::new(run) => end.unwrap_or_else(|panic| {
            let error = Error::fatal(code::PLUGIN_CRASHED, format!("the host failed: {panic}"));
            host_failure("host", error)
        }),
        () = overdue => {
            let message = format!(
                "its plugins did not finish within {}; what was not committed is read again at the next start",
                format_duration(patience)
            );
            host_failure("stop", Error::transient(code::PLUGIN_TIMED_OUT, message))
        }
    }
}

fn host_incident(step: &str, error: Error) -> Box<Incident> {
    Box::new(Incident::new(Stage::Read, step, "penstock", error))
}

fn host_failure(step: &str, error: Error) -> Result<(), Halt> {
    Err(Halt::Failed(host_incident(step, error)))
}
