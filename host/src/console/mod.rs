//! The web console: a page that is built into the binary, and the JSON API behind it.

mod access;
mod api;
mod mask;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::access::Access;
use self::api::{Api, Refusal};
use crate::admin::serve_http;
use crate::host::Host;

/// A replay or a purge of a million letters takes its time.
const CONNECTION_TIME: Duration = Duration::from_secs(3600);

/// Room for a mended record of the largest usual size, in base64.
const MAX_REQUEST_BYTES: usize = 32 << 20;

/// The page runs only its own files, talks only to this server, and cannot make markup from text.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "letters.js",
    "main.js",
    "mend.js",
    "overview.js",
    "pipeline.js",
    "style.css",
    "widgets.js"
];

struct Console {
    api: Api,
    access: Access,
    operations: TaskTracker,
}

/// Until `stop` is cancelled, and the operations under way have ended.
pub(crate) async fn serve(
    listener: TcpListener,
    access: Access,
    host: Host,
    stop: CancellationToken,
) {
    let console = Arc::new(Console {
        api: Api {
            host,
            stop: stop.clone(),
        },
        access,
        operations: TaskTracker::new(),
    });
    let operations = console.operations.clone();
    let respond = move |request| console.clone().respond(request);
    stop.run_until_cancelled(serve_http(listener, CONNECTION_TIME, respond))
        .await;
    operations.close();
    operations.wait().await;
}

impl Console {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        let (status, kind, body) = match self.route(request).await {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err(Refusal {
                status,
                code,
                message,
            }) => {
                let body = mask::to_json(json!({ "code": code, "message": message }));
                (status, "application/json", body)
            }
        };
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::REFERRER_POLICY, "no-referrer")
            .body(body)
            .expect("the headers are constants")
    }

    /// Gives the media type and the body.
    async fn route(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<(&'static str, String), Refusal> {
        self.access.check_origin(request.headers())?;
        let (path, method) = (request.uri().path(), request.method());
        let Some(operation) = path.strip_prefix("/api/").map(str::to_owned) else {
            return file(path).filter(|_| method == Method::GET).ok_or_else(|| {
                Refusal::new(
                    StatusCode::NOT_FOUND,
                    "there is no such page; the console is at /",
                )
            });
        };
        self.access.check_token(request.headers())?;
        if method != Method::POST {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "every operation takes POST",
            ));
        }
        let arguments = read_json(request.into_body()).await?;
        // A task of its own, so that closing the page does not cut a replay short.
        let operations = self.operations.clone();
        let task = operations.spawn(async move { self.api.perform(&operation, arguments).await });
        let answer = task.await.map_err(anyhow::Error::from)??;
        Ok(("application/json", mask::to_json(answer)))
    }
}

fn file(path: &str) -> Option<(&'static str, String)> {
    let wanted = if path == "/" {
        "index.html"
    } else {
        path.strip_prefix('/')?
    };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some((kind, text.to_string()))
}

async fn read_json(body: Incoming) -> Result<Value, Refusal> {
    let too_large = |_| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "a request may have 32 MiB");
    let bytes = Limited::new(body, MAX_REQUEST_BYTES)
        .collect()
        .await
        .map_err(too_large)?
        .to_bytes();
    match bytes.is_empty() {
        true => Ok(json!({})),
        false => Ok(serde_json::from_slice(&bytes)?),
    }
}
