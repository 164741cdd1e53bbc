//! Which topic reads which content, and what the host has yet to be told of that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::codecs::decode::Id;

use super::content::{Checked, Content, Fate, Handle, Leave, Place, Serial};
use super::departed::{Clue, Departed};
use super::id::parse_id;
use crate::disk;
use crate::open_file::OpenFile;

/// Files that are kept open. Each takes up to three of the sandbox's 1,024 handles.
const OPEN_FILES: usize = 200;

/// A stream of short-lived files must not fill the memory. So no more contents are remembered than
/// this, or than the source has known at its start or has read at one time.
const REMEMBERED: usize = if cfg!(test) { 500 } else { 10_000 };

#[derive(Default)]
pub struct Registry {
    pub(super) contents: BTreeMap<Serial, Box<Content>>,
    /// By their names as `path` spells them now.
    pub topics: BTreeMap<Rc<str>, Topic>,
    pub departed: Departed,
    pub(super) most_remembered: usize,
    /// The next serial, and the next place in a topic's order.
    pub(super) counter: u64,
    /// The generation of a new topic, which is above that of every forgotten one.
    pub(super) first_generation: u64,
    /// The files that the next scan finds are passed over.
    pub starts_at_latest: bool,
    /// The contents that hold a handle, the least recently read first.
    handles: VecDeque<Serial>,
    pub(super) unsaved: Unsaved,
    /// The labels that the host was told to forget. Acknowledgements may still come for them.
    pub(super) forgotten: VecDeque<Rc<str>>,
}

pub struct Topic {
    /// What the host calls it, which is its name as that was first spelled.
    pub label: Rc<str>,
    /// The oldest first.
    pub contents: Vec<Serial>,
    /// `path` no longer matches it. It keeps its position, in case `path` is changed back.
    pub is_dormant: bool,
    /// The last id that the host has, which the next must exceed.
    pub sent: Vec<u8>,
    pub(super) next_generation: u64,
    /// When it was last read, so that followed files take turns.
    pub last_turn: Option<Instant>,
}

/// What the host has yet to be told, in the order in which it must be.
#[derive(Default)]
pub(super) struct Unsaved {
    /// Those that no topic reads come last, so that a content is not given up before its
    /// successors are saved.
    pub(super) contents: BTreeSet<(bool, Serial)>,
    pub(super) first_run: bool,
    pub(super) gone: Vec<Rc<str>>,
    /// Topics whose content came to them with a position.
    pub(super) moved: Vec<Rc<str>>,
}

impl Topic {
    /// The generation of the host's position.
    fn generation(&self) -> Option<u64> {
        parse_id(&self.sent).map(|(id, _)| id.generation)
    }

    /// The position for the host to save, if it is news.
    pub fn take_news(&mut self, position: Id) -> Option<(&str, &[u8])> {
        let id = position.to_bytes();
        (id > self.sent).then(|| {
            self.sent = id;
            (&*self.label, &self.sent[..])
        })
    }
}

impl Registry {
    pub fn get(&self, serial: Serial) -> Option<&Content> {
        self.contents.get(&serial).map(Box::as_ref)
    }

    /// The contents that topics read, by the topics' names and then the oldest first.
    pub fn tracked(&self) -> impl Iterator<Item = Serial> {
        let topics = self.topics.values().filter(|topic| !topic.is_dormant);
        topics.flat_map(|topic| topic.contents.iter().copied())
    }

    /// Whether some content is known to have unread rows.
    pub fn is_owed(&self) -> bool {
        self.tracked().any(|serial| self[serial].is_owed())
    }

    /// The lost contents of one topic, or of all.
    pub fn lost(&self, name: Option<&str>) -> Vec<Serial> {
        let mut serials = match name {
            Some(name) => (self.topics.get(name)).map_or(Vec::new(), |it| it.contents.clone()),
            None => self.tracked().collect(),
        };
        serials.retain(|&serial| self[serial].fate == Fate::Lost);
        serials
    }

    pub fn set_fate(&mut self, serials: &[Serial], fate: Fate) {
        for &serial in serials {
            self[serial].fate = fate;
            self.touch(serial);
        }
    }

    /// The content that had this name last.
    pub fn newest(&self, name: &str) -> Option<Serial> {
        self.topics.get(name)?.contents.last().copied()
    }

    pub fn is_newest(&self, serial: Serial) -> bool {
        self.newest(&self[serial].name) == Some(serial)
    }

    /// Makes it the newest content of its topic. It is saved once it is touched.
    pub fn add(&mut self, content: Content) -> Serial {
        let serial = self.count();
        self.contents.insert(serial, Box::new(content));
        self.attach(serial);
        serial
    }

    /// Gives a content, with its position, to the topic of this name.
    pub fn hand_over(&mut self, serial: Serial, name: &Rc<str>) {
        self.detach(serial);
        (self[serial].name, self[serial].place) = (name.clone(), Place::Named);
        self.attach(serial);
        self.unsaved.moved.push(name.clone());
        self.touch(serial);
    }

    /// Takes a content from its topic, and remembers it.
    pub fn leave(&mut self, serial: Serial, keeps_name: bool) {
        if self[serial].position.end == 0 {
            return self.discard(serial);
        }
        self.detach(serial);
        let content = &mut self[serial];
        let time = disk::now();
        content.place = Place::Left(Leave { time, keeps_name });
        (content.handle, content.preview, content.guard) = (None, None, None);
        (content.checked, content.is_ready) = (Checked::No, false);
        self.departed.add(serial, &self.contents[&serial]);
        self.touch(serial);
    }

