use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::acks::AckTracker;
use super::driver::{Style, TURN};
use super::{Progress, Queue, Resume, SourceBase};
use crate::Result;

/// How soon to look again when the next discovery is due but a task awaits acknowledgement.
const ACKNOWLEDGEMENT_POLL: Duration = Duration::from_millis(100);

/// A source whose input comes as tasks, such as the tables of a database.
///
/// The SDK discovers the tasks, prepares one, pushes it until it ends, and goes on to the next.
/// A task is `done` only once its records are acknowledged. The source keeps its own cursors,
/// from `open` and `seek`, and `prepare` starts from them. After a seek, that topic's tasks are
/// discovered and prepared anew.
///
/// ```
/// # use penstock_sdk::*;
/// # struct Tables { row: u8 }
/// # impl SourceBase for Tables {
/// #     type Settings = NoSettings;
/// #     fn open(_: NoSettings, _: &Context, _: Resume) -> Result<Self> { Ok(Self { row: 0 }) }
/// #     fn owns(&self, topic: &str) -> bool { ["users", "orders"].contains(&topic) }
/// #     fn is_valid_id(&self, _: &str, id: &[u8]) -> bool { id.len() == 1 }
/// #     fn topics(&mut self) -> Result<Vec<Topic>> { Ok(Vec::new()) }
/// # }
/// impl BatchPushSource for Tables {
///     type Task = &'static str;
///
///     fn discover(&mut self) -> Result<Vec<Self::Task>> {
///         Ok(vec!["users", "orders"])
///     }
///
///     fn topic(table: &Self::Task) -> &str {
///         table
///     }
///
///     fn prepare(&mut self, _: &mut Self::Task) -> Result<()> {
///         self.row = 0;
///         Ok(())
///     }
///
///     fn push(&mut self, table: &mut Self::Task, queue: &mut Queue) -> Result<Progress> {
///         while queue.has_room() && self.row < 3 {
///             self.row += 1;
///             queue.consume(Record::new(table, &[self.row], b"{}"));
///         }
///         Ok(if self.row < 3 { Progress::More } else { Progress::Finished })
///     }
/// }
///
/// export_batch_push_source!(Tables);
/// ```
pub trait BatchPushSource: SourceBase {
    /// One piece of work.
    type Task: 'static;

    /// The time from the start of one discovery to the next, which also waits until the earlier
    /// tasks' records are acknowledged. With `None`, the source ends after one round.
    fn interval(&self) -> Option<Duration> {
        None
    }

    /// Finds the tasks, in the order in which to run them.
    fn discover(&mut self) -> Result<Vec<Self::Task>>;

    /// The topic that all of a task's records belong to. Tasks may share one.
    fn topic(task: &Self::Task) -> &str;

    /// Gets ready to push a task. After an error it is called again.
    fn prepare(&mut self, task: &mut Self::Task) -> Result<()>;

    /// One turn of the prepared task, as in [`PushSource::push`](crate::PushSource::push).
    /// [`Progress::Finished`] ends the task.
    fn push(&mut self, task: &mut Self::Task, queue: &mut Queue) -> Result<Progress>;

    /// All of the task's records are acknowledged, so its input may be deleted or marked.
    /// After an error it is called again.
    fn done(&mut self, task: &Self::Task) -> Result<()> {
        let _ = task;
        Ok(())
    }
}

/// Runs a [`BatchPushSource`].
pub struct Tasks<T: BatchPushSource> {
    waiting: VecDeque<T::Task>,
    current: Option<T::Task>,
    /// Each with the id through which its topic must be settled.
    ended: Vec<(T::Task, Vec<u8>)>,
    /// Topics whose tasks a seek made void.
    sought: BTreeSet<String>,
    discovered_at: Option<Instant>,
}

impl<T: BatchPushSource> Style<T> for Tasks<T> {
    fn new(resume: &Resume, queue: &mut Queue) -> Self {
        queue.acks = Some(AckTracker::new(resume));
        Self {
            waiting: VecDeque::new(),
            current: None,
            ended: Vec::new(),
            sought: BTreeSet::new(),
            discovered_at: None,
        }
    }

