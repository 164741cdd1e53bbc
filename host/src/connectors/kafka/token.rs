//! How the sink learns whether a transaction took effect.
//!
//! Kafka cannot be asked that. But a token names the transaction's last record, and a reader of
//! committed records either finds that one or passes over it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::id::Partition;
use super::probe::Probe;
use crate::model::{Cause, Error, code};

const FORMAT: &str = "kafka/1";

/// An open transaction of any producer hides all behind it. This outlasts that of a dead copy.
const STABLE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    format: String,
    cluster: Option<String>,
    /// Topic, partition and offset. `None` if the transaction had no record.
    last: Option<(String, i32, i64)>,
}

impl Token {
    pub fn new(cluster: Option<String>, last: Option<(Partition, i64)>) -> Self {
        Self {
            format: FORMAT.into(),
            cluster,
            last: last.map(|(Partition { topic, index }, offset)| (topic, index, offset)),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a token has only strings and numbers")
    }

    pub fn decode(bytes: &[u8], cluster: Option<&str>) -> Result<Self, Error> {
        match serde_json::from_slice::<Self>(bytes) {
            Ok(token) if token.format == FORMAT && token.cluster.as_deref() == cluster => Ok(token),
            _ => Err(cannot_tell(
                "it wrote to another sink or cluster. Run it once more with that one",
                code::INVALID_CONFIG,
            )),
        }
    }

    pub fn took_effect(&self, probe: &Probe) -> Result<bool, Error> {
        let Some((topic, index, offset)) = self.last.clone() else {
            return Ok(true);
        };
        let partition = Partition { topic, index };
        let gone = || {
            let why = format!("its last record, offset {offset} of {partition}, is gone");
            cannot_tell(&why, code::HISTORY_LOST)
        };
        let committed = probe.isolated("read_committed")?;
        match committed.partitions(&partition.topic)? {
            Ok(partitions) if partitions.contains(&partition) => {}
            Err(error) if error.code != code::UNKNOWN_TOPIC => return Err(error),
            // A broker that has just started may not know of the topic yet.
            _ => {
                return Err(Error {
                    cause: Cause::Transient,
                    ..gone()
                });
            }
        }
        let deadline = Instant::now() + STABLE_PATIENCE;
        loop {
            let bounds = committed
                .bounds(std::slice::from_ref(&partition))?
                .remove(0);
            if bounds.contains(&offset) {
                break;
            }
            if offset < bounds.start || committed.is_beyond(&partition, offset + 1, bounds.end)? {
                return Err(gone());
            }
            if Instant::now() > deadline {
                let message = format!(
                    "cannot yet tell whether the last commit took effect: {partition} has an open transaction at offset {}",
                    bounds.end
                );
                return Err(Error::transient(code::UNAVAILABLE, message));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        let finds = |probe: &Probe| {
            let range = BTreeMap::from([(partition.clone(), offset..offset + 1)]);
            probe.last_records(range).map(|found| !found.is_empty())
        };
        if finds(&committed)? {
            Ok(true)
        } else if finds(&probe.isolated("read_uncommitted")?)? {
            Ok(false)
        } else {
            Err(gone())
        }
    }
}

fn cannot_tell(why: &str, code: &str) -> Error {
    let message = format!(
        "the last run did not end cleanly, and nothing tells whether its last commit took effect: {why}. \
         To go on and perhaps repeat that commit's records, run once with `transactional = false`"
    );
    Error::fatal(code, message)
}
