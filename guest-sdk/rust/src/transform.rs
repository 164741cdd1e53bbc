use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::bindings::types;
use crate::columns::Builder;
use crate::rejections::Rejections;
use crate::store::ORIGIN;
use crate::{Cause, Context, Record, Result};

/// What a tick gives past this size is better left to the next call.
const FULL_BYTES: usize = 1 << 20;

/// Checks, filters or rewrites records.
///
/// ```
/// use penstock_sdk::{Context, NoSettings, Output, Record, Result, Transform};
///
/// /// Makes a record of each word.
/// struct Words;
///
/// impl Transform for Words {
///     type Settings = NoSettings;
///
///     fn open(_: NoSettings, _: &Context) -> Result<Self> {
///         Ok(Self)
///     }
///
///     fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
///         for word in record.value().unwrap_or_default().split(|&byte| byte == b' ') {
///             output.emit(record.with_value(Some(word)));
///         }
///         Ok(())
///     }
/// }
///
/// penstock_sdk::export_transform!(Words);
/// ```
pub trait Transform: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// Checks the settings and makes the transform.
    fn open(settings: Self::Settings, context: &Context) -> Result<Self>;

    /// Puts what becomes of a record into `output`. With nothing put there, it is filtered out.
    ///
    /// A `BadRecord` error rejects the record and takes back its output. Any other error fails
    /// the whole batch. A record may be seen more than once, after a retry or a crash, so what has
    /// to be remembered of it belongs in the [`Store`](crate::Store).
    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()>;

    /// Shows a whole batch before `apply` gets each of its records, as for one request on behalf of
    /// them all. It may read the store, but not write it. An error fails the whole batch.
    fn begin_batch(&mut self, records: Records<'_>) -> Result<()> {
        let _ = records;
        Ok(())
    }

    /// Whether what it makes of a record depends on no other record. The host may then run several
    /// instances side by side. Asked once, after `open`.
    fn is_stateless(&self) -> bool {
        false
    }

    /// For a transform that holds records back in its store: how often to call [`tick`](Self::tick).
    /// Asked once, after `open`.
    fn tick_interval(&self) -> Option<Duration> {
        None
    }

    /// Gives the records that are due, and removes them from the store. Both are committed together.
    fn tick(&mut self, output: &mut Released) -> Result<()> {
        let _ = output;
        Ok(())
    }
}

/// A whole batch. See [`Transform::begin_batch`].
#[derive(Clone, Copy)]
pub struct Records<'a>(&'a types::Batch);

impl<'a> Records<'a> {
    /// In order. A record's place among them is its [`Output::index`].
    pub fn iter(self) -> impl ExactSizeIterator<Item = Record<'a>> {
        (0..self.0.len()).map(|index| self.0.record(index))
    }
}

/// Takes the records that a transform gives on a tick.
pub struct Released {
    is_end: bool,
    pub(crate) batches: Vec<Builder>,
    bytes: usize,
    pub(crate) more: bool,
}

impl Released {
    pub(crate) fn new(is_end: bool) -> Self {
        Self {
            is_end,
            batches: Vec::new(),
            bytes: 0,
            more: false,
        }
    }

    /// Whether the input has ended, so that all that is held is due. A stop is no such end.
    pub fn is_end(&self) -> bool {
        self.is_end
    }

    /// Passes on a record. The host gives it an id, and the step's name if its topic is empty.
    pub fn emit(&mut self, record: Record<'_>) {
        if self
            .batches
            .last()
            .is_none_or(|it| it.batch.topic != record.topic)
        {
            self.batches.push(Builder::new());
        }
        let builder = self.batches.last_mut().expect("there is one");
        if builder.len() == 0 {
            record.topic.clone_into(&mut builder.batch.topic);
        }
        self.bytes += builder.push(record);
    }

    /// Whether to leave the rest. If so, `tick` is called again at once.
    pub fn is_full(&mut self) -> bool {
        self.more = self.bytes >= FULL_BYTES;
        self.more
    }
}

/// Takes the records that a transform makes from one record.
pub struct Output<'a> {
    input: &'a types::Batch,
    index: u32,
    origins: Vec<u32>,
    /// `None` for as long as records were only kept, which the host does without a copy.
    rewritten: Option<Builder>,
}

impl Output<'_> {
    /// The place of the record at hand in its batch.
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// Passes the record on unchanged. A batch in which nothing is emitted is never copied.
    #[inline(always)]
    pub fn keep(&mut self) {
        if self.rewritten.is_none() && self.origins.last() != Some(&self.index) {
            self.origins.push(self.index);
        } else {
            self.keep_by_copy();
        }
    }

    #[inline(never)]
    fn keep_by_copy(&mut self) {
        self.emit(self.input.record(self.index as usize));
    }

    /// Passes on a new record. Its topic and id become those of the original.
    #[inline]
    pub fn emit(&mut self, record: Record<'_>) {
        let builder = self
            .rewritten
            .get_or_insert_with(|| copy_kept(self.input, &self.origins));
        builder.push_content(record);
        self.origins.push(self.index);
    }

    fn truncate(&mut self, len: usize) {
        self.origins.truncate(len);
        if let Some(builder) = &mut self.rewritten {
            builder.truncate(len);
        }
    }
}

#[cold]
fn copy_kept(input: &types::Batch, kept: &[u32]) -> Builder {
    let mut builder = Builder::new();
    builder.batch.values.data.reserve(input.values.data.len());
    for &index in kept {
        builder.push_content(input.record(index as usize));
    }
    builder
}

pub(crate) struct Applied {
    pub(crate) origins: Vec<u32>,
    pub(crate) rewritten: Option<types::Batch>,
    pub(crate) rejections: Rejections,
}

pub(crate) fn apply<T: Transform>(transform: &mut T, input: &types::Batch) -> Result<Applied> {
    ORIGIN.set(None);
    transform.begin_batch(Records(input))?;
    let origins = Vec::with_capacity(input.len());
    let mut output = Output {
        input,
        index: 0,
        origins,
        rewritten: None,
    };
    let mut rejections = Rejections::default();
    for index in 0..input.len() {
        output.index = index as u32;
        ORIGIN.set(Some(output.index));
        let before = output.origins.len();
        match transform.apply(input.record(index), &mut output) {
            Ok(()) => {}
            Err(error) if error.cause == Cause::BadRecord => {
                output.truncate(before);
                rejections.push(output.index, error);
            }
            Err(error) => return Err(error),
        }
    }
    let rewritten = output.rewritten.map(|builder| builder.batch);
    Ok(Applied {
        origins: output.origins,
        rewritten,
        rejections,
    })
}
