//! What the host keeps of a commit. The token and the ids in it are stored formats.

use std::hash::{BuildHasher, RandomState};

use postgres_client::History;

pub const FORMAT: &str = "postgres-sink/1";

#[derive(serde::Deserialize, serde::Serialize)]
pub struct Token {
    pub format: String,
    pub table: String,
    pub commit_table: String,
    pub writer: String,
    pub id: CommitId,
    /// The commit before it.
    pub follows: CommitId,
    /// The database as it was when the transaction began. A token may have none.
    pub origin: Option<History>,
}

/// `SERIES-NUMBER-RANDOM`, or just `SERIES` for number zero. A writer's row keeps its series, also
/// in a dump, so a row of another series was never part of this history.
#[derive(Clone, Default, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct CommitId(pub String);

impl Token {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let token = serde_json::from_slice::<Self>(bytes).ok();
        token.filter(|token| token.format == FORMAT)
    }

    /// Its origin, if that is this very database.
    pub fn origin_in(&self, history: &History) -> Option<&History> {
        (self.origin.as_ref()).filter(|origin| origin.database == history.database)
    }
}

impl CommitId {
    pub fn next(&self) -> Self {
        let number = self.number().saturating_add(1);
        Self(format!("{}-{number}-{}", self.series(), random_id()))
    }

    pub fn series(&self) -> &str {
        self.0.split('-').next().unwrap_or_default()
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.series() == other.series() && self.number() < other.number()
    }

    fn number(&self) -> u64 {
        let number = self.0.split('-').nth(1);
        number.and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}

pub fn random_id() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}
