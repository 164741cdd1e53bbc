//! The read-only HTTP endpoints: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use penstock_core::text::printable;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::supervisor::{ACCEPT_PAUSE, LiveStatus, LiveStatuses};

/// Plenty for scrapers and probes, and too few to use up the pipelines' file descriptors.
const MAX_CONNECTIONS: usize = 64;

/// A client that takes longer than this is holding a connection for nothing.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// That of the Prometheus format, which suits the other answers too.
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves in the background until the process ends.
pub(crate) async fn listen(address: &str, pipelines: LiveStatuses) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    tracing::info!("serving /metrics, /healthz and /readyz on http://{address}");
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let pipelines = pipelines.clone();
            let service = hyper::service::service_fn(move |request| {
                let pipelines: Vec<_> = pipelines.lock().values().cloned().collect();
                std::future::ready(Ok::<_, Infallible>(respond(&request, &pipelines)))
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
                drop(slot);
            });
        }
    });
    Ok(())
}

fn respond<B>(request: &Request<B>, pipelines: &[LiveStatus]) -> Response<String> {
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let (status, body) = match request.uri().path() {
        _ if !is_read => (405, "this port is read-only\n".into()),
        "/metrics" => (200, super::metrics::render(pipelines)),
        "/healthz" => (200, "ok\n".into()),
        "/readyz" => match pipelines.iter().filter_map(trouble).collect::<String>() {
            troubles if troubles.is_empty() => (200, "ready\n".into()),
            troubles => (503, troubles),
        },
        _ => (404, "try /metrics, /healthz or /readyz\n".into()),
    };
    Response::builder()
        .status(status)
        .header(header::ALLOW, "GET, HEAD")
        .header(header::CONTENT_TYPE, CONTENT_TYPE)
        .body(body)
        .expect("the status and the headers are constants")
}

fn trouble(pipeline: &LiveStatus) -> Option<String> {
    let (name, state) = (pipeline.stats.pipeline(), pipeline.report().state);
    (state.is_troubled()).then(|| format!("{}: {state}\n", printable(name)))
}
