//! Each topic's backlog and last id.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use penstock_sdk::codecs::decode::{Discard, Id, Status};
use penstock_sdk::{Backlog, Topic};

use super::state::FileSource;
use crate::deadline::{self, Deadline};
use crate::registry::{Content, Work};
use crate::settings::Config;

/// The last id is found by reading ahead, and so only when at most this much is unread.
const PREVIEW_BYTES: u64 = 4 << 20;

/// How long one report may read ahead: briefly while records flow, and for longer when the source
/// was opened only to be asked.
const BUSY_TIME: Duration = Duration::from_millis(10);
const IDLE_TIME: Duration = Duration::from_millis(500);

impl FileSource {
    pub(super) fn report(&mut self) -> Vec<Topic> {
        let deadline = Deadline::new(match self.has_pumped {
            true => BUSY_TIME,
            false => IDLE_TIME,
        });
        let registry = &mut *self.shared.registry();
        let mut unsettled: BTreeMap<_, _> = self.findings.unsettled().collect();
        let (mut reports, mut newest) = (Vec::new(), Vec::new());
        for (name, topic) in registry.topics.iter().filter(|(_, it)| !it.is_dormant) {
            let contents = topic.contents.iter().map(|&serial| &registry[serial]);
            let waiting = unsettled.remove(name).unwrap_or(0);
            let unread = contents.clone().map(Content::unread).sum::<u64>() + waiting;
            reports.push(Topic::new(&*topic.label).with_backlog(Backlog::Bytes(unread)));
            // The newest content has the last id only if no other is read after it.
            newest.push(topic.contents.split_last().and_then(|(&last, older)| {
                let generation = registry[last].position.generation;
                let is_past =
                    |it: &Content| it.unread() == 0 && it.position.generation < generation;
                (waiting == 0 && older.iter().all(|&it| is_past(&registry[it]))).then_some(last)
            }));
        }
        for (report, serial) in reports.iter_mut().zip(newest) {
            let find = |serial| last_record(&mut registry[serial], &self.shared.config, &deadline);
            report.last_id = serial.and_then(find).map(Id::to_bytes);
        }
        let waiting =
            |(name, size): (&Rc<str>, u64)| Topic::new(&**name).with_backlog(Backlog::Bytes(size));
        reports.extend(unsettled.into_iter().map(waiting));
        reports
    }
}

fn last_record(content: &mut Content, config: &Config, deadline: &Deadline) -> Option<Id> {
    let stat = content.seen.filter(|_| content.is_ready)?;
    if content.work != Work::Due && content.last_record.is_some() {
        return content.last_record;
    }
    let is_known = content.preview.as_ref().is_some_and(|it| it.0 == stat);
    if !is_known && content.unread() <= PREVIEW_BYTES && !deadline.has_passed() {
        content.preview = Some(Box::new((stat, preview(content, config))));
    }
    content.preview.as_ref().filter(|it| it.0 == stat)?.1
}

fn preview(content: &Content, config: &Config) -> Option<Id> {
    let (mut ahead, deadline) = (content.clone(), Deadline::new(IDLE_TIME));
    let opened = deadline::run(content.open(&content.found()?, config, &deadline))?.ok()?;
    ahead.skip_to = None;
    // After a blank row or a seek, the record before the position is not known.
    if content.last_record.is_none() && opened.stat.size <= PREVIEW_BYTES {
        (ahead.position, ahead.guard) = (Id::start_of(content.position.generation), None);
    }
    // An archive has to be unpacked from its start, and once more for the reader that is behind.
    let start = if opened.is_archive() {
        0
    } else {
        ahead.position.end
    };
    if opened.stat.size.saturating_sub(start) > PREVIEW_BYTES {
        return None;
    }
    let is_whole = !config.follow || config.settle.is_some() || opened.is_archive();
    let mut reader = ahead.reader(opened, config, is_whole).ok()??;
    if reader.read(&mut Discard, deadline.get()).ok()? == Status::Paused {
        return None;
    }
    reader.last_record().or(content.last_record)
}
