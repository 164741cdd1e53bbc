//! The settings and errors that the network connectors share.
//!
//! ```no_run
//! use std::io::Write;
//! use penstock_sdk::connection;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! struct Settings {
//!     url: String,
//!     #[serde(flatten)]
//!     connection: connection::Settings,
//! }
//!
//! fn open(settings: Settings, context: &penstock_sdk::Context) -> penstock_sdk::Result<()> {
//!     let url = connection::Url::parse(&settings.url, &[("postgres", 5432)])?;
//!     let server = settings.connection.server(&url.host, url.port, context)?;
//!     let mut stream = server.connect()?;
//!     if server.uses_tls() {
//!         // Ask for TLS as the protocol does, and give `server.offers_no_tls()` on a refusal.
//!         server.start_tls(&mut stream)?;
//!     }
//!     stream.write_all(b"hello").map_err(|error| server.error(error))
//! }
//! ```

mod channel;
mod server;
mod settings;
#[cfg(test)]
mod tests;
mod url;

pub use channel::Channel;
pub use server::Server;
pub use settings::{Settings, pem_setting};
pub use url::Url;
