//! The client side of the protocol: logging in, asking the server about itself, and its log's stream.

mod catalog;
mod connection;
mod dump;
mod gtids;
mod login;
mod packet;
mod preflight;
mod tables;
mod visibility;

pub use self::connection::{Client, identifier, qualified};
pub use self::dump::{Dump, Start, file_number};
pub use self::gtids::Survey;
pub use self::login::{Account, ServerKey};
pub use self::tables::{Description, Trouble};
