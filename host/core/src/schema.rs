//! The schemas that records name in a header, which all plugins of a process share.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};

use crate::model::{Batch, Record, RecordRef};

/// An id is so many hexadecimal digits of a hash. It is in every record, so it is short.
const ID_DIGITS: usize = 16;

/// Room for tens of thousands of tables. Past it, the oldest that nobody holds are forgotten.
const MAX_BYTES: usize = 64 << 20;

/// Counted for each schema besides its text.
const OVERHEAD: usize = 256;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry::new());

/// The types of a record's fields, as JSON. A record names its schema in [`Schema::HEADER`].
///
/// It can be looked up for as long as any clone of it exists, and after that while there is room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    id: String,
    text: Arc<str>,
}

impl Schema {
    /// The header whose value is a schema's [`id`](Self::id).
    pub const HEADER: &str = "__schema";

    /// Makes a schema known to every plugin. The same text always has the same id.
    pub fn register(text: &str) -> Self {
        REGISTRY.lock().add(id_of(text), text, MAX_BYTES)
    }

    /// The schema that a header's value names.
    pub fn lookup(id: &[u8]) -> Option<Self> {
        let id = str::from_utf8(id).ok()?;
        let text = REGISTRY.lock().texts.get(id)?.0.clone();
        let id = id.to_owned();
        Some(Self { id, text })
    }

    /// The schema that a record names.
    pub fn of(record: &Record) -> Option<Self> {
        let mut headers = record.headers.iter();
        let (_, id) = headers.find(|(name, _)| name == Self::HEADER)?;
        Self::lookup(id.as_deref()?)
    }

    #[doc(hidden)]
    pub fn of_ref(record: RecordRef) -> Option<Self> {
        Self::lookup(record.headers().find(|it| it.0 == Self::HEADER)?.1?)
    }

    /// What stands for it in a header.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The JSON that was registered.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The memory that it takes.
    #[doc(hidden)]
    pub fn byte_size(&self) -> usize {
        self.text.len() + OVERHEAD
    }
}

struct Registry {
    /// By id, each with the number of its last registration.
    texts: BTreeMap<String, (Arc<str>, u64)>,
    registrations: u64,
    /// Added since schemas were last forgotten.
    added_bytes: usize,
}

impl Registry {
    const fn new() -> Self {
        Self {
            texts: BTreeMap::new(),
            registrations: 0,
            added_bytes: 0,
        }
    }

    fn add(&mut self, id: String, text: &str, limit: usize) -> Schema {
        self.registrations += 1;
        let entry = self.texts.entry(id.clone()).or_insert_with(|| {
            self.added_bytes += text.len() + OVERHEAD;
            (text.into(), 0)
        });
        entry.1 = self.registrations;
        let text = entry.0.clone();
        if self.added_bytes > limit / 2 {
            self.forget_beyond(limit / 2);
        }
        Schema { id, text }
    }

    /// Keeps those that are held, and the newest of the others, up to `limit` bytes.
    fn forget_beyond(&mut self, mut limit: usize) {
        let mut spare = Vec::from_iter(
            (self.texts).extract_if(.., |_, (text, _)| Arc::strong_count(text) == 1),
        );
        spare.sort_by_key(|(_, (_, number))| *number);
        while let Some((id, entry)) = spare.pop()
            && let Some(left) = limit.checked_sub(entry.0.len() + OVERHEAD)
        {
            limit = left;
            self.texts.insert(id, entry);
        }
        self.added_bytes = 0;
    }
}

fn id_of(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..ID_DIGITS / 2])
}

/// Another program's header of the same name is none of our business.
fn is_ours(name: &[u8], value: Option<&[u8]>) -> bool {
    let is_id = |id: &[u8]| id.len() == ID_DIGITS && id.iter().all(u8::is_ascii_hexdigit);
    name == Schema::HEADER.as_bytes() && value.is_some_and(is_id)
}

