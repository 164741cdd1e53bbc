//! The one task that decides what happens to a pipeline: it starts, pauses and restarts it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::{Error, Incident, Stage, code};
use penstock_engine::{Controls, Halt};
use penstock_store::Journal;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::operations::{self, Answer, Operation};
use super::reload::{Change, Reloader};
use super::renames::{self, RENAMED};
use super::status::Report;
use super::{Assembly, Board, State};
use crate::admin::{ControlSocket, Request};
use crate::config::ConfigError;
use crate::host::Host;

/// A failed pipeline restarts after the first of these, doubling to the second while it gets nowhere.
pub(super) const RESTART_DELAY: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(60));

/// What a stop allows beyond one stuck call, to commit the records before it and close.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Until the source ends or the pipeline fails.
    Once,
    /// Until told to stop.
    Serve,
}

pub(crate) struct Supervisor {
    // The socket goes before the journal's lock does, so that it cannot take a successor's with it.
    _socket: ControlSocket,
    journal: Journal,
    path: PathBuf,
    mode: Mode,
    board: Board,
    reloader: Reloader,
    requests: mpsc::Receiver<Request>,
    /// Something changed in the pipeline's folder or the plugin folder.
    changes: watch::Receiver<()>,
    stop: CancellationToken,
    /// A change or a `skip` reached this run. If the run fails, that may have come a moment too
    /// late to cure it, so it starts again without a delay.
    stirred: bool,
}

/// How a run ended.
enum Ending {
    Ended(Result<(), Halt>),
    /// It was stopped for a request or an edit, and is to go on.
    Paused(Option<Request>),
    /// It was stopped because its grants are no longer allowed.
    Forbidden,
}

/// What ended a rest.
enum Waking {
    Time,
    Event,
}

impl Supervisor {
    /// Takes the pipeline's lock, and starts to answer on its socket.
    pub async fn claim(
        host: &Host,
        path: &Path,
        mode: Mode,
        board: Board,
        changes: watch::Receiver<()>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let journal = host.journal(board.monitor.pipeline()).await?;
        board.recall(
            journal
                .store()
                .report::<Report>(journal.name())
                .await?
                .and_then(|report| report.failure),
        );
        let (socket, requests) = ControlSocket::bind(journal.store().clone(), board.clone())?;
        let reloader = Reloader::new(host.clone(), path.to_owned(), mode, board.clone());
        Ok(Self {
            _socket: socket,
            journal,
            path: path.to_owned(),
            mode,
            board,
            reloader,
            requests,
            changes,
            stop,
            stirred: false,
        })
    }

    pub async fn run_once(mut self, assembly: &mut Assembly) -> Result<(), Halt> {
        let end = self.run(assembly).await;
        end.expect("only `serve` finds a pipeline forbidden")
    }

    /// Fails only to let go of a pipeline that waits for `adopt`, which needs its lock.
    pub async fn serve(mut self) -> Result<(), Error> {
        let (mut assembly, mut delay) = (None, RESTART_DELAY.0);
        while !self.stop.is_cancelled() {
            let (started, before) = (Instant::now(), self.board.monitor.readings().counts);
            let end = self.load_and_run(&mut assembly).await;
            let (pipeline, counts) = (self.journal.name(), self.board.monitor.readings().counts);
            if self.stirred || counts.read > before.read || started.elapsed() > RESTART_DELAY.1 {
                delay = RESTART_DELAY.0;
            }
            let restart_at = match end {
                None => continue,
                Some(Ok(())) => {
                    tracing::info!(pipeline, "finished: {counts}");
                    None
                }
                Some(Err(Halt::Stopped)) => break,
                Some(Err(Halt::Failed(incident))) if self.stop.is_cancelled() => {
                    incident.log_failure(pipeline, "");
                    break;
                }
                Some(Err(Halt::Failed(incident))) if incident.error.code == RENAMED => {
                    return Err(incident.error);
                }
                Some(Err(Halt::Failed(incident))) if self.stirred => {
                    incident.log_failure(pipeline, "; restarting now");
                    continue;
                }
                Some(Err(Halt::Failed(incident))) => {
                    let outlook = format!("; restarting in {}", humantime::format_duration(delay));
                    incident.log_failure(pipeline, &outlook);
                    Some(Instant::now() + delay)
                }
            };
            delay = match self.rest(restart_at, &mut assembly).await {
                Waking::Time => RESTART_DELAY.1.min(delay * 2),
                Waking::Event => RESTART_DELAY.0,
            };
        }
        Ok(())
    }

