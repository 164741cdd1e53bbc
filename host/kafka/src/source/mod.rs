//! The source, as the engine sees it.
//!
//! `reader` holds an open source's state. `history` checks it against the log, and `rebalance`,
//! `end`, `poll` and `offsets` build on those two.

mod consumer;
mod end;
mod history;
mod link;
mod listener;
mod offsets;
mod partition;
mod poll;
mod reader;
mod rebalance;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use penstock_core::{
    Abilities, Context, Error, MessageId, Plugin, Position, Progress, Purpose, Queue, Source,
    TopicState,
};

use self::end::EndOffsets;
pub use self::link::SourceLink;
use self::reader::Reader;
use crate::NAME;
use crate::blocking::Slot;
use crate::format::id::offset_of;
use crate::settings::SourceSettings;

pub fn plugin(settings: SourceSettings) -> Plugin<dyn Source> {
    let link = Arc::<SourceLink>::default();
    let source = KafkaSource {
        settings,
        reader: Slot::new(),
        link: link.clone(),
        committed: None,
        ends: EndOffsets::default(),
    };
    Plugin {
        link: Some(link),
        ..Plugin::source(NAME, source)
    }
}

pub fn display_id(id: &MessageId) -> String {
    KafkaSource::display_id(id)
}

struct KafkaSource {
    settings: SourceSettings,
    reader: Slot<Reader>,
    link: Arc<SourceLink>,
    /// Where to open again, if closing dropped records that the host counts as read.
    committed: Option<BTreeMap<String, i64>>,
    ends: EndOffsets,
}

impl KafkaSource {
    async fn each<T: Clone + Send + 'static>(
        &self,
        keys: &[(String, T)],
        work: impl FnOnce(&mut Reader, &[(String, T)]) -> Vec<Result<(), Error>> + Send + 'static,
    ) -> Vec<Result<(), Error>> {
        let (count, keys) = (keys.len(), keys.to_vec());
        let outcomes = self.reader.with(move |reader| Ok(work(reader, &keys)));
        (outcomes.await).unwrap_or_else(|error| vec![Err(error); count])
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn open(
        &mut self,
        context: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        // A position that is not ours was left by the source that this pipeline had before.
        let saved = resume
            .iter()
            .filter_map(|(name, id)| Some((name.clone(), offset_of(id).ok()? + 1)));
        let checkpoints = self.committed.clone().unwrap_or_else(|| saved.collect());
        let (settings, context, link) = (self.settings.clone(), context.clone(), self.link.clone());
        let ends = self.ends.clone();
        let open = move || {
            let mut reader = Reader::open(&settings, context, queue, checkpoints, link)?;
            if !settings.follow && reader.consumer.is_some() {
                reader.stop_at(&ends)?;
            }
            if reader.context.purpose != Purpose::Pipeline {
                reader.wait_for_partitions()?;
            }
            Ok(reader)
        };
        self.reader.open(open).await?;
        let mut abilities = Abilities::default().with_resume().with_seek();
        (abilities.offsets, abilities.remembers) = (true, true);
        Ok(abilities.with_cumulative_ack())
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        let turn = move |reader: &mut Reader| reader.turn(room as usize);
        self.reader.with(turn).await
    }

    async fn topics(&mut self) -> Result<Vec<TopicState>, Error> {
        self.reader.with(Reader::topics).await
    }

    async fn find_last_ids(&mut self) -> Result<(), Error> {
        self.reader.with(Reader::find_last_records).await
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        self.each(positions, |reader, positions| {
            let seek = |(name, position): &(String, Position)| reader.seek(name, position);
            positions.iter().map(seek).collect()
        })
        .await
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        self.each(ids, |reader, ids| reader.acknowledge(ids, false))
            .await
    }

    async fn acknowledge_cumulative(
        &mut self,
        ids: &[(String, MessageId)],
    ) -> Vec<Result<(), Error>> {
        self.each(ids, |reader, ids| reader.acknowledge(ids, true))
            .await
    }

    async fn close(&mut self) {
        if let Ok(committed) = self.reader.with(Reader::leave).await {
            self.committed = committed;
        }
        self.reader.close(Reader::close).await;
    }

    fn display_id(id: &MessageId) -> String {
        match offset_of(id) {
            Ok(-1) => "the start".into(),
            Ok(offset) => format!("offset {offset}"),
            Err(_) => id.to_string(),
        }
    }
}
