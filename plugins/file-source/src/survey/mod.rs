//! Holds the topics against the files as they are now, and decides what each reads next.
//!
//! A survey works on a copy of the state, so it can be spread over many turns, be dropped, or
//! start again when a file moves under it.

pub mod names;
mod rotation;
pub mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::Result;

use self::view::View;
use crate::budget::Budget;
use crate::disk::{self, Stat};
use crate::pattern::Listing;
use crate::settings::Config;
use crate::topic::Topic;
use crate::trouble::Trouble;

/// File times are coarse, so a file this fresh can change again without its time showing it.
const FRESH: Duration = Duration::from_secs(1);

/// A followed file may be missing for this long, as while an editor saves it, before its position
/// is dropped.
const MISSING_GRACE: Duration = Duration::from_secs(1);

/// A folder that never holds still is taken as it comes after this many tries.
const ATTEMPTS: u32 = 8;

#[derive(Clone, Default)]
pub struct State {
    pub topics: BTreeMap<String, Topic>,
    /// The generation of a new topic, which is above that of every forgotten one.
    pub first_generation: u64,
    /// The files that the next survey finds are passed over.
    pub starts_at_latest: bool,
    /// Topics whose positions the host has yet to be told to drop.
    pub gone: Vec<String>,
    pub warnings: Vec<String>,
    /// Some file is left for a later survey.
    pub is_waiting: bool,
    clocks: HashMap<String, Clock>,
}

/// How long a file has been as it is.
#[derive(Clone, Copy)]
struct Clock {
    stat: Stat,
    first_seen: Instant,
    age_then: Duration,
}

struct Survey<'a> {
    config: &'a Config,
    budget: &'a Budget,
    before: &'a State,
    state: State,
    listing: Listing,
    view: View,
    /// The topics whose files are where they were.
    stayed: BTreeSet<String>,
}

pub async fn survey(config: Rc<Config>, budget: Budget, before: State) -> Result<State> {
    let mut attempts = 0;
    loop {
        let listing = config.pattern.list(usize::MAX, &budget).await?;
        let mut survey = Survey {
            config: &config,
            budget: &budget,
            before: &before,
            state: State {
                clocks: HashMap::new(),
                is_waiting: false,
                starts_at_latest: false,
                ..before.clone()
            },
            view: View::new(budget.clone(), &listing),
            listing,
            stayed: BTreeSet::new(),
        };
        attempts += 1;
        match survey.run().await {
            Ok(is_eventful) => {
                // Listing takes time, and a rotation in the middle of it shows a file twice.
                if !(config.follow && is_eventful)
                    || attempts >= ATTEMPTS
                    || survey.view.is_current().await
                {
                    return Ok(survey.state);
                }
            }
            Err(Trouble::Changed) => {}
            Err(Trouble::Failed(error)) => return Err(error),
        }
    }
}