    /// `None` if there is no end to report, and the file has to be read afresh.
    async fn load_and_run(&mut self, assembly: &mut Option<Assembly>) -> Option<Result<(), Halt>> {
        self.stirred = false;
        let mut loaded = match assembly.take() {
            Some(assembly) => assembly,
            None => match self.stop.run_until_cancelled(self.reloader.read()).await? {
                Ok(read) => read,
                Err(error) => {
                    let end = Err(host_failure("start", unreadable(&error)));
                    self.record(&end).await;
                    return Some(end);
                }
            },
        };
        let end = self.run(&mut loaded).await?;
        *assembly = Some(loaded);
        Some(end)
    }

    /// Runs through pauses and refused changes, to an end. `None` if it is forbidden.
    async fn run(&mut self, assembly: &mut Assembly) -> Option<Result<(), Halt>> {
        let end = loop {
            let home = assembly.home(&self.path);
            if let Err(error) = renames::settle(&self.journal, &home, &self.path).await {
                break Err(host_failure("start", error));
            }
            self.journal.max_letter_bytes = assembly.max_letter_bytes;
            match self.run_to_ending(assembly).await {
                Ending::Ended(end) => break end,
                Ending::Forbidden => return None,
                Ending::Paused(None) => {}
                Ending::Paused(Some(request)) => drop(self.perform(request, Some(assembly)).await),
            }
            if self.stop.is_cancelled() {
                break Err(Halt::Stopped);
            }
        };
        self.record(&end).await;
        Some(end)
    }

    async fn run_to_ending(&mut self, assembly: &mut Assembly) -> Ending {
        self.stirred = false;
        self.board.set_plugins(assembly);
        self.board.started();
        self.save_report().await;
        let (monitor, pause) = (self.board.monitor.clone(), self.stop.child_token());
        let opens = monitor.readings().opens;
        let has_opened = || monitor.readings().opens > opens;
        let (controls, run) = assembly.plugins().start(
            self.journal.clone(),
            assembly.commit,
            monitor.clone(),
            pause.clone(),
        );
        let run = finish(tokio::spawn(run), self.stop.clone(), assembly.call_limit());
        let mut run = std::pin::pin!(run);
        let interruption = loop {
            tokio::select! {
                biased;
                end = &mut run => {
                    if has_opened() {
                        self.reloader.prove(assembly);
                    } else if let Err(Halt::Failed(incident)) = &end
                        && self.reloader.fall_back(assembly, incident)
                    {
                        // Whatever came along with the refused change gets a try of its own.
                        self.changes.mark_changed();
                        return Ending::Paused(None);
                    }
                    return Ending::Ended(end);
                }
                Some(request) = self.requests.recv(), if !self.stop.is_cancelled() => {
                    if request.operation.needs_plugins() {
                        if has_opened() {
                            self.reloader.prove(assembly);
                        }
                        break Ending::Paused(Some(request));
                    }
                    self.stirred |= self.perform_live(request, assembly, &controls).await;
                }
                Ok(()) = self.changes.changed(), if !self.stop.is_cancelled() => {
                    let before = assembly.clone();
                    let reload = self.reloader.reload(assembly, Some(&controls));
                    let change = self.stop.run_until_cancelled(reload).await.unwrap_or(Change::None);
                    self.stirred |= change > Change::None;
                    if has_opened() {
                        self.reloader.prove(if change < Change::Restart { assembly } else { &before });
                    }
                    match change {
                        Change::Forbidden => break Ending::Forbidden,
                        // In `run`, this means that the run has ended by itself.
                        Change::Restart if self.mode == Mode::Serve => break Ending::Paused(None),
                        _ => {}
                    }
                }
            }
        };
        pause.cancel();
        match run.await {
            end if self.stop.is_cancelled() => Ending::Ended(end),
            _ => interruption,
        }
    }

    /// Waits until the pipeline should run again. `until` is set if it has failed.
    async fn rest(&mut self, until: Option<Instant>, assembly: &mut Option<Assembly>) -> Waking {
        let stop = self.stop.clone();
        loop {
            let wake = tokio::select! {
                biased;
                () = stop.cancelled() => true,
                Some(request) = self.requests.recv() => self.perform(request, assembly.as_ref()).await,
                Ok(()) = self.changes.changed() => {
                    let change = stop.run_until_cancelled(self.reload_at_rest(assembly)).await;
                    let least = if until.is_some() { Change::Touched } else { Change::Restart };
                    change >= Some(least)
                }
                () = tokio::time::sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return Waking::Time,
            };
            if wake {
                return Waking::Event;
            }
        }
    }

