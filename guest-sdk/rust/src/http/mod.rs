//! A blocking HTTP/1.1 client, with TLS done by the host, and a [`Server`] for sources that are called.
//!
//! A [`Client`] keeps a connection to one server. Each [`Request`] has its own method, path and
//! headers. A [`Response`] becomes an [`Error`](crate::Error) with the right cause, code and
//! `Retry-After`, and with no credentials in it. Errors speak of the settings `url` and `headers`,
//! so give yours those names. There are no proxies or compressed bodies.
//!
//! The connection's settings bring a private CA and client certificates, and [`OAuth`] brings access
//! tokens. A client follows no redirect. An [`Api`] does, and links too, for a source that reads pages.
//!
//! ```no_run
//! use std::collections::BTreeMap;
//! use penstock_sdk::{Context, Result, connection, http};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! #[schemars(transform = http::describe_tls)]
//! struct Settings {
//!     url: String,
//!     headers: BTreeMap<String, String>,
//!     #[serde(flatten)]
//!     connection: connection::Settings,
//! }
//!
//! fn read_page(settings: &Settings, context: &Context, page: u32) -> Result<Vec<u8>> {
//!     // In `open`, since these check the settings and the grant, and connect to nothing.
//!     let url = http::parse_url(&settings.url)?;
//!     let mut client = http::Client::new(&url, &settings.connection, context)?;
//!     let pages = client.request("GET", &url.target()).headers(&settings.headers)?;
//!
//!     let response = client.send(pages.clone().query("page", page))?;
//!     Ok(response.body()?.to_vec())
//! }
//! ```

mod api;
mod client;
mod link;
mod oauth;
mod parse;
mod rate_limit;
mod request;
mod response;
mod secrets;
mod server;
mod status;
#[cfg(test)]
mod tests;

pub use api::Api;
pub use client::{Client, DEFAULT_MAX_RETRY_AFTER, describe_tls, parse_url};
pub use link::{parameter, with_parameter};
pub use oauth::OAuth;
pub use parse::BodyEnd;
pub use request::{Request, host_header};
pub use response::Response;
pub use secrets::MIN_SECRET_PATH_BYTES;
pub use server::{Call, Limits, Reply, Server, Ticket};
pub use status::UNREADABLE_ANSWER;
