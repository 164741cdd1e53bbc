//! What a running process shows to the outside: metrics, health probes and the log.

mod http;
mod log;
mod metrics;
mod server;

pub(crate) use http::serve_probes;
pub(crate) use log::{LogFormat, SUMMARY, start_log};
pub(crate) use server::serve_http;
