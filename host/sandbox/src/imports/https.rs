//! Sends the requests of `wasi:http`, and serves the `https` import, which sets their TLS.

use std::collections::VecDeque;
use std::io;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt as _, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig};
use wasmtime_wasi_http::io::TokioIo;
use wasmtime_wasi_http::{Error, RequestOptions, Result, WasiBody};

use super::advice::Advice;
pub use super::tls::https::add_to_linker;
use super::tls::https::{Host, Identity};
use super::tls::{self, Fault, fault};

/// Each can hold a few megabytes of certificates.
const MAX_CONFIGS: usize = 64;

/// A guest asks soon after a request fails, so only the latest faults are kept.
const MAX_FAULTS: usize = 256;

/// For a request that sets no timeouts. `limits.call` usually comes first.
const PATIENCE: Duration = Duration::from_secs(600);

/// Drives a connection for as long as its response is read.
pub type Done = Box<dyn Future<Output = Result<()>> + Send>;

type Faults = Arc<Mutex<VecDeque<(u32, Fault)>>>;

/// One instance's TLS settings, and what went wrong with its requests.
#[derive(Default)]
pub struct Https {
    configs: Vec<Arc<ClientConfig>>,
    faults: Faults,
}

impl Host for Https {
    fn configure(
        &mut self,
        ca: Option<String>,
        client: Option<Identity>,
    ) -> wasmtime::Result<Result<u32, Fault>> {
        if self.configs.len() == MAX_CONFIGS {
            let why = format!("a plugin can have {MAX_CONFIGS} sets of certificates");
            return Ok(Err(fault("too-many", why)));
        }
        let client = client.as_ref().map(|it| [&*it.cert, &*it.key]);
        Ok(tls::config(ca.as_deref(), client).map(|config| {
            self.configs.push(config);
            self.configs.len() as u32 - 1
        }))
    }

    fn fault_of(&mut self, request: u32) -> wasmtime::Result<Option<Fault>> {
        let faults = self.faults.lock();
        Ok(faults
            .iter()
            .find(|it| it.0 == request)
            .map(|it| it.1.clone()))
    }
}

impl Https {
    /// Takes from a request the headers that are meant for the host.
    pub fn exchange(&self, request: &mut Request<WasiBody>, advice: Arc<Advice>) -> Exchange {
        let mut take = |name| {
            let value = request.headers_mut().remove(name)?;
            Some(value.to_str().ok().and_then(|it| it.parse::<u32>().ok()))
        };
        let config = match take("penstock-tls") {
            Some(number) => number.and_then(|it| self.configs.get(it as usize).cloned()),
            None => tls::config(None, None).ok(),
        };
        Exchange {
            config,
            number: take("penstock-request").flatten(),
            faults: self.faults.clone(),
            advice,
        }
    }
}

/// One request and its response.
#[derive(Clone)]
pub struct Exchange {
    /// None if the request names settings that were never made.
    config: Option<Arc<ClientConfig>>,
    number: Option<u32>,
    faults: Faults,
    advice: Arc<Advice>,
}

impl Exchange {
    pub async fn send(
        self,
        request: Request<WasiBody>,
        options: RequestOptions,
    ) -> Result<(Response<WasiBody>, Done)> {
        let connecting = self.connect(request.uri().clone());
        let answered = async {
            let stream = within(
                options.connect_timeout,
                Error::ConnectionTimeout,
                connecting,
            );
            let asking = ask(stream.await?, request);
            within(
                options.first_byte_timeout,
                Error::ConnectionReadTimeout,
                asking,
            )
            .await
        };
        let (response, done) = answered.await.map_err(|error| self.failed(error))?;
        Ok((
            response.map(|body| self.read(body, options.between_bytes_timeout)),
            done,
        ))
    }

    async fn connect(&self, uri: Uri) -> Result<Box<dyn Stream>> {
        let host = uri.host().ok_or(Error::HttpRequestUriInvalid)?;
        let host = host.trim_matches(['[', ']']);
        let is_secure = uri.scheme() == Some(&Scheme::HTTPS);
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let stream = TcpStream::connect((host, port))
            .await
            .map_err(Error::Connect)?;
        // The head and the body are written apart.
        stream.set_nodelay(true).map_err(Error::Connect)?;
        if !is_secure {
            return Ok(Box::new(stream));
        }
        let config = self.config.clone().ok_or(Error::ConfigurationError)?;
        let name =
            ServerName::try_from(host.to_owned()).map_err(|_| Error::HttpRequestUriInvalid)?;
        let stream = TlsConnector::from(config).connect(name, stream).await;
        Ok(Box::new(stream.map_err(Error::Tls)?))
    }

    fn read(self, body: Incoming, patience: Option<Duration>) -> WasiBody {
        let frames = stream::try_unfold((self, body), move |(this, mut body)| async move {
            let next = async { Ok(body.frame().await.transpose()?) };
            match within(patience, Error::ConnectionReadTimeout, next).await {
                Ok(frame) => Ok(frame.map(|frame| (frame, (this, body)))),
                Err(error) => Err(this.failed(error)),
            }
        });
        StreamBody::new(frames).boxed_unsync()
    }

    /// WASI's codes drop the reason, so it is kept for the guest to ask, or for its next error.
    pub fn failed(&self, error: Error) -> Error {
        let fault = self.explain(&error);
        if let Some(number) = self.number {
            let mut faults = self.faults.lock();
            faults.push_front((number, fault));
            faults.truncate(MAX_FAULTS);
        } else {
            let why = format!("a request failed: {}", fault.message);
            self.advice.set_request_failure(Some(why));
        }
        error
    }

    fn explain(&self, error: &Error) -> Fault {
        let first: &(dyn std::error::Error + 'static) = match error {
            Error::HttpRequestDenied => return fault("denied", "no grant covers it"),
            Error::Connect(why) | Error::Tls(why) => why,
            Error::Hyper(why) => why,
            other => other,
        };
        let causes = || successors(Some(first), |it| it.source());
        let in_tls = causes().find_map(|cause| {
            let inner = cause.downcast_ref::<io::Error>()?.get_ref()?;
            inner.downcast_ref::<rustls::Error>()
        });
        let Some(in_tls) = in_tls else {
            return fault("unavailable", causes().last().unwrap_or(first));
        };
        let has_cert = |it: &Arc<ClientConfig>| it.client_auth_cert_resolver.has_certs();
        let has_cert = self.config.as_ref().is_some_and(has_cert);
        tls::explain(in_tls.clone(), matches!(error, Error::Tls(_)), has_cert)
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

async fn ask(
    stream: Box<dyn Stream>,
    mut request: Request<WasiBody>,
) -> Result<(Response<Incoming>, Done)> {
    // Only a proxy is sent the whole URL.
    let target = request.uri().path_and_query().cloned();
    *request.uri_mut() = target.map_or_else(Uri::default, Uri::from);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let connection = wasmtime_wasi::runtime::spawn(connection);
    match sender.send_request(request).await {
        Ok(response) => {
            // From here on, the body reports any failure.
            let done = async { connection.await.or(Ok(())) };
            Ok((response, Box::new(done)))
        }
        // The connection ended before the request left, and knows why.
        Err(error) if error.is_canceled() => Err(connection.await.err().unwrap_or(error).into()),
        Err(error) => Err(error.into()),
    }
}

async fn within<T>(
    patience: Option<Duration>,
    late: Error,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(patience.unwrap_or(PATIENCE), work)
        .await
        .unwrap_or(Err(late))
}
