//! What is saved with each commit: a manifest at the destination, and a token with the host. Both
//! must stay readable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::Name;
use crate::{Error, Result};

const FORMAT: &str = "rolled-files/1";

/// A writer's last commit.
#[derive(Deserialize, Serialize)]
pub struct Manifest<Staged> {
    pub commit: Commit,
    /// Its files, until all have been published.
    pub files: Vec<(Name, Staged)>,
    pub memory: Memory,
}

impl<Staged> Default for Manifest<Staged> {
    fn default() -> Self {
        Self {
            commit: Commit::default(),
            files: Vec::new(),
            memory: Memory::default(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Commit {
    /// How many have had files, with this one.
    pub number: u64,
    /// The unique name of the file that is published first.
    pub first_file: String,
}

/// What each commit leaves for the next, so that later files agree with earlier ones.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Memory {
    /// How many files there have been.
    pub files: u64,
    /// For each data set, a record from which its columns are inferred again.
    pub examples: BTreeMap<String, String>,
}

#[derive(Deserialize, Serialize)]
pub struct Token {
    format: String,
    destination: String,
    pub writer: String,
    pub commit: Commit,
}

impl Token {
    pub fn encode(destination: &str, writer: &str, commit: &Commit) -> Vec<u8> {
        let token = Self {
            format: FORMAT.to_owned(),
            destination: destination.to_owned(),
            writer: writer.to_owned(),
            commit: commit.clone(),
        };
        serde_json::to_vec(&token).expect("it is text and numbers")
    }

    pub fn parse(bytes: &[u8], destination: &str) -> Result<Self> {
        let token = serde_json::from_slice::<Self>(bytes).ok();
        match token.filter(|token| token.format == FORMAT) {
            Some(token) if token.destination == destination => Ok(token),
            Some(token) => Err(Error::invalid_config(format!(
                "the last run wrote to {:?} and ended uncleanly; set that back and run once so \
                 that it can recover, then change it to {destination:?}",
                token.destination
            ))),
            None => Err(Error::invalid_config(
                "the last run ended uncleanly with another sink, or another `format`, \
                 `compression` or `roll`; put that back and run once so that it can recover",
            )),
        }
    }
}
