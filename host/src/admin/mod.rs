//! How the outside reaches a running process: the control socket, HTTP, and the log.

mod http;
mod log;
mod metrics;
mod socket;

pub(crate) use http::listen;
pub(crate) use log::{LogFormat, SUMMARY, start_log};
pub(crate) use socket::{ControlSocket, Request, ask};
