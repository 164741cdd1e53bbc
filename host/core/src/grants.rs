//! What a sandboxed plugin may reach and use.

use std::net::SocketAddr;
use std::time::Duration;

/// What a plugin may reach. Folders are as the user typed them, since the guest uses those names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grants {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub net: Vec<Endpoint>,
    pub listen: Vec<SocketAddr>,
    pub env: Vec<String>,
    pub stdout: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name or an IP address, with no brackets.
    pub host: String,
    pub port: u16,
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory: u64,
    pub cpu: Duration,
    pub call: Duration,
    /// The size of its state store.
    pub state: u64,
}

impl Default for Limits {
    /// Roomy enough for a Python or JavaScript guest that holds a few large records.
    fn default() -> Self {
        Self {
            memory: 256 << 20,
            cpu: Duration::from_secs(5),
            call: Duration::from_secs(60),
            state: 2 << 30,
        }
    }
}