fn id_in(record: RecordRef<'_>) -> Option<&[u8]> {
    let mut headers = record.headers();
    headers
        .find(|(name, value)| is_ours(name.as_bytes(), *value))?
        .1
}

/// The records as a plugin sees them.
#[doc(hidden)]
pub fn shown(records: &Batch, wants_schemas: bool) -> Cow<'_, Batch> {
    if wants_schemas {
        return Cow::Borrowed(records);
    }
    match (records.body().headers).without(|_, name, value| is_ours(name, value)) {
        None => Cow::Borrowed(records),
        others => Cow::Owned(records.clone().with_headers(others)),
    }
}

/// Has each record that a transform made name its origin's schema only if it has the same value.
/// Any other schema that it names stays. `was_hidden` is true if the transform did not see them.
#[doc(hidden)]
pub fn carry_over(output: Batch, input: &Batch, origins: &[u32], was_hidden: bool) -> Batch {
    let origin = |index: usize| input.get(origins[index] as usize);
    let is_same = |index| origin(index).value() == output.get(index).value();
    let headers = &output.body().headers;
    let headers = if was_hidden {
        let id = |index| is_same(index).then(|| id_in(origin(index)))?;
        headers.with(Schema::HEADER, &Vec::from_iter((0..output.len()).map(id)))
    } else {
        headers.without(|index, name, value| {
            is_ours(name, value) && value == id_in(origin(index)) && !is_same(index)
        })
    };
    output.with_headers(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(records: &[(&str, &[(&str, &str)])]) -> Batch {
        let mut batch = Batch::new("t");
        for (value, headers) in records {
            let headers = (headers.iter()).map(|(name, value)| (*name, Some(value.as_bytes())));
            batch.push_parts(&[1], None, Some(value.as_bytes()), headers, None);
        }
        batch
    }

    fn names(batch: &Batch) -> Vec<Vec<&str>> {
        let records = batch.iter();
        Vec::from_iter(records.map(|it| it.headers().map(|(name, _)| name).collect()))
    }

    #[test]
    fn only_a_changed_value_under_the_same_header_loses_it() {
        let [old, new] = ["1", "2"].map(id_of);
        let [old, new] = [&old, &new].map(|id| [("a", ""), (Schema::HEADER, id.as_str())]);
        let input = batch(&[("x", &old), ("y", &[])]);
        let output = batch(&[("x", &old), ("z", &old), ("z", &new), ("z", &old)]);
        let output = carry_over(output, &input, &[0, 0, 0, 1], false);
        let both = vec!["a", Schema::HEADER];
        assert_eq!(names(&output), [&both, &both[..1], &both, &both]);
        assert_eq!(names(&shown(&output, false)), [["a"]; 4]);
    }

    #[test]
    fn a_hidden_header_returns_to_an_unchanged_value() {
        let id = id_of("1");
        let input = batch(&[("x", &[(Schema::HEADER, &id)]), ("y", &[])]);
        let output = batch(&[("z", &[]), ("x", &[("a", "")]), ("y", &[])]);
        let output = carry_over(output, &input, &[0, 0, 1], true);
        assert_eq!(names(&output), [&[][..], &["a", Schema::HEADER], &[]]);
    }

    #[test]
    fn another_programs_header_of_that_name_stays() {
        let foreign = batch(&[("x", &[(Schema::HEADER, "orders-v2")])]);
        assert!(matches!(shown(&foreign, false), Cow::Borrowed(_)));
    }

    #[test]
    fn the_registry_is_bounded_and_keeps_what_is_held_or_new() {
        let mut registry = Registry::new();
        let mut add = |text: String| registry.add(id_of(&text), &text, 20 * OVERHEAD);
        let held = add("held".into());
        (0..1000).for_each(|number| drop(add(number.to_string())));
        assert!(registry.texts.len() <= 21);
        assert!(registry.texts.contains_key(held.id()));
        assert!(registry.texts.contains_key(&id_of("995")));
    }
}