impl Survey<'_> {
    /// Says whether any topic came or moved.
    async fn run(&mut self) -> Result<bool, Trouble> {
        for name in self.listing.keys() {
            if !self.state.topics.contains_key(name) {
                self.state
                    .topics
                    .insert(name.clone(), Topic::new(name, self.before.first_generation));
            }
        }
        let mut displaced = Vec::new();
        for (name, topic) in self
            .before
            .topics
            .iter()
            .filter(|(_, topic)| topic.is_claimed)
        {
            self.budget.pause().await;
            match self.stays(name, topic).await? {
                true => drop(self.stayed.insert(name.clone())),
                false => displaced.push((name, topic)),
            }
        }
        let mut is_eventful = !displaced.is_empty();
        let mut handovers = Vec::new();
        for (name, topic) in displaced {
            self.budget.pause().await;
            match self.config.follow {
                true => handovers.extend(self.pursue(name, topic).await?),
                false => self.lose(name, topic),
            }
        }
        for handover in handovers {
            self.hand_over(handover);
        }
        let unclaimed = self
            .state
            .topics
            .iter()
            .filter(|(_, topic)| !topic.is_claimed);
        for name in unclaimed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.budget.pause().await;
            is_eventful |= self.begin(&name).await?;
        }
        Ok(is_eventful)
    }

    /// Whether the file under the topic's name still starts with what was read from it.
    async fn stays(&mut self, name: &str, topic: &Topic) -> Result<bool, Trouble> {
        let Some(&stat) = self.listing.get(name).filter(|_| topic.path == name) else {
            return Ok(false);
        };
        // Half an upload says nothing about the whole.
        if !self.is_settled(name, stat) && topic.skip_to.is_none() {
            self.state.is_waiting = true;
            let topic = self.topic(name);
            topic.is_ready = false;
            topic.waiting = topic
                .seen
                .map_or(0, |seen| stat.size.saturating_sub(seen.size));
            return Ok(true);
        }
        if self.config.follow
            && topic
                .seen
                .is_some_and(|seen| seen.identity != stat.identity)
        {
            return Ok(false);
        }
        let guard = match topic.guard {
            Some(guard) if topic.seen == Some(stat) && disk::age(stat.modified) > FRESH => {
                Some(guard)
            }
            _ => topic.verify(&topic.open(name, stat)?, self.budget).await?,
        };
        let Some(guard) = guard else {
            return Ok(false);
        };
        if self.config.follow && self.diverged_copy(name, topic).await?.is_some() {
            return Ok(false);
        }
        self.stay(name, stat, guard);
        Ok(true)
    }

    fn stay(&mut self, name: &str, stat: Stat, guard: u64) {
        let is_whole =
            (!self.config.follow || self.config.settle.is_some()) && self.is_settled(name, stat);
        let topic = self.topic(name);
        topic.rest_on(name, stat, guard);
        (topic.is_whole, topic.waiting) = (is_whole, 0);
    }

    /// Deals with a topic whose content is nowhere to be found.
    fn lose(&mut self, name: &str, topic: &Topic) {
        if !self.listing.contains_key(name) {
            return self.miss(name);
        }
        if topic.position.end > 0 {
            self.state.warnings.push(format!(
                "{name:?} was replaced or truncated after {} had been read, so it is read from its start",
                topic.position
            ));
        }
        self.topic(name).release(name);
    }

    /// Drops a topic that has no file, unless that may yet come back.
    fn miss(&mut self, name: &str) {
        let config = self.config;
        let topic = self.topic(name);
        topic.is_ready = false;
        let missing = topic
            .missing_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        // Without a position, the next run would take itself for the first.
        let is_needed = config.start_at_latest && name == config.pattern.text;
        if (config.follow && missing < MISSING_GRACE) || is_needed || !config.pattern.root_exists()
        {
            return;
        }
        if let Some(topic) = self
            .state
            .topics
            .remove(name)
            .filter(|topic| !topic.sent.is_empty())
        {
            self.state.first_generation = self
                .state
                .first_generation
                .max(topic.position.generation + 1);
            self.state.gone.push(name.to_owned());
            if topic.has_unread_rows() {
                self.state.warnings.push(format!(
                    "{name:?} went away before it was finished; its lines after {} are not read",
                    topic.position
                ));
            }
        }
    }

    /// Starts a topic on the file under its name, unless it is too soon. Says whether it did.
    async fn begin(&mut self, name: &str) -> Result<bool, Trouble> {
        let Some(&stat) = self.listing.get(name) else {
            self.miss(name);
            return Ok(false);
        };
        if self.before.starts_at_latest {
            self.topic(name).skip_to = Some(stat.size);
        } else if !self.is_settled(name, stat)
            || (self.config.follow && self.is_being_rotated(name, stat)?)
        {
            self.state.is_waiting = true;
            self.topic(name).waiting = stat.size;
            return Ok(false);
        }
        self.state.gone.retain(|gone| gone != name);
        self.stay(name, stat, 0);
        Ok(true)
    }

    fn is_settled(&mut self, path: &str, stat: Stat) -> bool {
        self.config
            .settle
            .is_none_or(|settle| self.unchanged_for(path, stat) >= settle)
    }

    /// The file's own time counts only at first sight: after that our clock is the safer one.
    fn unchanged_for(&mut self, path: &str, stat: Stat) -> Duration {
        let started = |age_then| Clock {
            stat,
            first_seen: Instant::now(),
            age_then,
        };
        let clock = match self.before.clocks.get(path) {
            Some(clock) if clock.stat == stat => *clock,
            Some(clock) if clock.stat.identity == stat.identity => started(Duration::ZERO),
            _ => started(disk::age(stat.modified)),
        };
        self.state.clocks.insert(path.to_owned(), clock);
        clock.age_then + clock.first_seen.elapsed()
    }

    fn topic(&mut self, name: &str) -> &mut Topic {
        let generation = self.before.first_generation;
        self.state
            .topics
            .entry(name.to_owned())
            .or_insert_with(|| Topic::new(name, generation))
    }
}
