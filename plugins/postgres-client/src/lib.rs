//! A synchronous, pipelining PostgreSQL client for plugins.
//!
//! A [`Request`] holds any number of statements and goes out in one piece. Each of its `sync`s ends
//! a group of statements, which stops at its first error and gets one [`Reply`].

mod client;
mod history;
mod login;
mod name;
mod request;
mod server_error;
mod wire;

pub use client::{Answer, Client, Raw, Reply, Row};
pub use history::History;
pub use login::location;
pub use name::Name;
pub use postgres_protocol::escape::{escape_identifier as quote, escape_literal as literal};
pub use request::Request;
pub use server_error::ServerError;
