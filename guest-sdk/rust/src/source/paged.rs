//! A source that reads pages behind a cursor of any kind.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Abilities, Progress, PushSource, Queue, Resume, SourceBase, Topic};
use crate::{Context, Error, Record, Result, State, code};

/// The key of the [`Bookmark`] in the state.
const BOOKMARK: &str = "page";

/// The most that one value of the state takes. A longer cursor is saved in parts.
const PART_BYTES: usize = 64 << 10;

/// A source that is asked for a page at a time. Export it as [`Paged`], which numbers the records,
/// commits each page with the cursor that follows it, and resumes there.
///
/// ```
/// use penstock_sdk::*;
///
/// struct Letters;
///
/// impl PagedSource for Letters {
///     type Settings = NoSettings;
///     type Cursor = Option<String>;
///
///     fn open(_: NoSettings, _: &Context) -> Result<Self> {
///         Ok(Self)
///     }
///
///     fn origin(&self) -> String {
///         "the alphabet".into()
///     }
///
///     fn fetch(&mut self, cursor: &mut Option<String>, page: &mut Page) -> Result<Progress> {
///         match cursor.replace("the end".into()) {
///             None => page.add(None, b"abc".to_vec()),
///             Some(_) => return Ok(Progress::Finished),
///         }
///         Ok(Progress::More)
///     }
/// }
///
/// export_push_source!(Paged<Letters>);
/// ```
pub trait PagedSource: Sized + 'static {
    /// What `config` holds.
    type Settings: DeserializeOwned + JsonSchema;

    /// Says which page is next. It need not sort, and its default is the first page.
    type Cursor: Default + Serialize + DeserializeOwned;

    /// Checks the settings. See [`Context::is_check`].
    fn open(settings: Self::Settings, context: &Context) -> Result<Self>;

    /// The topic of all its records.
    fn topic(&self) -> String {
        "pages".into()
    }

    /// Names what is read, with no secret. A cursor that was saved for another gives `history-lost`.
    fn origin(&self) -> String;

    /// Adds the records at `cursor` to `page`, moves `cursor` on, and says when to fetch again: no
    /// sooner than an `Idle` has passed. After an error, neither has changed.
    fn fetch(&mut self, cursor: &mut Self::Cursor, page: &mut Page) -> Result<Progress>;
}

/// The records of one [`PagedSource::fetch`].
#[derive(Debug, Default)]
pub struct Page(VecDeque<Item>);

/// A key, a value, and why the record is rejected if it is.
type Item = (Option<Vec<u8>>, Vec<u8>, Option<Error>);

impl Page {
    /// Adds a record.
    pub fn add(&mut self, key: Option<Vec<u8>>, value: Vec<u8>) {
        self.0.push_back((key, value, None));
    }

    /// Adds a record that goes to the handlers, with its error.
    pub fn reject(&mut self, key: Option<Vec<u8>>, value: Vec<u8>, error: Error) {
        self.0.push_back((key, value, Some(error)));
    }
}

/// Runs a [`PagedSource`]. Ids count the records from 1.
pub struct Paged<T> {
    source: T,
    topic: String,
    bookmark: Bookmark,
    /// As it was saved, in JSON. It is empty at first.
    cursor: Vec<u8>,
    last_id: u64,
    /// The rest of a page that is on its way into the queue, and what follows it.
    unsent: Option<(Page, Vec<u8>, Progress)>,
    rest: (Instant, Duration),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Bookmark {
    /// The id of the last record before the cursor's page.
    before: u64,
    /// Cursors take turns in two places, so that one write replaces all the parts.
    place: bool,
    parts: usize,
}

impl Bookmark {
    fn keys(self) -> impl Iterator<Item = String> {
        (0..self.parts).map(move |part| format!("{BOOKMARK}/{}/{part}", u8::from(self.place)))
    }

    fn load(state: &State) -> Result<(Self, Vec<u8>)> {
        let bookmark: Self = decode(&state.get(BOOKMARK).unwrap_or_default())?;
        let parts = bookmark.keys().filter_map(|key| state.get(&key));
        Ok((bookmark, parts.flatten().collect()))
    }
}

impl<T: PagedSource> SourceBase for Paged<T> {
    type Settings = T::Settings;

    fn open(settings: T::Settings, context: &Context, resume: Resume) -> Result<Self> {
        let (source, state) = (T::open(settings, context)?, context.state());
        let (topic, (bookmark, cursor)) = (source.topic(), Bookmark::load(&state)?);
        // Settings may be corrected until something has been read.
        match bookmark.before == 0 && resume.is_empty() && cursor.is_empty() {
            true => state.set_origin(&topic, &source.origin()),
            false => state
                .check_origin(&topic, &source.origin())
                .map_err(start_over)?,
        }
        let resumed = resume.get(&topic).and_then(|id| number(id));
        Ok(Self {
            source,
            topic,
            last_id: resumed.unwrap_or(0).max(bookmark.before),
            bookmark,
            cursor,
            unsent: None,
            rest: (Instant::now(), Duration::ZERO),
        })
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == self.topic
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        number(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(&self.topic)])
    }

