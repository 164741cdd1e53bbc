//! The client side of the protocol: logging in, asking the server about itself, and its log's stream.

mod catalog;
mod connection;
mod dump;
mod login;
mod packet;
mod preflight;

pub use self::connection::Client;
pub use self::dump::{Dump, Start, file_number};
pub use self::login::{Account, ServerKey};
