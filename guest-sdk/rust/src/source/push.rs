use super::driver::Style;
use super::{Progress, Queue, Resume, SourceBase};
use crate::Result;

/// A source that adds records and errors to the queue as they arrive.
///
/// ```
/// use penstock_sdk::*;
///
/// struct Numbers(u64);
///
/// impl SourceBase for Numbers {
///     type Settings = NoSettings;
///
///     fn open(_: NoSettings, _: &Context, _: Resume) -> Result<Self> {
///         Ok(Self(0))
///     }
///
///     fn owns(&self, topic: &str) -> bool {
///         topic == "numbers"
///     }
///
///     fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
///         id.len() == 8
///     }
///
///     fn topics(&mut self) -> Result<Vec<Topic>> {
///         Ok(vec![Topic::new("numbers")])
///     }
/// }
///
/// impl PushSource for Numbers {
///     fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
///         while queue.has_room() {
///             self.0 += 1;
///             let id = self.0.to_be_bytes();
///             let record = Record::new("numbers", &id, &id);
///             if self.0 == 13 {
///                 queue.notify_error(Error::bad_record("unlucky", "thirteen"), Some(record));
///             } else {
///                 queue.consume(record);
///             }
///         }
///         Ok(Progress::More)
///     }
/// }
///
/// export_push_source!(Numbers);
/// ```
pub trait PushSource: SourceBase {
    /// One turn, which adds what has arrived for as long as [`Queue::has_room`].
    ///
    /// It should return within about 100 ms, since acknowledgements and seeks come between turns.
    /// While the reader is held up, turns go on about once a second with no room, so that the
    /// source can keep its connection alive. An error enters the queue behind what was added.
    fn push(&mut self, queue: &mut Queue) -> Result<Progress>;
}

/// Runs a [`PushSource`].
pub struct Push;

impl<T: PushSource> Style<T> for Push {
    fn new(_: &Resume, _: &mut Queue) -> Self {
        Self
    }

    fn pump(&mut self, source: &mut T, queue: &mut Queue) -> Result<Progress> {
        source.push(queue)
    }
}
