use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::bindings::types;
use crate::columns::Builder;
use crate::{Cause, Context, Error, Record, Result};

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
    /// the whole batch. A record may be seen more than once, after a retry or a crash.
    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()>;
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
    pub(crate) rejections: Vec<(usize, Error)>,
}

pub(crate) fn apply<T: Transform>(transform: &mut T, input: &types::Batch) -> Result<Applied> {
    let origins = Vec::with_capacity(input.len());
    let mut output = Output {
        input,
        index: 0,
        origins,
        rewritten: None,
    };
    let mut rejections = Vec::new();
    for index in 0..input.len() {
        output.index = index as u32;
        let before = output.origins.len();
        match transform.apply(input.record(index), &mut output) {
            Ok(()) => {}
            Err(error) if error.cause == Cause::BadRecord => {
                output.truncate(before);
                rejections.push((index, error));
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
