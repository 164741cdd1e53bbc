//! The read-only HTTP endpoints: `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use penstock_core::text::printable;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::runtime::{Board, Boards, State};

/// Plenty for scrapers and probes, and too few to use up the pipelines' file descriptors.
const MAX_CONNECTIONS: usize = 64;

/// A client that takes longer than this is holding a connection for nothing.
const CONNECTION_TIME: Duration = Duration::from_secs(10);

/// Accepting fails when descriptors run out, and trying again at once would spin.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves in the background until the process ends.
pub(crate) async fn listen(address: &str, boards: Boards) -> io::Result<()> {
    let listener = TcpListener::bind(address).await?;
    tracing::info!(
        "serving /metrics, /healthz and /readyz on http://{}",
        listener.local_addr()?
    );
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let boards = boards.clone();
            let service = hyper::service::service_fn(move |request| {
                let boards: Vec<_> = boards.lock().values().cloned().collect();
                std::future::ready(Ok::<_, Infallible>(respond(&request, &boards)))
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

fn respond<B>(request: &Request<B>, boards: &[Board]) -> Response<String> {
    let (status, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => (
            StatusCode::METHOD_NOT_ALLOWED,
            "this port is read-only\n".into(),
        ),
        "/metrics" => (StatusCode::OK, super::metrics::render(boards)),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" => readiness(boards),
        _ => (
            StatusCode::NOT_FOUND,
            "try /metrics, /healthz or /readyz\n".into(),
        ),
    };
    let response = Response::builder()
        .status(status)
        .header(header::ALLOW, "GET, HEAD");
    response
        .header(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )
        .body(body)
        .expect("the headers are constants")
}

fn readiness(boards: &[Board]) -> (StatusCode, String) {
    let states = boards
        .iter()
        .map(|board| (board.monitor.pipeline(), board.report().state));
    let troubled = states.filter(|(_, state)| matches!(state, State::Failed | State::Retrying));
    let lines: String = troubled
        .map(|(pipeline, state)| format!("{}: {}\n", printable(pipeline), state.name()))
        .collect();
    if lines.is_empty() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, lines)
    }
}
