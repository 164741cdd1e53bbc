//! A small HTTP server, with one request on each connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::supervisor::ACCEPT_PAUSE;

/// Plenty for scrapers, probes and browsers, and too few to use up the pipelines' file descriptors.
const MAX_CONNECTIONS: usize = 64;

/// A client that takes longer than this to ask is holding a connection for nothing.
const REQUEST_TIME: Duration = Duration::from_secs(10);

/// Never ends. `limit` is on the whole of a connection.
pub(crate) async fn serve_http<F>(
    listener: TcpListener,
    limit: Duration,
    respond: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response<String>> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let respond = respond.clone();
        let service = hyper::service::service_fn(move |request| {
            let response = respond(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIME)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(limit, connection).await;
            drop(slot);
        });
    }
}
