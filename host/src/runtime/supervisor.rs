//! The one task that decides what happens to a pipeline: it starts, pauses and restarts it.

use std::path::Path;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::operations::{self, Answer, Operation};
use super::reload::Reloader;
use super::status::Report;
use super::{Assembly, Board, State};
use crate::admin::{ControlSocket, Request};
use crate::engine::{Controls, Halt};
use crate::host::Host;
use crate::model::{Error, Incident, Stage, code};
use crate::store::Journal;

/// A failed pipeline restarts after the first of these, doubling to the second while it gets nowhere.
pub(super) const RESTART_DELAY: (Duration, Duration) =
    (Duration::from_secs(1), Duration::from_secs(60));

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
    mode: Mode,
    board: Board,
    reloader: Reloader,
    requests: mpsc::Receiver<Request>,
    /// Something changed in the pipeline's folder or the plugin folder.
    changes: watch::Receiver<()>,
    stop: CancellationToken,
}

/// How a run ended.
enum Ending {
    Ended(Result<(), Halt>),
    /// It was stopped for a request or an edit, and is to go on.
    Paused(Option<Request>),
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
            mode,
            board,
            reloader,
            requests,
            changes,
            stop,
        })
    }

    pub async fn run_once(mut self, assembly: &mut Assembly) -> Result<(), Halt> {
        self.run(assembly, &mut None).await
    }

    pub async fn serve(mut self) {
        let (mut assembly, mut fallback, mut delay) = (None, None, RESTART_DELAY.0);
        while !self.stop.is_cancelled() {
            let (started, commits) = (Instant::now(), self.board.monitor.readings().commits);
            let end = self.load_and_run(&mut assembly, &mut fallback).await;
            if self.board.monitor.readings().commits > commits
                || started.elapsed() > RESTART_DELAY.1
            {
                delay = RESTART_DELAY.0;
            }
            let pipeline = self.journal.name();
            let restart_at = match end {
                Ok(()) => {
                    tracing::info!(
                        pipeline,
                        "finished: {}",
                        self.board.monitor.readings().counts
                    );
                    None
                }
                Err(Halt::Stopped) => return,
                Err(Halt::Failed(incident)) => {
                    incident.log_failure(
                        pipeline,
                        &format!("; restarting in {}", humantime::format_duration(delay)),
                    );
                    let at = Instant::now() + delay;
                    delay = RESTART_DELAY.1.min(delay * 2);
                    Some(at)
                }
            };
            self.rest(restart_at, &mut assembly, &mut fallback).await;
        }
    }

    async fn load_and_run(
        &mut self,
        assembly: &mut Option<Assembly>,
        fallback: &mut Option<Assembly>,
    ) -> Result<(), Halt> {
        let loaded = match assembly {
            Some(assembly) => assembly,
            None => match self.reloader.read().await {
                Ok(read) => assembly.insert(read),
                Err(error) => {
                    let error = Error::fatal(
                        code::INVALID_CONFIG,
                        error.0.lines().next().unwrap_or_default(),
                    );
                    let end = Err(Halt::Failed(Box::new(Incident::new(
                        Stage::Read,
                        "file",
                        "penstock",
                        error,
                    ))));
                    self.record(&end).await;
                    return end;
                }
            },
        };
        self.run(loaded, fallback).await
    }

    /// Runs through pauses, to an end. `fallback` is what ran before a change that is yet untried.
    async fn run(
        &mut self,
        assembly: &mut Assembly,
        fallback: &mut Option<Assembly>,
    ) -> Result<(), Halt> {
        loop {
            let commits = self.board.monitor.readings().commits;
            let before = fallback.take();
            match self.run_to_ending(assembly, fallback).await {
                Ending::Paused(None) => {}
                Ending::Paused(Some(request)) => drop(self.perform(request, Some(assembly)).await),
                Ending::Ended(end) => {
                    let untried =
                        before.filter(|_| self.board.monitor.readings().commits == commits);
                    if let (Err(Halt::Failed(incident)), Some(before)) = (&end, untried)
                        && is_refusal(incident)
                    {
                        self.reloader.refuse_edit(&format!(
                            "{} ({}): {}",
                            incident.step, incident.plugin, incident.error
                        ));
                        *assembly = before;
                        continue;
                    }
                    self.record(&end).await;
                    return end;
                }
            }
        }
    }

    async fn run_to_ending(
        &mut self,
        assembly: &mut Assembly,
        fallback: &mut Option<Assembly>,
    ) -> Ending {
        self.board.set_plugins(assembly);
        self.board.started();
        self.save_report().await;
        let pause = self.stop.child_token();
        let (controls, run) = assembly.plugins().start(
            self.journal.clone(),
            assembly.commit,
            self.board.monitor.clone(),
            pause.clone(),
        );
        let mut run = AbortOnDropHandle::new(tokio::spawn(run));
        let joined = |result: Result<_, tokio::task::JoinError>| {
            // A fault of our own in one pipeline must not take the others along.
            result.unwrap_or_else(|panic| {
                Err(Halt::state(Error::fatal(
                    code::PLUGIN_CRASHED,
                    format!("the host failed: {panic}"),
                )))
            })
        };
        let request = loop {
            tokio::select! {
                biased;
                end = &mut run => return Ending::Ended(joined(end)),
                Some(request) = self.requests.recv() => match request.operation.needs_plugins() {
                    true => break Some(request),
                    false => self.perform_live(request, assembly, &controls).await,
                },
                Ok(()) = self.changes.changed(), if !self.stop.is_cancelled() => {
                    let (before, swaps) = (assembly.clone(), self.board.changes().0);
                    let restart = self.reloader.reload(assembly, Some(&controls)).await;
                    // If the pipeline failed while the change was on its way, the change may be the cure.
                    if restart || (self.board.changes().0 > swaps && run.is_finished() && self.mode == Mode::Serve) {
                        *fallback = Some(before);
                        break None;
                    }
                }
            }
        };
        pause.cancel();
        match joined(run.await) {
            end if self.stop.is_cancelled() => Ending::Ended(end),
            end @ (Ok(()) | Err(Halt::Failed(_)))
                if request.is_none() && self.mode == Mode::Once =>
            {
                Ending::Ended(end)
            }
            _ => Ending::Paused(request),
        }
    }

    /// Waits until the pipeline should run again.
    async fn rest(
        &mut self,
        until: Option<Instant>,
        assembly: &mut Option<Assembly>,
        fallback: &mut Option<Assembly>,
    ) {
        loop {
            let wake = tokio::select! {
                biased;
                () = self.stop.cancelled() => true,
                Some(request) = self.requests.recv() => self.perform(request, assembly.as_ref()).await,
                Ok(()) = self.changes.changed() => match assembly {
                    Some(assembly) => {
                        let before = assembly.clone();
                        let changed = self.reloader.reload(assembly, None).await;
                        *fallback = changed.then_some(before);
                        changed
                    }
                    None => true,
                },
                () = tokio::time::sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => true,
            };
            if wake {
                return;
            }
        }
    }

    async fn perform_live(
        &self,
        Request { operation, reply }: Request,
        assembly: &Assembly,
        controls: &Controls,
    ) {
        let monitor = &self.board.monitor;
        let answer = if matches!(operation, Operation::Skip) {
            let failure = monitor.stuck_record().or(self.board.report().failure);
            let answer = operations::skip(&self.journal, failure.as_ref()).await;
            if let (Ok(_), Some(message)) = (&answer, failure.and_then(|failure| failure.message)) {
                controls.skip(message.topic, message.id);
            }
            answer
        } else {
            operations::positions(&self.journal, assembly, monitor.readings().topics).await
        };
        let _ = reply.send(answer);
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
            .set_report(crate::text::json_line(&self.board.report()))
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

/// Whether a plugin would not open as it was set up, so that the change before is to blame.
fn is_refusal(incident: &Incident) -> bool {
    incident.error.code == code::INVALID_CONFIG || incident.step.starts_with("handler-")
}
