//! Makes sure that what a transaction's end says is what readers get.
//!
//! A coordinator drops the marker for a partition that has no leader (KAFKA-20734). The records
//! then stay open there, and share the outcome of their producer's next transaction. To have had no
//! leader a partition must have a new leader epoch, so little is checked while that stays the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use serde::{Deserialize, Serialize};

use super::last_writes::{LastWrites, Written, require_present};
use super::outcome::{Outcome, lost, outcomes};
use crate::cluster::{Cluster, annotated};
use crate::errors::resend;
use crate::format::id::Partition;
use crate::format::token::{Span, Token};

/// An open transaction of any producer hides all behind it. This outlasts that of a dead copy.
const STABLE_PATIENCE: Duration = Duration::from_secs(30);

/// An older open transaction is most often another copy's, which ends within this time.
const NEIGHBOUR_PATIENCE: Duration = Duration::from_secs(2);

/// Markers follow a commit within milliseconds. After this long, recovery looks into it.
const MARKER_PATIENCE: Duration = Duration::from_secs(10);

/// Waits between two looks at the stable offsets begin at the first and double up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

pub struct Transactions {
    pub cluster_id: Option<String>,
    anchor: Anchor,
    /// As they were when the sink opened.
    notes: Vec<Note>,
    number: u64,
    last: LastWrites,
    /// A bit for each of the sink's producers, and that of the one with the open transaction.
    producers: u8,
    producer: u8,
    sealed: BTreeMap<Partition, Seal>,
    /// Another's open transaction has hidden the markers of a commit.
    has_neighbours: bool,
    prepared: Vec<Span>,
    /// Where records with no key go until the next commit, so that one abort by each producer is enough.
    pinned: Vec<Partition>,
}

/// What is known of our earlier transactions in a partition, for as long as it keeps its leader.
struct Seal {
    epoch: i32,
    /// The producers that may have one open there.
    suspects: u8,
}

/// The partition under which the note is kept.
enum Anchor {
    /// The login may not use the group.
    Refused,
    /// Of the sink's plain topic, with the offset that goes with the note.
    Fixed(Partition, i64),
    /// A template has no topic that is sure to exist, so each commit takes one of its own.
    Moving,
}

/// The last commit that this instance began, kept at the cluster as the metadata of an offset in a
/// group of its own. It shows when the state is older than the output.
#[derive(Serialize, Deserialize)]
struct Note {
    number: u64,
    span: Span,
}

impl Transactions {
    /// `topic` is the sink's own, unless that is a template.
    pub fn open(cluster: &Cluster, topic: Option<&str>, producers: u32) -> Result<Self, Error> {
        let mut anchors = match topic {
            Some(topic) => vec![Partition::new(topic, 0)],
            None => cluster.all_partitions("")?,
        };
        anchors.retain(|partition| partition.index == 0);
        let found = match cluster.own_offsets(&anchors) {
            Ok(found) => Some(Vec::from_iter(found.into_iter().flatten())),
            Err(error) if error.code == code::UNKNOWN_TOPIC && topic.is_some() => Some(Vec::new()),
            Err(error) if error.code == code::UNAUTHORIZED => None,
            Err(error) => return Err(error),
        };
        let anchor = match (&found, topic) {
            (None, _) => Anchor::Refused,
            (Some(found), Some(_)) => {
                Anchor::Fixed(anchors.remove(0), found.first().map_or(0, |it| it.0))
            }
            (Some(_), None) => Anchor::Moving,
        };
        let parse = |(_, note): (i64, String)| serde_json::from_str::<Note>(&note).ok();
        let notes = Vec::from_iter(found.into_iter().flatten().filter_map(parse));
        Ok(Self {
            cluster_id: cluster.id(),
            anchor,
            number: notes.iter().map(|note| note.number).max().unwrap_or(0),
            notes,
            last: LastWrites::default(),
            producers: (1 << producers) - 1,
            producer: 1,
            sealed: BTreeMap::new(),
            has_neighbours: false,
            prepared: Vec::new(),
            pinned: Vec::new(),
        })
    }

    pub fn pinned(&self) -> &[Partition] {
        &self.pinned
    }

    pub fn change_producer(&mut self) {
        self.producer ^= self.producers;
    }

    /// Whether the spare producer may begin the next transaction. Among neighbours it would then
    /// have to wait for them, to see this one's markers.
    pub fn may_overlap(&self) -> bool {
        self.pinned.is_empty() && !self.has_neighbours
    }

    /// The producer that is now the spare made the last commit.
    pub fn spare_committed(&mut self) {
        if self.has_neighbours {
            self.suspect_spare();
        }
    }

