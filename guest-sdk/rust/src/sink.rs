use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::bindings::types;
use crate::store::ORIGIN;
use crate::{Cause, Context, Declaration, Error, Location, Record, Result};

/// Delivers records, at least once.
///
/// ```
/// use std::io::{BufWriter, Stdout, Write};
/// use penstock_sdk::{Context, Error, NoSettings, Record, Result, Sink, code};
///
/// struct Print(BufWriter<Stdout>);
///
/// impl Sink for Print {
///     type Settings = NoSettings;
///
///     fn open(_: NoSettings, context: &Context) -> Result<Self> {
///         context.require_stdout()?;
///         Ok(Self(BufWriter::new(std::io::stdout())))
///     }
///
///     fn write(&mut self, record: Record<'_>) -> Result<()> {
///         let tombstone = || Error::bad_record(code::INVALID_RECORD, "the value is null");
///         self.0.write_all(record.value().ok_or_else(tombstone)?).map_err(unavailable)
///     }
///
///     fn flush(&mut self) -> Result<()> {
///         self.0.flush().map_err(unavailable)
///     }
/// }
///
/// fn unavailable(error: std::io::Error) -> Error {
///     Error::transient(code::UNAVAILABLE, error.to_string())
/// }
///
/// penstock_sdk::export_sink!(Print);
/// ```
pub trait Sink: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// Checks the settings and connects. See [`Context::is_check`].
    fn open(settings: Self::Settings, context: &Context) -> Result<Self>;

    /// Takes one record, which need not be durable before `flush`.
    ///
    /// A `BadRecord` error rejects this record alone. Any other also fails the rest of its batch,
    /// or, in a transactional sink, the transaction.
    fn write(&mut self, record: Record<'_>) -> Result<()>;

    /// Called after the records of a batch were written, for a sink that sends them in bulk.
    ///
    /// It may still reject single records. An error means that none of the batch was taken, so
    /// the sink must drop what it holds of it; if the cause is `BadRecord`, the host splits the
    /// batch to find the record to blame.
    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let _ = batch;
        Ok(())
    }

    /// Makes durable all that was taken. After an error, the host sends again everything since
    /// the last flush. An idle sink is flushed every few seconds.
    fn flush(&mut self) -> Result<()>;

    /// What a sink with these settings would write. It is asked with no grants.
    fn writes(settings: &Self::Settings) -> Vec<Location> {
        let _ = settings;
        Vec::new()
    }

    /// What the host should know about the destination. Asked once, after `open`.
    fn declare(&self) -> Declaration {
        Declaration::default()
    }

    /// With [long commits](Declaration::long_commits), asked after each batch and flush: whether to commit
    /// now, as when a file is full.
    fn is_due(&self) -> bool {
        false
    }

    /// The record's key at the destination, or `None` if that is not known. It writes nothing.
    /// With it the host keeps a replayed dead letter from overwriting newer data.
    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        record.key.map(<[u8]>::to_vec)
    }

    /// Lets go of the destination. Not called after a crash.
    fn close(self) {}
}

/// A sink that can undo its writes, which makes delivery exactly once.
///
/// A transaction begins with the first write after `open`, `commit` or `abort`. After an error
/// from `write`, `flush` or `prepare`, the host aborts it and sends its records again. After one
/// from `commit` or `abort`, or a crash, the host reopens the sink and calls `recover`.
pub trait TransactionalSink: Sink {
    /// Called after `flush`. The host saves the token with its checkpoint, then commits.
    /// A token should name its own format and its destination.
    fn prepare(&mut self) -> Result<Vec<u8>>;

    /// Makes the prepared transaction take effect.
    fn commit(&mut self) -> Result<()>;

    /// Undoes all that was written since the last commit.
    fn abort(&mut self) -> Result<()>;

    /// Called after `open` when the previous instance did not end cleanly, with the last token
    /// that the host saved.
    ///
    /// Makes sure that no earlier instance can still commit, undoes what was written after the
    /// token, and says whether the token's own transaction took effect; it may finish that one
    /// first. It can be repeated, never destroys what it did not write, and fails if it cannot
    /// tell, or if the token is for another destination. It never undoes a commit: one later than
    /// the token's means that the host's state was restored, and gives `history-lost`.
    fn recover(&mut self, token: &[u8]) -> Result<bool>;

    /// Called in place of `recover` when the last run ended cleanly, with that run's last token.
    ///
    /// It changes nothing, and gives `history-lost` if the destination has lost that commit, or
    /// holds later ones from this same [`Context::instance`]. A token of another sink or
    /// destination is no error, and neither is a destination that its user has moved or emptied.
    fn verify(&mut self, token: &[u8]) -> Result<()> {
        let _ = token;
        Ok(())
    }
}

/// The batch that a sink was just given, record by record. See [`Sink::end_batch`].
pub struct Batch<'a> {
    records: &'a types::Batch,
    rejections: BTreeMap<usize, Error>,
}

impl<'a> Batch<'a> {
    /// The records that have not been rejected, each with its index.
    pub fn records(&self) -> impl Iterator<Item = (usize, Record<'a>)> {
        let records = self.records;
        (0..records.len())
            .filter(|index| !self.rejections.contains_key(index))
            .map(
                // The parts of a record that the caller leaves unused are then never looked up.
                #[inline(always)]
                move |index| (index, records.record(index)),
            )
    }

    /// Refuses one record while the others go through.
    ///
    /// # Panics
    ///
    /// If the batch has no such index.
    pub fn reject(&mut self, index: usize, error: Error) {
        assert!(
            index < self.records.len(),
            "the batch has no record {index}"
        );
        self.rejections.entry(index).or_insert(error);
    }
}

/// Writes a batch and returns its rejections by index.
pub(crate) fn write<T: Sink>(
    sink: &mut T,
    records: &types::Batch,
    transactional: bool,
) -> Result<BTreeMap<usize, Error>> {
    let mut batch = Batch {
        records,
        rejections: BTreeMap::new(),
    };
    for index in 0..records.len() {
        ORIGIN.set(Some(index as u32));
        let written = sink.write(records.record(index));
        ORIGIN.set(None);
        match written {
            Ok(()) => {}
            Err(error) if error.cause == Cause::BadRecord => batch.reject(index, error),
            Err(error) if transactional || index == 0 => return Err(error),
            // Failing the call would tell the host that no record was taken, and some were.
            Err(error) => {
                (index..records.len()).for_each(|index| batch.reject(index, error.clone()));
                break;
            }
        }
    }
    sink.end_batch(&mut batch)?;
    Ok(batch.rejections)
}