    async fn reload_at_rest(&mut self, assembly: &mut Option<Assembly>) -> Change {
        let Some(loaded) = assembly else {
            let known = self
                .board
                .report()
                .failure
                .map(|failure| failure.error.message);
            return match self.reloader.read().await {
                Err(error) if known == Some(unreadable(&error).message) => Change::None,
                read => {
                    *assembly = read.ok();
                    Change::Restart
                }
            };
        };
        let change = self.reloader.reload(loaded, None).await;
        if change == Change::Forbidden {
            *assembly = None;
        }
        change
    }

    /// Says whether a record is now to be skipped.
    async fn perform_live(
        &self,
        Request { operation, reply }: Request,
        assembly: &Assembly,
        controls: &Controls,
    ) -> bool {
        let monitor = &self.board.monitor;
        let answer = if matches!(operation, Operation::Skip) {
            let failure = monitor.stuck_record().or(self.board.report().failure);
            let answer = operations::skip(&self.journal, failure.as_ref()).await;
            if let (Ok(Answer::Skip(Some(_))), Some(message)) =
                (&answer, failure.and_then(|failure| failure.message))
            {
                controls.skip(message.topic, message.id);
            }
            answer
        } else {
            operations::positions(&self.journal, assembly, monitor.readings().topics).await
        };
        let skips = matches!(answer, Ok(Answer::Skip(_)));
        let _ = reply.send(answer);
        skips
    }

    /// With the pipeline at rest. Says whether there is now something for it to do.
    async fn perform(
        &self,
        Request { operation, reply }: Request,
        assembly: Option<&Assembly>,
    ) -> bool {
        let failure = self.board.report().failure;
        let answer = match (assembly, failure) {
            (Some(assembly), failure) => {
                operation
                    .perform(&self.journal, assembly, failure, self.stop.clone())
                    .await
            }
            (None, failure) => {
                Err(failure.map_or_else(|| Error::closed("pipeline"), |failure| failure.error))
            }
        };
        let moved = matches!(answer, Ok(Answer::Seek(_) | Answer::Skip(_)));
        let _ = reply.send(answer);
        moved
    }

    async fn record(&self, end: &Result<(), Halt>) {
        match end {
            Ok(()) => self.board.ended(State::Finished, None),
            Err(Halt::Stopped) => self.board.ended(State::Stopped, None),
            Err(Halt::Failed(incident)) => self
                .board
                .ended(State::Failed, Some(Incident::clone(incident))),
        }
        self.save_report().await;
    }

    async fn save_report(&self) {
        if let Err(error) = self
            .journal
            .set_report(penstock_core::text::json_line(&self.board.report()))
            .await
        {
            tracing::warn!(
                pipeline = self.journal.name(),
                "`status` will be out of date: {}",
                error.message
            );
        }
    }
}

/// Waits for a run to end, but after `stop` for little more than one call to a plugin. To give up
/// is as safe as a crash, and a stuck sink could otherwise use up its limit once for every batch.
async fn finish(
    run: JoinHandle<Result<(), Halt>>,
    stop: CancellationToken,
    call_limit: Duration,
) -> Result<(), Halt> {
    let patience = call_limit.saturating_add(COMMIT_GRACE);
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(patience).await;
    };
    tokio::select! {
        biased;
        // A fault of our own in one pipeline must not take the others along.
        end = AbortOnDropHandle::new(run) => end.unwrap_or_else(|panic| {
            let error = Error::fatal(code::PLUGIN_CRASHED, format!("the host failed: {panic}"));
            Err(host_failure("host", error))
        }),
        () = overdue => {
            let message = format!(
                "its plugins did not finish within {}; what was not committed is read again at the next start",
                humantime::format_duration(patience)
            );
            Err(host_failure("stop", Error::transient(code::PLUGIN_TIMED_OUT, message)))
        }
    }
}

fn host_failure(step: &str, error: Error) -> Halt {
    Halt::Failed(Box::new(Incident::new(
        Stage::Read,
        step,
        "penstock",
        error,
    )))
}

fn unreadable(error: &ConfigError) -> Error {
    Error::fatal(
        code::INVALID_CONFIG,
        error.0.lines().next().unwrap_or_default(),
    )
}
