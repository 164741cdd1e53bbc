use std::net::SocketAddr;
use std::time::Duration;

use penstock_core::{Endpoint, Grants, Limits};
use serde_json::Value;

use super::pin::Pin;
use super::validate::{SpecError, check_settings};
use super::variables::Scalar;

/// Names a plugin, and gives it settings, grants and limits, as a table in a pipeline file does.
///
/// ```
/// use penstock::Spec;
///
/// let spec = Spec::new("file-source").set("path", "in/*.csv").allow_read("in");
/// ```
#[derive(Clone, PartialEq)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) pin: Pin,
    pub(crate) config: serde_json::Map<String, serde_json::Value>,
    /// The variables in `config` that may stand for numbers and booleans.
    pub(crate) scalars: Vec<Scalar>,
    pub(crate) allow: Grants,
    pub(crate) limits: Limits,
}

impl Spec {
    /// The plugin `NAME.wasm` in the plugin folder, or else the standard plugin of that name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            pin: Pin::default(),
            config: serde_json::Map::new(),
            scalars: Vec::new(),
            allow: Grants::default(),
            limits: Limits::default(),
        }
    }

    /// Refuses a plugin of another version. `1.2` allows any `1.2.x`.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.pin.version = Some(version.into());
        self
    }

    /// Refuses a plugin whose file has another SHA-256, in hexadecimal.
    pub fn sha256(mut self, hash: impl Into<String>) -> Self {
        self.pin.sha256 = Some(hash.into());
        self
    }

    /// Sets one of the plugin's own settings.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
        self.config.insert(name.into(), value.into());
        self
    }

    /// Lets the plugin read within a folder.
    pub fn allow_read(mut self, folder: impl Into<String>) -> Self {
        self.allow.read.push(folder.into());
        self
    }

    /// Lets the plugin read and write within a folder, which is created if it is missing.
    pub fn allow_write(mut self, folder: impl Into<String>) -> Self {
        self.allow.write.push(folder.into());
        self
    }

    /// Lets the plugin connect to a host name or IP address.
    pub fn allow_net(mut self, host: impl Into<String>, port: u16) -> Self {
        self.allow.net.push(Endpoint {
            host: host.into(),
            port,
        });
        self
    }

    /// Lets the plugin accept connections at this address.
    pub fn allow_listen(mut self, address: SocketAddr) -> Self {
        self.allow.listen.push(address);
        self
    }

    /// Lets the plugin read an environment variable.
    pub fn allow_env(mut self, name: impl Into<String>) -> Self {
        self.allow.env.push(name.into());
        self
    }

    /// Lets the plugin write to this process's standard output.
    pub fn allow_stdout(mut self) -> Self {
        self.allow.stdout = true;
        self
    }

    /// Limits the plugin's memory, in bytes. The default is 256 MiB.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.limits.memory = bytes;
        self
    }

    /// Limits the processor time of one call. The default is 5 seconds.
    pub fn cpu_limit(mut self, time: Duration) -> Self {
        self.limits.cpu = time;
        self
    }

    /// Limits the wall time of one call. The default is 60 seconds.
    pub fn call_limit(mut self, time: Duration) -> Self {
        self.limits.call = time;
        self
    }

    /// Limits the size of the plugin's state store, in bytes. The default is 2 GiB.
    pub fn state_limit(mut self, bytes: u64) -> Self {
        self.limits.state = bytes;
        self
    }

    /// The settings as a plugin with this schema gets them.
    pub(crate) fn settings(&self, schema: &Value) -> Result<Value, SpecError> {
        let mut settings = Value::from(self.config.clone());
        for scalar in &self.scalars {
            scalar.resolve(&mut settings, schema);
        }
        check_settings(&self.name, schema, &settings).map(|()| settings)
    }
}

/// Leaves out the settings, which may hold secrets.
impl std::fmt::Debug for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spec")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
