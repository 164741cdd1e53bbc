use std::fmt;

use serde::{Deserialize, Serialize};

/// Which code a plugin is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    /// Empty for native code.
    pub version: String,
    /// The SHA-256 of the component, in hexadecimal. Empty for native code.
    pub hash: String,
}

impl Identity {
    pub fn native(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        match self.hash.get(..12) {
            Some(hash) => write!(f, " {} ({hash})", self.version),
            None => Ok(()),
        }
    }
}
