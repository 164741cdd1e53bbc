//! Runs every pipeline in a folder, and follows files as they come and go.

use std::collections::BTreeMap;
use std::path::PathBuf;

use penstock_store::Lock;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::lifecycle::supervise;
use super::{Job, LiveStatus, LiveStatuses, Mode, watch_files};
use crate::config::{pipeline_files, pipeline_name};
use crate::host::Host;

/// Serves the host's folder. Ends when `stop` has been cancelled and every pipeline has committed.
pub(crate) async fn serve(
    host: &Host,
    statuses: &LiveStatuses,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let (folder, mut changes) = (&host.base, watch_files(host)?);
    let absolute = folder.canonicalize().unwrap_or_else(|_| folder.clone());
    let what = format!("the folder {}", absolute.display());
    let _lock = Lock::acquire(host.state.store().await?.folder(), &what)?;
    // Each file's stop while it is served, and its task until that has ended.
    let mut served = BTreeMap::<PathBuf, CancellationToken>::new();
    let mut tasks = BTreeMap::<PathBuf, JoinHandle<()>>::new();
    let mut was_empty = false;
    while !stop.is_cancelled() {
        let files = pipeline_files(folder).unwrap_or_else(|why| {
            let folder = folder.display();
            error!("cannot list {folder}, so its pipelines stay as they are: {why}");
            served.keys().cloned().collect()
        });
        for (file, stop) in served.extract_if(.., |file, _| !files.contains(file)) {
            let pipeline = pipeline_name(&file);
            info!(pipeline, "{} is gone; stopping", file.display());
            statuses.lock().remove(&pipeline);
            stop.cancel();
        }
        tasks.retain(|_, task| !task.is_finished());
        for file in files {
            if served.contains_key(&file) {
                continue;
            }
            let job = Job {
                host: host.clone(),
                file: file.clone(),
                mode: Mode::Serve,
                status: LiveStatus::new(&pipeline_name(&file)),
                changes: changes.clone(),
                stop: stop.child_token(),
            };
            statuses
                .lock()
                .insert(job.name().into(), job.status.clone());
            served.insert(file.clone(), job.stop.clone());
            let predecessor = tasks.remove(&file);
            let task = tokio::spawn(async move {
                if let Some(predecessor) = predecessor {
                    let _ = predecessor.await;
                }
                supervise(job).await;
            });
            tasks.insert(file, task);
        }
        if served.is_empty() && !was_empty {
            info!("waiting for a .toml file in {}", folder.display());
        }
        was_empty = served.is_empty();
        tokio::select! {
            () = stop.cancelled() => {}
            Ok(()) = changes.changed() => {}
        }
    }
    futures::future::join_all(tasks.into_values()).await;
    Ok(())
}
