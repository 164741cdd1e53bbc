//! Saves the registry in the source's state, as one entry for each content, and loads it again.
//!
//! The host saves a position for each topic, and an entry says which content that is the position
//! of. A commit may end between any two writes, so each change is one entry, and that goes before
//! the first id which depends on it. A position with no entry stands for a content of its own.

use std::collections::HashSet;
use std::rc::Rc;

use penstock_sdk::{Error, Queue, Result, Resume, State, code};
use serde::{Deserialize, Serialize};

use super::content::{Content, Fate, Leave, Place, Serial};
use super::id::parse_id;
use super::sample::Sample;
use super::topics::Registry;
use crate::disk::Stat;
use crate::links::Links;
use crate::settings::Config;

/// Followed by the serial, in hexadecimal.
const CONTENT_KEY: &str = "file/";

/// Present once the first run has recorded every file that `start = "latest"` passes over.
const BEGUN: &str = "begun";

const VERSION: u8 = 1;

/// Writes of one kind in a turn. The host counts each as half a KiB against the queue's 4 MiB.
const WRITES_PER_TURN: usize = 2_000;

/// Far more files than can be deleted while the acknowledgement of one is under way.
const FORGOTTEN: usize = 10_000;

/// Stored with postcard, in which the order of fields and cases is the format.
#[derive(Serialize, Deserialize)]
struct SavedContent {
    topic: String,
    /// Each is absent if it equals the one before.
    home: Option<String>,
    path: Option<String>,
    order: u64,
    base: Vec<u8>,
    /// It counts only once the topic has gone on to another content.
    position: Vec<u8>,
    former: Option<(String, u64)>,
    seen: Option<Stat>,
    sample: Option<Sample>,
    skip_to: Option<u64>,
    fate: Fate,
    leave: Option<Leave>,
}

impl Registry {
    pub fn load(state: &State, resume: &Resume, config: &Config, links: &Links) -> Result<Self> {
        let mut loader = Loader {
            registry: Registry::default(),
            resume,
            config,
            links,
            superseded: HashSet::new(),
        };
        for (key, value) in state.scan(CONTENT_KEY) {
            loader.entry(&key, &value).ok_or_else(|| foreign("state"))?;
        }
        for (label, id) in resume {
            loader.position(label, id)?;
        }
        let mut registry = loader.registry;
        for topic in registry.topics.values_mut() {
            (topic.contents).sort_by_key(|serial| registry.contents[serial].order);
            for serial in topic.contents.iter().filter(|_| topic.is_dormant) {
                registry.departed.add(*serial, &registry.contents[serial]);
            }
        }
        registry.most_remembered = registry.contents.len();
        if config.start_at_latest && state.get(BEGUN).is_none() {
            registry.starts_at_latest = resume.is_empty();
            registry.unsaved.first_run = !resume.is_empty();
        }
        Ok(registry)
    }

    /// Saves up to `most` entries, and says whether that was all.
    pub fn save_contents(&mut self, queue: &mut Queue, most: usize) -> bool {
        for _ in 0..most {
            let Some((_, serial)) = self.unsaved.contents.pop_first() else {
                if std::mem::take(&mut self.unsaved.first_run) {
                    queue.set_state(BEGUN, Some(&[]));
                }
                return true;
            };
            let entry = self.get(serial).map(|content| self.entry(content));
            queue.set_state(&format!("{CONTENT_KEY}{serial:x}"), entry.as_deref());
        }
        false
    }

    /// Saves entries, and then tells the host of topics that are gone, or that a content has moved
    /// to. Says whether it now has all that must come before the next record.
    pub fn save(&mut self, queue: &mut Queue) -> bool {
        if !self.save_contents(queue, WRITES_PER_TURN) {
            return false;
        }
        for _ in 0..WRITES_PER_TURN {
            if let Some(label) = self.unsaved.gone.pop() {
                queue.forget(&label);
                self.forgotten.truncate(FORGOTTEN - 1);
                self.forgotten.push_front(label);
                continue;
            }
            let Some(name) = self.unsaved.moved.pop() else {
                return true;
            };
            if let Some(topic) = self.topics.get_mut(&name)
                && let [only] = topic.contents[..]
                && let Some((label, id)) = topic.take_news(self.contents[&only].position)
            {
                queue.advance(label, id);
            }
        }
        false
    }

    /// Whether the host has been told to forget this topic, or is about to be.
    pub fn is_forgotten(&self, label: &str) -> bool {
        (self.forgotten.iter().chain(&self.unsaved.gone)).any(|gone| **gone == *label)
    }

    /// A seek has given this topic a position again.
    pub fn keep(&mut self, label: &str) {
        self.unsaved.gone.retain(|gone| **gone != *label);
    }

