//! Runs every pipeline in a folder, and follows files as they come and go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use penstock_core::{Error, Incident, Stage};
use penstock_store::Lock;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::supervisor::RESTART_DELAY;
use super::{Board, Boards, Mode, State, Supervisor};
use crate::config::{pipeline_files, pipeline_name};
use crate::host::Host;

struct Served {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

/// Ends when `stop` has been cancelled and every pipeline has committed.
pub(crate) async fn serve(
    host: &Host,
    folder: &Path,
    boards: &Boards,
    mut changes: watch::Receiver<()>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let absolute = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let _lock = Lock::acquire(
        host.state.store().await?.folder(),
        &format!("the folder {}", absolute.display()),
    )?;
    let mut served = BTreeMap::<PathBuf, Served>::new();
    let mut was_empty = false;
    while !stop.is_cancelled() {
        match pipeline_files(folder) {
            Ok(files) => {
                for (path, old) in served
                    .iter()
                    .filter(|(path, old)| !files.contains(*path) && !old.stop.is_cancelled())
                {
                    tracing::info!(
                        pipeline = pipeline_name(path),
                        "{} is gone; stopping",
                        path.display()
                    );
                    boards.lock().remove(&pipeline_name(path));
                    old.stop.cancel();
                }
                served.retain(|_, old| !(old.stop.is_cancelled() && old.task.is_finished()));
                for path in files {
                    if served
                        .get(&path)
                        .is_some_and(|old| !old.stop.is_cancelled())
                    {
                        continue;
                    }
                    let (board, stop) = (Board::new(&pipeline_name(&path)), stop.child_token());
                    boards.lock().insert(pipeline_name(&path), board.clone());
                    let predecessor = served.remove(&path).map(|old| old.task);
                    let task = tokio::spawn(supervise(
                        host.clone(),
                        path.clone(),
                        board,
                        changes.clone(),
                        stop.clone(),
                        predecessor,
                    ));
                    served.insert(path, Served { stop, task });
                }
                let empty = served.values().all(|old| old.stop.is_cancelled());
                if empty && !was_empty {
                    tracing::info!("waiting for a .toml file in {}", folder.display());
                }
                was_empty = empty;
            }
            Err(error) => tracing::error!(
                "cannot list {}, so its pipelines stay as they are: {error}",
                folder.display()
            ),
        }
        stop.run_until_cancelled(changes.changed()).await;
    }
    for old in served.into_values() {
        let _ = old.task.await;
    }
    Ok(())
}

async fn supervise(
    host: Host,
    path: PathBuf,
    board: Board,
    changes: watch::Receiver<()>,
    stop: CancellationToken,
    predecessor: Option<JoinHandle<()>>,
) {
    if let Some(predecessor) = predecessor {
        let _ = predecessor.await;
    }
    let (pipeline, mut delay) = (board.monitor.pipeline(), RESTART_DELAY.0);
    while !stop.is_cancelled() {
        let claimed = Supervisor::claim(
            &host,
            &path,
            Mode::Serve,
            board.clone(),
            changes.clone(),
            stop.clone(),
        );
        let served = match claimed.await {
            Ok(supervisor) => {
                tracing::info!(pipeline, "starting");
                supervisor.serve().await
            }
            Err(error) => Err(error),
        };
        match served {
            Ok(()) => tracing::info!(pipeline, "stopped: {}", board.monitor.readings().counts),
            Err(error) => {
                let incident = Incident::new(Stage::Read, "start", "penstock", error);
                incident.log_failure(
                    pipeline,
                    &format!("; trying again in {}", humantime::format_duration(delay)),
                );
                board.ended(State::Failed, Some(incident));
                stop.run_until_cancelled(tokio::time::sleep(delay)).await;
                delay = RESTART_DELAY.1.min(delay * 2);
            }
        }
    }
}
