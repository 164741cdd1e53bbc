//! The token of a two-phase commit. It names the transaction's last record in each partition.

use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use super::id::Partition;

const FORMAT: &str = "kafka/2";

/// It has `last` in place of the spans.
const FIRST_FORMAT: &str = "kafka/1";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Token {
    format: String,
    pub cluster: Option<String>,
    /// Rises with each commit of this instance that has records.
    pub number: u64,
    pub spans: Vec<Span>,
    /// The last that was committed to each partition before.
    pub earlier: Vec<Span>,
    /// Whether the transaction moves a group's offsets.
    pub has_offsets: bool,
    #[serde(skip_serializing)]
    last: Option<(String, i32, i64)>,
}

/// What one transaction or flush wrote to one partition.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    #[serde(flatten)]
    pub partition: Partition,
    pub topic_id: Option<String>,
    pub first: i64,
    pub last: Fingerprint,
}

impl Token {
    pub fn new(cluster: Option<String>) -> Self {
        Self {
            format: FORMAT.into(),
            cluster,
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a token has only strings and numbers")
    }

    /// `None` if it is of another sink or cluster.
    pub fn decode(bytes: &[u8], cluster: Option<&str>) -> Option<Self> {
        let mut token = serde_json::from_slice::<Self>(bytes).ok()?;
        let last = token.last.take().map(|(topic, index, offset)| {
            Span::new(
                Partition { topic, index },
                offset,
                Fingerprint::new(offset, None),
            )
        });
        token.spans.extend(last);
        let is_ours = [FORMAT, FIRST_FORMAT].contains(&&*token.format);
        (is_ours && token.cluster.as_deref() == cluster).then_some(token)
    }
}

impl Span {
    pub fn new(partition: Partition, first: i64, last: Fingerprint) -> Self {
        Self {
            partition,
            topic_id: None,
            first,
            last,
        }
    }

    pub fn last_record(&self) -> (Partition, Fingerprint) {
        (self.partition.clone(), self.last)
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (first, last) = (self.first, self.last.offset);
        write!(f, "offsets {first} to {last} of {}", self.partition)
    }
}