    /// Kafka has a producer wait for its own last markers, but not for those of the other.
    fn suspect_spare(&mut self) {
        let spare = self.producers ^ self.producer;
        self.sealed.values_mut().for_each(|it| it.suspects |= spare);
    }

    fn suspects(&self, span: &Span) -> u8 {
        let seal = self.sealed.get(&span.partition);
        (seal.filter(|it| it.epoch == span.last.epoch)).map_or(self.producers, |it| it.suspects)
    }

    /// Gives the token, if a commit would publish these records and no others.
    pub fn prepare(
        &mut self,
        cluster: &Cluster,
        written: Written,
        has_offsets: bool,
    ) -> Result<Vec<u8>, Error> {
        let (spans, ends) = self.last.spans_of(cluster, written)?;
        let partitions = || spans.iter().map(|it| it.partition.clone()).collect();
        // What hides an earlier commit may be the other producer's to close.
        (self.check_new_leaders(cluster, &spans)).inspect_err(|_| self.pinned = partitions())?;
        let behind_others = (spans.iter().zip(ends))
            .filter(|(span, end)| end.offset < span.first && self.suspects(span) != 0);
        let behind_others = behind_others.map(|(span, _)| span).collect();
        let suspect = outlasting(
            cluster,
            behind_others,
            NEIGHBOUR_PATIENCE,
            |span, stable, _| stable < span.first,
        )?;
        for span in &spans {
            // Whichever way this transaction ends, its marker closes all before it of this producer.
            let suspects = suspect.map_or(0, |_| self.suspects(span) & !self.producer);
            let epoch = span.last.epoch;
            self.sealed
                .insert(span.partition.clone(), Seal { epoch, suspects });
        }
        if let Some(Span { partition, .. }) = suspect {
            self.pinned = partitions();
            return Err(resend(format!(
                "{partition} has an older open transaction, which may be one that this sink aborted"
            )));
        }

        let mut token = Token::new(self.cluster_id.clone());
        token.number = self.number + u64::from(!spans.is_empty());
        token.earlier = self.last.spans.values().cloned().collect();
        (token.spans, token.has_offsets) = (spans, has_offsets);
        // Offsets in the transaction make a state that is too old harmless.
        if !has_offsets {
            self.leave_note(cluster, &token);
        }
        let encoded = token.encode();
        self.prepared = token.spans;
        Ok(encoded)
    }

    /// A new leader may lack what the old one took, be it committed or of this transaction.
    fn check_new_leaders(&self, cluster: &Cluster, spans: &[Span]) -> Result<(), Error> {
        let earlier = self.last.in_doubt(spans);
        let outcomes = require_kept(cluster, &earlier, STABLE_PATIENCE)?;
        require_visible(&earlier, &outcomes)?;
        let is_new = |span: &&Span| {
            (self.sealed.get(&span.partition)).is_some_and(|it| it.epoch != span.last.epoch)
        };
        require_present(cluster, spans.iter().filter(is_new))
    }

    fn leave_note(&mut self, cluster: &Cluster, token: &Token) {
        let Some(span) = token.spans.first() else {
            return;
        };
        let (anchor, offset) = match &mut self.anchor {
            Anchor::Refused => return,
            Anchor::Fixed(anchor, offset) => (&*anchor, offset),
            Anchor::Moving => (&Partition::new(&span.partition.topic, 0), &mut 0),
        };
        // Past the marker, so that monitors show no lag for the group.
        let own = token.spans.iter().find(|span| span.partition == *anchor);
        *offset = own.map_or(*offset, |span| span.last.offset + 2);
        let note = Note {
            number: token.number,
            span: span.clone(),
        };
        let note = serde_json::to_string(&note).expect("a note has only strings and numbers");
        cluster.set_own_offsets(&annotated([(anchor, *offset, Some(note))]));
    }

    /// After the coordinator has taken the commit: waits for its markers. One behind another
    /// producer's transaction cannot be seen, and is looked for if the leader changes.
    pub fn confirm(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let spans = std::mem::take(&mut self.prepared);
        let is_open = |span: &Span, stable, epoch| {
            self.has_neighbours |= stable < span.first;
            stable == span.first || (stable < span.first && epoch != span.last.epoch)
        };
        if let Some(span) = outlasting(cluster, spans.iter().collect(), MARKER_PATIENCE, is_open)? {
            return Err(resend(format!("the commit has not reached {span}")));
        }
        if !spans.is_empty() {
            self.number += 1;
            self.pinned.clear();
        }
        self.last.remember(spans);
        Ok(())
    }

    /// A topic that is made again shows as a failure of some kind.
    pub fn aborted(&mut self, with_spare: bool) {
        if with_spare {
            self.suspect_spare();
        }
        self.prepared.clear();
        self.last.forget_topic_ids();
    }