    fn display_id(id: &[u8]) -> String {
        number(id).map_or("an unknown id".into(), |it| format!("record {it}"))
    }
}

impl<T: PagedSource> PushSource for Paged<T> {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let left = self.rest.1.saturating_sub(self.rest.0.elapsed());
        if !queue.has_room() || (self.unsent.is_none() && !left.is_zero()) {
            // The host rounds a wait down.
            return Ok(Progress::Idle(
                left.saturating_add(Duration::from_millis(1)),
            ));
        }
        let (mut page, cursor, then) = match self.unsent.take() {
            Some(unsent) => unsent,
            None => match self.fetch()? {
                (page, cursor, then) if page.0.is_empty() && cursor == self.cursor => {
                    return Ok(then);
                }
                fetched => {
                    queue.begin_transaction();
                    fetched
                }
            },
        };
        while let Some((key, value, error)) = page.0.pop_front() {
            self.last_id += 1;
            let id = self.last_id.to_be_bytes();
            let record = Record::new(&self.topic, &id, &value).with_key(key.as_deref());
            match error {
                Some(error) => queue.notify_error(error, Some(record)),
                None => queue.consume(record),
            }
            if !queue.has_room() {
                self.unsent = Some((page, cursor, then));
                return Ok(Progress::More);
            }
        }
        self.save(cursor, queue);
        queue.end_transaction();
        Ok(then)
    }
}

impl<T: PagedSource> Paged<T> {
    fn fetch(&mut self) -> Result<(Page, Vec<u8>, Progress)> {
        let (mut cursor, mut page) = (decode(&self.cursor)?, Page::default());
        let unmoved = self
            .cursor
            .is_empty()
            .then(|| encode(&cursor))
            .transpose()?;
        let then = self.source.fetch(&mut cursor, &mut page)?;
        if let Progress::Idle(wait) = then {
            self.rest = (Instant::now(), wait);
        }
        let cursor = encode(&cursor)?;
        if page.0.is_empty() && unmoved.as_ref() == Some(&cursor) {
            return Ok((page, Vec::new(), then));
        }
        // A page over the commit size is committed in parts, so some of it may be delivered already.
        let delivered = usize::try_from(self.last_id - self.bookmark.before).unwrap_or(usize::MAX);
        page.0.drain(..delivered.min(page.0.len()));
        Ok((page, cursor, then))
    }

    fn save(&mut self, cursor: Vec<u8>, queue: &mut Queue) {
        let old = self.bookmark;
        self.bookmark = Bookmark {
            before: self.last_id,
            place: !old.place,
            parts: cursor.len().div_ceil(PART_BYTES),
        };
        for (key, part) in self.bookmark.keys().zip(cursor.chunks(PART_BYTES)) {
            queue.set_state(&key, Some(part));
        }
        let bookmark = serde_json::to_vec(&self.bookmark).expect("it holds only numbers");
        queue.set_state(BOOKMARK, Some(&bookmark));
        old.keys().for_each(|key| queue.set_state(&key, None));
        self.cursor = cursor;
    }
}

fn number(id: &[u8]) -> Option<u64> {
    id.try_into().ok().map(u64::from_be_bytes)
}

fn encode(cursor: &impl Serialize) -> Result<Vec<u8>> {
    let unfit = |why| Error::fatal(code::UNSUPPORTED, format!("the cursor is not JSON: {why}"));
    serde_json::to_vec(cursor).map_err(unfit)
}

fn decode<T: Default + DeserializeOwned>(json: &[u8]) -> Result<T> {
    if json.is_empty() {
        return Ok(T::default());
    }
    let unknown = "the saved cursor is not one that this plugin makes";
    serde_json::from_slice(json).map_err(|_| start_over(Error::fatal(code::HISTORY_LOST, unknown)))
}

fn start_over(error: Error) -> Error {
    error.with_advice(
        "this source cannot seek, so undo the change, or read it all again after `penstock reset`",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NoSettings;
    use crate::source::Event;
    use crate::testing::{SourceRunner, context};

    struct Mixed;

    impl PagedSource for Mixed {
        type Settings = NoSettings;
        type Cursor = ();

        fn open(_: NoSettings, _: &Context) -> Result<Self> {
            Ok(Self)
        }

        fn origin(&self) -> String {
            "here".into()
        }

        fn fetch(&mut self, (): &mut (), page: &mut Page) -> Result<Progress> {
            page.add(None, b"a".into());
            page.reject(None, b"b".into(), Error::bad_record("odd", ""));
            page.add(None, b"c".into());
            Ok(Progress::Finished)
        }
    }

    #[test]
    fn a_rejected_record_keeps_its_place_in_the_page() {
        let config = serde_json::json!({});
        let source = SourceRunner::<Paged<Mixed>>::push(config, &context(&[]), Resume::default());
        let events = source.unwrap().drain();
        let found = events.iter().filter_map(|event| match event {
            Event::Record(it) if it.topic == "pages" => Some((number(&it.id)?, "")),
            Event::Error(error, Some(it)) => Some((number(&it.id)?, &*error.code)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(found), [(1, ""), (2, "odd"), (3, "")]);
    }
}
