//! Chooses letters: SQL finds the rows, and what differs within a group is then tested here.

use penstock_core::{Letter, Record, Stage};
use rusqlite::types::Value;
use rusqlite::{Result, Row};
use serde::{Deserialize, Serialize};

use super::group::SPAN;

/// Chooses letters. An empty list, or `None`, allows any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub letters: Vec<u64>,
    pub codes: Vec<String>,
    pub stages: Vec<Stage>,
    pub topics: Vec<String>,
    /// In milliseconds since the Unix epoch. `since` is inclusive and `until` is not.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// The highest number, so that letters which nobody has seen yet are left alone.
    pub newest: Option<u64>,
    /// Text that stands in the record, its source record, its topic or the error's message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub search: String,
}

impl Filter {
    /// Whether all the letters of a row match, given that it meets the condition.
    pub(super) fn takes_whole(&self, row: &Row) -> Result<bool> {
        let is_within = |last: u64| {
            self.letters.is_empty()
                && self.search.is_empty()
                && self.newest.is_none_or(|it| last <= it)
        };
        Ok(row.get::<_, Option<u64>>("last")?.is_none_or(is_within))
    }

    /// For a letter of such a row.
    pub(super) fn takes(&self, letter: &Letter) -> bool {
        let wanted = self.search.as_bytes();
        let is_in =
            |bytes: &[u8]| wanted.is_empty() || bytes.windows(wanted.len()).any(|it| it == wanted);
        let is_in_record = |Record {
                                key,
                                value,
                                headers,
                                ..
                            }: &Record| {
            [key, value]
                .into_iter()
                .chain(headers.iter().map(|it| &it.1))
                .flatten()
                .any(|it| is_in(it))
                || headers.iter().any(|it| is_in(it.0.as_bytes()))
        };
        let (message, source) = (
            letter.message(),
            letter.lineage.iter().flat_map(|it| &it.source),
        );
        (self.letters.is_empty() || self.letters.contains(&letter.number))
            && self.newest.is_none_or(|newest| letter.number <= newest)
            && ([&message.topic, &letter.incident.error.message]
                .iter()
                .any(|it| is_in(it.as_bytes()))
                || source.chain([&message.record]).any(is_in_record))
    }

    /// The SQL condition for confirmed rows that may have a match, and its values.
    pub(super) fn condition(&self, pipeline: Option<i64>) -> (String, Vec<Value>) {
        let mut sql = "pipeline = ?1 AND letter > 0 \
                       AND letter < (SELECT next_letter FROM pipelines WHERE id = ?1)"
            .to_owned();
        let mut values = vec![Value::from(pipeline)];
        if !self.letters.is_empty() {
            sql += &format!(
                " AND letter IN (SELECT value FROM json_each(?2) UNION
                  SELECT g.letter FROM json_each(?2) n CROSS JOIN letters g INDEXED BY letter_groups
                  WHERE g.pipeline = ?1 AND g.last >= n.value AND g.last < n.value + {SPAN}
                  AND g.letter < n.value)"
            );
            values.push(serde_json::json!(self.letters).to_string().into());
        }
        let lists = [
            // Through the index of codes, every page would have to sort all the letters.
            ("+code", serde_json::json!(self.codes)),
            ("stage", serde_json::json!(self.stages)),
            ("topic", serde_json::json!(self.topics)),
        ];
        for (column, list) in lists.into_iter().filter(|(_, list)| list.get(0).is_some()) {
            sql += &format!(" AND {column} IN (SELECT value FROM json_each(?))");
            values.push(list.to_string().into());
        }
        for (comparison, time) in [(">=", self.since), ("<", self.until)] {
            if let Some(time) = time {
                sql += &format!(" AND failed_at {comparison} ?");
                values.push(time.into());
            }
        }
        if let Some(newest) = self.newest {
            sql += &format!(" AND letter <= {newest}");
        }
        if !self.search.is_empty() {
            let text = format!("?{}", values.len() + 1);
            let columns = ["record", "source_record", "topic", "message", "followers"];
            let tests = columns.map(|it| format!("instr(CAST({it} AS BLOB), {text})"));
            sql += &format!(" AND ({})", tests.join(" OR "));
            values.push(self.search.clone().into_bytes().into());
        }
        (sql, values)
    }
}
