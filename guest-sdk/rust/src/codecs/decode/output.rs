//! Where rows go.

use super::id::{Id, IdBuffer};
use crate::schema::SchemaId;
use crate::{Error, Queue, Record};

/// Takes the rows of a [`Reader`](super::Reader).
pub trait Output {
    /// Whether it takes another row.
    fn has_room(&self) -> bool {
        true
    }

    /// About how many more bytes it takes now. The reader reads no further ahead than that.
    fn room(&self) -> usize {
        usize::MAX
    }

    /// A good row.
    fn record(&mut self, id: &Id, value: &[u8]);

    /// A bad row, with its text or the beginning of that. By default it is taken like a good one.
    fn failure(&mut self, id: &Id, error: Error, value: &[u8]) {
        let _ = error;
        self.record(id, value);
    }

    /// Something that the user should know of, such as a guess at the header.
    fn warn(&mut self, message: &str) {
        let _ = message;
    }
}

/// Passes over every row.
pub struct Discard;

impl Output for Discard {
    fn record(&mut self, _: &Id, _: &[u8]) {}
}

type Header<'a> = (&'a str, Option<&'a [u8]>);

/// Adds rows to the queue, and logs warnings.
pub struct QueueOutput<'a> {
    queue: &'a mut Queue,
    topic: &'a str,
    id: IdBuffer,
    headers: Option<[Header<'a>; 1]>,
}

impl<'a> QueueOutput<'a> {
    /// For the rows of this topic.
    pub fn new(queue: &'a mut Queue, topic: &'a str) -> Self {
        Self {
            queue,
            topic,
            id: [0; _],
            headers: None,
        }
    }

    /// Names the [`schema`](super::Layout::schema), if there is one, in each good row.
    #[must_use]
    pub fn with_schema(self, schema: Option<&'a SchemaId>) -> Self {
        let headers = schema.map(|schema| [schema.header()]);
        Self { headers, ..self }
    }
}

impl Output for QueueOutput<'_> {
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    fn room(&self) -> usize {
        self.queue.room()
    }

    #[inline(always)]
    fn record(&mut self, id: &Id, value: &[u8]) {
        let record = Record::new(self.topic, id.write(&mut self.id), value);
        match &self.headers {
            None => self.queue.consume(record),
            Some(headers) => consume_apart(self.queue, record.with_headers(headers)),
        }
    }

    fn failure(&mut self, id: &Id, error: Error, value: &[u8]) {
        let record = Record::new(self.topic, id.write(&mut self.id), value);
        self.queue.notify_error(error, Some(record));
    }

    fn warn(&mut self, message: &str) {
        eprintln!("warning: {:?}: {message}", self.topic);
    }
}

/// Keeps headers out of the loop over plain lines.
#[inline(never)]
fn consume_apart(queue: &mut Queue, record: Record<'_>) {
    queue.consume(record);
}