    fn pump(&mut self, source: &mut T, queue: &mut Queue) -> Result<Progress> {
        self.finish(source, queue, None)?;
        if queue.has_room() {
            self.discover(source, queue)?;
        }
        let start = Instant::now();
        loop {
            if let Some(task) = &mut self.current {
                match source.push(task, queue)? {
                    Progress::Finished => self.end_current(source, queue)?,
                    progress => return Ok(progress),
                }
            }
            let Some(task) = self.waiting.front_mut() else {
                return Ok(self.between_rounds(source));
            };
            if !queue.has_room() || start.elapsed() >= TURN {
                return Ok(Progress::More);
            }
            source.prepare(task)?;
            self.current = self.waiting.pop_front();
        }
    }

    fn sought(&mut self, topic: &str) {
        self.waiting.retain(|task| T::topic(task) != topic);
        self.current.take_if(|task| T::topic(task) == topic);
        self.ended.retain(|(task, _)| T::topic(task) != topic);
        self.sought.insert(topic.to_owned());
    }

    fn acknowledged(&mut self, source: &mut T, queue: &Queue, topic: &str) -> Result<()> {
        self.finish(source, queue, Some(topic))
    }
}

impl<T: BatchPushSource> Tasks<T> {
    fn discover(&mut self, source: &mut T, queue: &Queue) -> Result<()> {
        let now = Instant::now();
        let due = self.discovered_at.is_none_or(|last| {
            source
                .interval()
                .is_some_and(|interval| now - last >= interval)
                && self.current.is_none()
                && self.waiting.is_empty()
                && self
                    .ended
                    .iter()
                    .all(|(task, _)| acks(queue).newest(T::topic(task)).is_none())
        });
        if due {
            self.waiting = source.discover()?.into();
            // What remains waits only on an earlier instance's records, and was just found again.
            self.ended.clear();
            self.discovered_at = Some(now);
        } else if !self.sought.is_empty() {
            let found = source.discover()?.into_iter();
            self.waiting
                .extend(found.filter(|task| self.sought.contains(T::topic(task))));
        }
        self.sought.clear();
        Ok(())
    }

    fn end_current(&mut self, source: &mut T, queue: &mut Queue) -> Result<()> {
        let Some(task) = self.current.take() else {
            return Ok(());
        };
        queue.flush();
        let topic = T::topic(&task).to_owned();
        let newest = acks(queue).newest(&topic).map(<[u8]>::to_vec);
        if newest.is_none()
            && let Some(id) = acks(queue).inherited(&topic).map(<[u8]>::to_vec)
            && !self.ended.iter().any(|(other, _)| T::topic(other) == topic)
        {
            // An earlier instance read this task, and its records may still be on their way.
            // Repeating the position draws the acknowledgement that shows they have arrived.
            queue.advance(&topic, &id);
        }
        self.ended.push((task, newest.unwrap_or_default()));
        self.finish(source, queue, Some(&topic))
    }

    /// Calls `done` for each ended task, of one topic or of all, whose records are settled.
    fn finish(&mut self, source: &mut T, queue: &Queue, only: Option<&str>) -> Result<()> {
        let mut index = 0;
        while let Some((task, last)) = self.ended.get(index) {
            let topic = T::topic(task);
            if only.is_none_or(|only| only == topic) && acks(queue).is_settled_through(topic, last)
            {
                source.done(task)?;
                self.ended.remove(index);
            } else {
                index += 1;
            }
        }
        Ok(())
    }

    fn between_rounds(&self, source: &T) -> Progress {
        match (
            self.discovered_at.filter(|_| self.sought.is_empty()),
            source.interval(),
        ) {
            (None, _) => Progress::More,
            (Some(_), None) => Progress::Finished,
            (Some(last), Some(interval)) => Progress::Idle(
                interval
                    .checked_sub(last.elapsed())
                    .unwrap_or(ACKNOWLEDGEMENT_POLL),
            ),
        }
    }
}

fn acks(queue: &Queue) -> &AckTracker {
    queue
        .acks
        .as_ref()
        .expect("a source with tasks opens its queue with a tracker")
}
