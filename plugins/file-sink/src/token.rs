//! What the host saves with a checkpoint. Tokens of this format must stay readable.

use std::path::{Path, PathBuf};

use penstock_sdk::{Error, Result, code};

use crate::destination::Mark;

const FORMAT: &str = "file-sink/1";

#[derive(serde::Deserialize, serde::Serialize)]
pub struct Token {
    format: String,
    path: PathBuf,
    /// Random, since a file can reach the same length with the same content twice.
    pub id: u64,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    /// If `path` is a template: whose redo log the checkpoint is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer: Option<u64>,
}

/// Where one file stands after a commit.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct Checkpoint {
    pub end: Mark,
    /// How many commits with lines the pipeline has made, with this one.
    #[serde(default)]
    pub commits: u64,
}

pub fn unprepared() -> Error {
    Error::fatal(code::UNSUPPORTED, "a commit must follow a prepare")
}

impl Token {
    pub fn new(path: &Path, id: u64, checkpoint: Checkpoint) -> Self {
        Self {
            format: FORMAT.to_owned(),
            path: path.to_owned(),
            id,
            checkpoint,
            writer: None,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("the path came from JSON, so it is UTF-8")
    }

    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        match serde_json::from_slice::<Self>(bytes)
            .ok()
            .filter(|token| token.format == FORMAT)
        {
            Some(token) if token.path == path => Ok(token),
            Some(token) => Err(Error::invalid_config(format!(
                "the last run wrote to {:?} and ended uncleanly; set `path` back and run once so \
                 that it can recover, then change it to {path:?}",
                token.path
            ))),
            None => Err(Error::invalid_config(
                "the last run ended uncleanly with another sink, or a newer file-sink; put that \
                 sink back and run once so that it can recover",
            )),
        }
    }
}
