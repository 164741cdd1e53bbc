//! Each topic's backlog and last id.

use std::time::Duration;

use penstock_sdk::Backlog;

use super::FileSource;
use crate::budget::Budget;
use crate::id::Id;
use crate::read::{Discard, Turn};
use crate::settings::Config;
use crate::topic::Topic;

/// The last id is found by reading ahead, and so only when at most this much is unread.
const PREVIEW_BYTES: u64 = 4 << 20;

/// How long one report may read ahead: briefly while records flow, and for longer when the source
/// was opened only to be asked.
const BUSY_TIME: Duration = Duration::from_millis(10);
const IDLE_TIME: Duration = Duration::from_millis(500);

impl FileSource {
    pub(super) fn report(&mut self) -> Vec<penstock_sdk::Topic> {
        let budget = Budget::new(if self.has_pumped {
            BUSY_TIME
        } else {
            IDLE_TIME
        });
        let report = |(name, topic): (&String, &mut Topic)| {
            let mut report = penstock_sdk::Topic::new(name);
            let last = last_record(name, topic, &self.config, &budget);
            report.last_id = last.map(|id| id.to_bytes(None));
            let unread = match topic.is_claimed {
                true => topic
                    .seen
                    .map(|seen| seen.size.saturating_sub(topic.read_to)),
                false => Some(0),
            };
            report.backlog = unread.map(|unread| Backlog::Bytes(unread + topic.waiting));
            report
        };
        self.state.topics.iter_mut().map(report).collect()
    }
}

fn last_record(name: &str, topic: &mut Topic, config: &Config, budget: &Budget) -> Option<Id> {
    let stat = topic
        .seen
        .filter(|_| topic.is_ready && topic.waiting == 0)?;
    if !topic.has_work() && topic.last_record.is_some() {
        return topic.last_record;
    }
    if topic.preview.is_none_or(|(previewed, _)| previewed != stat) && !budget.is_spent() {
        topic.preview = Some((stat, None));
        let mut ahead = topic.clone();
        ahead.skip_to = None;
        // After a blank row or a seek, the record before the position is not known.
        if topic.last_record.is_none() && stat.size <= PREVIEW_BYTES {
            (ahead.position, ahead.guard) = (Id::start_of(topic.position.generation), None);
        }
        if stat.size.saturating_sub(ahead.position.end) > PREVIEW_BYTES {
            topic.preview = None;
            return None;
        }
        let opened = ahead.open(&ahead.path, stat).ok()?;
        let mut reader = ahead.reader(name, opened, config).ok()??;
        if reader.read(&mut Discard, &Budget::new(IDLE_TIME)).ok()? != Turn::Paused {
            let last = reader.last_record.or(topic.last_record);
            topic.preview = Some((stat, last));
            // Only reading tells that what lies behind the position is a mere line end.
            if last.is_none_or(|last| {
                last.line <= topic.position.line && last.end <= topic.position.end
            }) {
                topic.read_to = topic.read_to.max(reader.read_to());
            }
        }
    }
    topic.preview.filter(|(previewed, _)| *previewed == stat)?.1
}