    /// Whether the token's transaction took effect. The producer has fenced its forerunner.
    pub fn recover(&mut self, cluster: &Cluster, token: Token) -> Result<bool, Error> {
        (self.notes.iter()).try_for_each(|note| require_not_later(cluster, note, token.number))?;
        self.number = self.number.max(token.number);
        self.last.remember(token.earlier);
        let earlier: Vec<_> = self.last.spans.values().cloned().collect();
        require_kept(cluster, &earlier, Duration::ZERO)?;

        let spans = token.spans;
        // A broker that has just started may not know of a topic yet.
        for spans in spans.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            cluster.partitions(&spans[0].partition.topic)??;
        }
        let outcomes = outcomes(cluster, &spans, STABLE_PATIENCE)?;
        require_visible(&spans, &outcomes)?;
        let first = |wanted| Some(&spans[outcomes.iter().position(|&outcome| outcome == wanted)?]);
        let cannot_tell = |why: String| {
            let message = format!("nothing tells whether the last commit took effect: {why}");
            Err(Error::fatal(code::HISTORY_LOST, message))
        };
        let undone = first(Outcome::Aborted).or(first(Outcome::Unmarked));
        match (first(Outcome::Lost), first(Outcome::Committed), undone) {
            (Some(span), ..) => return Err(lost(span, Outcome::Lost)),
            (_, Some(_), Some(span)) => return Err(lost(span, Outcome::Unmarked)),
            (_, None, Some(span)) if token.has_offsets && first(Outcome::Aborted).is_none() => {
                return cannot_tell(format!(
                    "the marker for {span} was dropped, and the group's offsets may have moved"
                ));
            }
            // If the records are still open, they are aborted before the next commit there.
            (_, None, Some(_)) => return Ok(false),
            (_, None, None) if !spans.is_empty() => {
                return cannot_tell(format!("{} have been deleted", spans[0]));
            }
            _ => self.last.remember(spans),
        }
        Ok(true)
    }
}

fn require_not_later(cluster: &Cluster, note: &Note, number: u64) -> Result<(), Error> {
    if note.number <= number {
        return Ok(());
    }
    // The next commit may have been begun by a run that died before it could save the token.
    if note.number == number + 1 {
        match outcomes(cluster, std::slice::from_ref(&note.span), STABLE_PATIENCE) {
            Ok(outcomes) if outcomes == [Outcome::Committed] => {}
            Err(error) if error.code != code::UNAUTHORIZED => return Err(error),
            _ => return Ok(()),
        }
    }
    let message = format!(
        "this instance has written {}, later than any commit that its state knows of, so \
             records would be written twice. The state folder has been restored from a backup, or \
             a copy of it is in use",
        note.span
    );
    Err(Error::fatal(code::HISTORY_LOST, message))
}

/// A span that still passes `test`, with its partition's last stable offset and leader epoch, once
/// `patience` is over.
fn outlasting<'a>(
    cluster: &Cluster,
    mut spans: Vec<&'a Span>,
    patience: Duration,
    mut test: impl FnMut(&Span, i64, i32) -> bool,
) -> Result<Option<&'a Span>, Error> {
    let (deadline, mut pause) = (Instant::now() + patience, PAUSES.0);
    while !spans.is_empty() && Instant::now() < deadline {
        std::thread::sleep(pause);
        pause = PAUSES.1.min(pause * 2);
        let partitions: Vec<_> = spans.iter().map(|span| span.partition.clone()).collect();
        let mut ends = cluster.ends(&partitions)?.into_iter();
        spans.retain(|span| (ends.next()).is_some_and(|end| test(span, end.offset, end.epoch)));
    }
    Ok(spans.first().copied())
}

/// For spans that were committed. A login that may only write cannot look.
fn require_kept(
    cluster: &Cluster,
    spans: &[Span],
    patience: Duration,
) -> Result<Vec<Outcome>, Error> {
    let outcomes = match outcomes(cluster, spans, patience) {
        Err(error) if error.code == code::UNAUTHORIZED => return Ok(Vec::new()),
        outcomes => outcomes?,
    };
    for (span, &outcome) in spans.iter().zip(&outcomes) {
        if matches!(
            outcome,
            Outcome::Aborted | Outcome::Unmarked | Outcome::Lost
        ) {
            return Err(lost(span, outcome));
        }
    }
    Ok(outcomes)
}

fn require_visible(spans: &[Span], outcomes: &[Outcome]) -> Result<(), Error> {
    let Some(place) = outcomes
        .iter()
        .position(|&outcome| outcome == Outcome::Hidden)
    else {
        return Ok(());
    };
    let message = format!(
        "cannot yet tell whether {} are committed: another producer has an open transaction before them",
        spans[place]
    );
    Err(Error::transient(code::UNAVAILABLE, message))
}
