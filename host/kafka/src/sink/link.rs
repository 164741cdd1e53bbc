//! The sink's end of the link, which lets a source's offsets and dead letters into its transaction,
//! and the next records past it.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_core::{Batch, Error, Link, MessageId};

use super::routing::Neighbours;
use super::spare::Spare;
use super::writer::Writer;
use crate::blocking::{Slot, blocking};
use crate::format::id::{Partition, offset_of};
use crate::settings::SinkSettings;
use crate::source::SourceLink;

pub struct SinkLink {
    pub settings: SinkSettings,
    pub writer: Slot<Writer>,
    pub spare: Spare,
    /// The pipeline's source, if that is Kafka too.
    pub source: Mutex<Option<Arc<SourceLink>>>,
    pub neighbours: Arc<Neighbours>,
}

impl SinkLink {
    pub fn new(settings: SinkSettings) -> Self {
        Self {
            settings,
            writer: Slot::new(),
            spare: Spare::default(),
            source: Mutex::default(),
            neighbours: Arc::new(Neighbours::new()),
        }
    }

    /// For the calls that begin, fill or end a transaction.
    pub async fn transact<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<R, Error> + Send + 'static,
    ) -> Result<R, Error> {
        let work = |writer: &mut Writer| work(writer).map_err(|error| writer.noting_expiry(error));
        self.writer.with(work).await
    }
}

#[async_trait]
impl Link for SinkLink {
    fn pair(&self, source: Arc<dyn Link>) {
        *self.source.lock() = (source as Arc<dyn Any + Send + Sync>).downcast().ok();
    }

    async fn enclose(&self, positions: &BTreeMap<String, Option<MessageId>>) -> Result<(), Error> {
        let Some(source) = self.source.lock().clone() else {
            return Ok(());
        };
        let offsets = positions.iter().filter_map(|(name, id)| {
            Some((Partition::parse(name)?, offset_of(id.as_ref()?).ok()? + 1))
        });
        let offsets: Vec<_> = offsets.collect();
        if offsets.is_empty() {
            return Ok(());
        }
        let enclose = move |writer: &mut Writer| {
            let Some(group) = source.group_metadata()? else {
                return Ok(());
            };
            let offsets = offsets.iter().map(|(partition, next)| (partition, *next));
            writer.send_offsets(&source.offsets(offsets), &group)
        };
        self.transact(enclose).await
    }

    async fn begin_next(&self) -> bool {
        self.transact(|writer| Ok(writer.begin_next()))
            .await
            .unwrap_or(false)
    }

    async fn write_next(&self, records: &Batch) -> usize {
        let (spare, records) = (self.spare.clone(), records.clone());
        (blocking(move || Ok(spare.write(&records))).await).unwrap_or(0)
    }

    fn route_to(&self, other: &dyn Link) -> Option<(String, Vec<u8>)> {
        let other = &(other as &dyn Any).downcast_ref::<Self>()?.settings;
        let (ours, theirs) = (self.settings.connection(), other.connection());
        // Any property of its own, such as other credentials, needs a producer of its own.
        let mut properties = theirs.properties.iter();
        let alike = ours.brokers == theirs.brokers
            && properties.all(|(name, value)| ours.get(name) == Some(value));
        (alike && self.settings.transactional && other.transactional).then(|| {
            self.neighbours.letters.get_or_init(|| other.clone());
            (self.neighbours.private_header.clone(), Vec::new())
        })
    }
}

impl Drop for SinkLink {
    fn drop(&mut self) {
        if let Some(source) = self.source.get_mut() {
            source.forget_sink();
        }
    }
}