    fn entry(&self, content: &Content) -> Vec<u8> {
        let leave = match content.place {
            Place::Left(leave) => Some(leave),
            _ => None,
        };
        let topic = self.topics.get(&content.name).filter(|_| leave.is_none());
        let entry = SavedContent {
            topic: topic.map_or(&content.name, |it| &it.label).to_string(),
            home: (content.home != content.name).then(|| content.home.to_string()),
            path: (content.path != content.home).then(|| content.path.to_string()),
            order: content.order,
            base: content.base.to_bytes(),
            position: content.position.to_bytes(),
            former: content.former.clone(),
            seen: content.seen,
            sample: content.sample.clone(),
            skip_to: content.skip_to,
            fate: content.fate,
            leave,
        };
        postcard::to_extend(&entry, vec![VERSION]).expect("an entry is plain data")
    }
}

struct Loader<'a> {
    registry: Registry,
    resume: &'a Resume,
    config: &'a Config,
    links: &'a Links,
    /// Topics whose saved position is of a content that has left them.
    superseded: HashSet<String>,
}

impl Loader<'_> {
    fn entry(&mut self, key: &str, value: &[u8]) -> Option<()> {
        let serial = Serial::from_str_radix(key.strip_prefix(CONTENT_KEY)?, 16).ok()?;
        let entry: SavedContent = postcard::from_bytes(value.strip_prefix(&[VERSION])?).ok()?;
        let (base, recorded) = (parse_id(&entry.base)?.0, parse_id(&entry.position)?.0);
        let saved = |label: &str| Some(parse_id(self.resume.get(label)?)?.0);
        let position = match saved(&entry.topic) {
            _ if entry.leave.is_some() => recorded,
            Some(saved) if saved.generation == base.generation => saved,
            Some(saved) if saved.generation > base.generation => recorded,
            _ => base,
        };
        if let Some((label, generation)) = &entry.former {
            if saved(label).is_some_and(|saved| saved.generation == *generation) {
                self.superseded.insert(label.clone());
            }
            self.registry.first_generation = self.registry.first_generation.max(generation + 1);
        }

        let name = match entry.leave {
            Some(_) => self.respell(&entry.topic),
            None => self.topic(&entry.topic, base.generation),
        };
        let home = self.locate(entry.home).unwrap_or_else(|| name.clone());
        let path = self.locate(entry.path).unwrap_or_else(|| home.clone());
        let mut content = Content {
            place: match entry.leave {
                Some(leave) => Place::Left(leave),
                None if path == home => Place::Named,
                None => Place::Moved,
            },
            path,
            order: entry.order,
            base,
            former: entry.former,
            sample: entry.sample,
            skip_to: entry.skip_to,
            fate: entry.fate,
            ..Content::at(&name, &home, position, entry.seen)
        };
        if content.sample.is_some() {
            content.review();
        }
        let registry = &mut self.registry;
        match entry.leave {
            Some(_) => registry.departed.add(serial, &content),
            None => registry.topic(&name).contents.push(serial),
        }
        registry.counter = registry.counter.max(serial).max(entry.order);
        registry.contents.insert(serial, Box::new(content));
        Some(())
    }

    fn position(&mut self, label: &str, id: &[u8]) -> Result<()> {
        let pattern = &self.config.pattern;
        let Some((position, stamp)) = parse_id(id) else {
            return match pattern.matches(label) {
                true => Err(foreign(&format!("position of {label:?}"))),
                false => Ok(()),
            };
        };
        let name = self.topic(label, position.generation);
        let registry = &mut self.registry;
        registry.topic(&name).sent = id.to_vec();
        let has_entry = (registry.topics[&name].contents.iter())
            .any(|&serial| registry[serial].position.generation >= position.generation);
        let is_pattern = *name == pattern.text && !pattern.is_literal();
        if !(has_entry || is_pattern || self.superseded.contains(label)) {
            let serial = registry.count();
            let content = Content {
                order: serial,
                ..Content::at(&name, &name, position, stamp)
            };
            registry.contents.insert(serial, Box::new(content));
            registry.topic(&name).contents.push(serial);
        }
        Ok(())
    }

    /// Makes sure of the topic with this label, and gives its name.
    fn topic(&mut self, label: &str, generation: u64) -> Rc<str> {
        let mut name = self.respell(label);
        // Both spellings may have been read as topics of their own.
        let is_taken = (self.registry.topics.get(&name)).is_some_and(|it| *it.label != *label);
        if *name != *label && (is_taken || self.resume.contains_key(&*name)) {
            name = label.into();
        }
        let topic = self.registry.topic(&name);
        if *topic.label != *label {
            topic.label = label.into();
        }
        topic.is_dormant = !self.config.pattern.matches(&name);
        topic.next_generation = topic.next_generation.max(generation + 1);
        name
    }

    /// The target of a link may lie under another grant.
    fn locate(&self, path: Option<String>) -> Option<Rc<str>> {
        path.map(|path| self.respell(&self.links.regrant(&path).unwrap_or(path)))
    }

    fn respell(&self, path: &str) -> Rc<str> {
        self.links.respell(path, &self.config.pattern.root).into()
    }
}

fn foreign(what: &str) -> Error {
    let message =
        format!("the saved {what} was made by another plugin, or by a newer version of this one");
    Error::fatal(code::INVALID_ID, message)
}
