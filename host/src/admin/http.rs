//! The read-only HTTP endpoints: `/metrics`, `/healthz` and `/readyz`.

use std::time::Duration;

use http::{Method, Request, Response, header};
use hyper::body::Incoming;
use penstock_core::text::printable;
use penstock_store::StateFolder;
use tokio::net::TcpListener;

use super::serve_http;
use crate::supervisor::{LiveStatus, LiveStatuses};

/// A client that takes longer than this is holding a connection for nothing.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// That of the Prometheus format, which suits the other answers too.
const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves in the background until the process ends.
pub(crate) fn serve_probes(listener: TcpListener, pipelines: LiveStatuses, state: StateFolder) {
    tokio::spawn(serve_http(listener, CONNECTION_TIME, move |request| {
        respond(
            request,
            pipelines.lock().values().cloned().collect(),
            state.clone(),
        )
    }));
}

async fn respond(
    request: Request<Incoming>,
    pipelines: Vec<LiveStatus>,
    state: StateFolder,
) -> Response<String> {
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let (status, body) = match request.uri().path() {
        _ if !is_read => (405, "this port is read-only\n".into()),
        "/metrics" => (200, super::metrics::render(&pipelines, &state).await),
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
