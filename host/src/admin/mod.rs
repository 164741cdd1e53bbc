//! What a running process shows to the outside: metrics, health probes and the log.

mod http;
mod log;
mod metrics;

pub(crate) use http::listen;
pub(crate) use log::{LogFormat, SUMMARY, start_log};