    pub fn discard(&mut self, serial: Serial) {
        self.detach(serial);
        self.contents.remove(&serial);
        self.touch(serial);
    }

    /// Has the content saved before anything more is read.
    pub fn touch(&mut self, serial: Serial) {
        let is_left = (self.get(serial)).is_none_or(|it| matches!(it.place, Place::Left(_)));
        self.unsaved.contents.remove(&(!is_left, serial));
        self.unsaved.contents.insert((is_left, serial));
    }

    /// Readies a content to give its topic's next id.
    pub fn switch_to(&mut self, serial: Serial) {
        let (name, generation) = (self[serial].name.clone(), self[serial].position.generation);
        let topic = &self.topics[&name];
        let Some(present) = topic.generation().filter(|&present| present != generation) else {
            return;
        };
        // The host is about to overwrite this one's position, so it must be saved with the content.
        let is_present = |other: &&Serial| self[**other].position.generation == present;
        if let Some(&other) = topic.contents.iter().find(is_present) {
            self.touch(other);
        }
        if generation < present {
            self.renumber(serial);
        }
    }

    /// Gives a content the next generation of its topic.
    pub fn renumber(&mut self, serial: Serial) {
        let topic = self.topic(&self[serial].name.clone());
        let generation = topic.next_generation;
        topic.next_generation += 1;
        self[serial].renumber(generation);
    }

    /// Puts a content's topic at `position`, as the host is about to.
    pub fn seek(&mut self, serial: Serial, position: Id, guard: Option<u64>) {
        self[serial].move_to(position, guard);
        self[serial].base = position;
        self.touch(serial);
        let topic = self.topic(&self[serial].name.clone());
        topic.next_generation = topic.next_generation.max(position.generation + 1);
        topic.sent = position.to_bytes();
    }

    /// Keeps a content's file open, and closes another if there are too many.
    pub fn hold(&mut self, serial: Serial, opened: OpenFile) {
        match &mut self[serial].handle {
            Some(handle) => handle.opened = opened,
            none => {
                *none = Some(Box::new(Handle {
                    opened,
                    layout: None,
                    milestones: Vec::new(),
                }));
            }
        }
        self.handles.retain(|&holder| holder != serial);
        if self.handles.len() >= OPEN_FILES {
            let is_spare = |&holder: &Serial| {
                (self.get(holder)).is_none_or(|it| it.handle.is_none() || !it.is_owed())
            };
            let index = self.handles.iter().position(is_spare).unwrap_or(0);
            let holder = self.handles.remove(index);
            if let Some(content) = holder.and_then(|holder| self.contents.get_mut(&holder)) {
                content.handle = None;
            }
        }
        self.handles.push_back(serial);
    }

    /// Ends a scan: drops the topics that have no content, and what has been remembered enough.
    pub fn tidy(&mut self, remember: Duration) {
        self.topics.retain(|_, topic| {
            if topic.contents.is_empty() && !topic.sent.is_empty() {
                self.first_generation = self.first_generation.max(topic.next_generation);
                self.unsaved.gone.push(topic.label.clone());
            }
            !topic.contents.is_empty()
        });
        let tracked = self.contents.len() - self.departed.len();
        self.most_remembered = self.most_remembered.max(tracked).max(REMEMBERED);
        let time = disk::now().saturating_sub(remember.as_secs());
        while let Some(serial) = self.departed.expired(time, self.most_remembered) {
            self.discard(serial);
        }
        self.unsaved.first_run |= std::mem::take(&mut self.starts_at_latest);
    }

    pub fn topic(&mut self, name: &Rc<str>) -> &mut Topic {
        self.topics.entry(name.clone()).or_insert_with(|| Topic {
            label: name.clone(),
            contents: Vec::new(),
            is_dormant: false,
            sent: Vec::new(),
            next_generation: self.first_generation,
            last_turn: None,
        })
    }

    fn attach(&mut self, serial: Serial) {
        let name = self[serial].name.clone();
        self[serial].order = self.count();
        self.topic(&name).contents.push(serial);
        self.renumber(serial);
        for other in self.departed.find(Clue::name(&name)) {
            self.departed.remove(other, &self.contents[&other]);
            if let Place::Left(leave) = &mut self[other].place {
                leave.keeps_name = false;
            }
            self.departed.add(other, &self.contents[&other]);
            self.touch(other);
        }
    }

    fn detach(&mut self, serial: Serial) {
        let content = self.contents.get_mut(&serial).expect("a known content");
        self.departed.remove(serial, content);
        if let Some(topic) = self.topics.get_mut(&content.name)
            && let Some(index) = topic.contents.iter().position(|&other| other == serial)
        {
            topic.contents.remove(index);
            let generation = content.position.generation;
            if topic.generation() == Some(generation) {
                content.former = Some((topic.label.to_string(), generation));
            }
        }
    }

    pub(super) fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }
}

impl Index<Serial> for Registry {
    type Output = Content;

    fn index(&self, serial: Serial) -> &Content {
        &self.contents[&serial]
    }
}

impl IndexMut<Serial> for Registry {
    fn index_mut(&mut self, serial: Serial) -> &mut Content {
        self.contents.get_mut(&serial).expect("a known content")
    }
}
