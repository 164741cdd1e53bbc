//! Makes sure that what a transaction's end says is what readers get.
//!
//! A coordinator drops the marker for a partition that has no leader (KAFKA-20734). The records
//! then stay open there, and share the outcome of this producer's next transaction. To have had no
//! leader a partition must have a new leader epoch, so little is checked while that stays the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use penstock_core::{Error, code};
use serde::{Deserialize, Serialize};

use super::errors::resend;
use super::id::{Partition, annotated};
use super::last_writes::{LastWrites, Written, lost, require_present};
use super::probe::Probe;
use super::token::{Fate, Span, Token, fates};

/// An open transaction of any producer hides all behind it. This outlasts that of a dead copy.
const STABLE_PATIENCE: Duration = Duration::from_secs(30);

/// An older open transaction is most often another copy's, which ends within this time.
const NEIGHBOUR_PATIENCE: Duration = Duration::from_secs(2);

/// Markers follow a commit within milliseconds. After this long, recovery looks into it.
const MARKER_PATIENCE: Duration = Duration::from_secs(10);

/// Waits between two looks at the stable offsets begin at the first and double up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

pub(super) struct Commits {
    cluster: Option<String>,
    /// Under which the note is kept, and the offset that goes with it. `None` if that is refused.
    anchor: Option<(Partition, i64)>,
    /// As it was when the sink opened.
    note: Option<Note>,
    number: u64,
    last: LastWrites,
    /// The leader epoch under which no earlier transaction of ours is open in a partition.
    sealed: BTreeMap<Partition, i32>,
    prepared: Vec<Span>,
    /// Where records with no key go until the next commit, so that one abort is enough.
    pinned: Vec<Partition>,
}

/// The last commit that this instance began, kept at the cluster as the metadata of an offset in a
/// group of its own. It shows when the state is older than the output.
#[derive(Serialize, Deserialize)]
struct Note {
    number: u64,
    span: Span,
}

impl Commits {
    pub fn open(probe: &Probe, topic: &str) -> Result<Self, Error> {
        let anchor = Partition::new(topic, 0);
        let (anchor, note) = match probe.own_offsets(std::slice::from_ref(&anchor)) {
            Ok(mut found) => {
                let (offset, note) = found.remove(0).unwrap_or_default();
                (Some((anchor, offset)), serde_json::from_str(&note).ok())
            }
            Err(error) if error.code == code::UNKNOWN_TOPIC => (Some((anchor, 0)), None),
            Err(error) if error.code == code::UNAUTHORIZED => (None, None::<Note>),
            Err(error) => return Err(error),
        };
        Ok(Self {
            cluster: probe.cluster(),
            anchor,
            number: note.as_ref().map_or(0, |note| note.number),
            note,
            last: LastWrites::default(),
            sealed: BTreeMap::new(),
            prepared: Vec::new(),
            pinned: Vec::new(),
        })
    }

    /// The partition for the record `number`, which has no key, if it is not free to go anywhere.
    pub fn pinned(&self, topic: &str, number: usize) -> Option<i32> {
        let mut pinned = self.pinned.iter().filter(|one| one.topic == topic);
        let place = number.checked_rem(pinned.clone().count())?;
        pinned.nth(place).map(|one| one.index)
    }

    /// Gives the token, if a commit would publish these records and no others.
    pub fn prepare(
        &mut self,
        probe: &Probe,
        written: Written,
        has_offsets: bool,
    ) -> Result<Vec<u8>, Error> {
        let (spans, ends) = self.last.spans_of(probe, written)?;
        self.check_new_leaders(probe, &spans)?;
        let behind_others = (spans.iter().zip(ends)).filter(|(span, end)| {
            end.offset < span.first && self.sealed.get(&span.partition) != Some(&end.epoch)
        });
        let behind_others = behind_others.map(|(span, _)| span).collect();
        let suspect = outlasting(
            probe,
            behind_others,
            NEIGHBOUR_PATIENCE,
            |span, stable, _| stable < span.first,
        )?;
        // Whichever way this transaction ends, its marker closes all before it.
        let epochs = spans.iter().map(|it| (it.partition.clone(), it.last.epoch));
        self.sealed.extend(epochs);
        if let Some(Span { partition, .. }) = suspect {
            self.pinned = spans.iter().map(|it| it.partition.clone()).collect();
            return Err(resend(format!(
                "{partition} has an older open transaction, which may be one that this sink aborted"
            )));
        }

        let mut token = Token::new(self.cluster.clone());
        token.number = self.number + u64::from(!spans.is_empty());
        token.earlier = self.last.spans.values().cloned().collect();
        (token.spans, token.has_offsets) = (spans, has_offsets);
        // Offsets in the transaction make a state that is too old harmless.
        if !has_offsets {
            self.leave_note(probe, &token);
        }
        let encoded = token.encode();
        self.prepared = token.spans;
        Ok(encoded)
    }

    /// A new leader may lack what the old one took, be it committed or of this transaction.
    fn check_new_leaders(&self, probe: &Probe, spans: &[Span]) -> Result<(), Error> {
        let earlier = self.last.in_doubt(spans);
        let fates = require_kept(probe, &earlier, STABLE_PATIENCE)?;
        require_visible(&earlier, &fates)?;
        let is_new = |span: &&Span| {
            (self.sealed.get(&span.partition)).is_some_and(|&epoch| epoch != span.last.epoch)
        };
        require_present(probe, spans.iter().filter(is_new))
    }

    fn leave_note(&mut self, probe: &Probe, token: &Token) {
        let (Some((anchor, offset)), Some(span)) = (&mut self.anchor, token.spans.first()) else {
            return;
        };
        // Past the marker, so that monitors show no lag for the group.
        let own = token.spans.iter().find(|span| span.partition == *anchor);
        *offset = own.map_or(*offset, |span| span.last.offset + 2);
        let note = Note {
            number: token.number,
            span: span.clone(),
        };
        let note = serde_json::to_string(&note).expect("a note has only strings and numbers");
        probe.set_own_offsets(&annotated([(&*anchor, *offset, Some(note))]));
    }

    /// After the coordinator has taken the commit: waits for its markers. One behind another
    /// producer's transaction cannot be seen, and is looked for if the leader changes.
    pub fn confirm(&mut self, probe: &Probe) -> Result<(), Error> {
        let spans = std::mem::take(&mut self.prepared);
        let is_open = |span: &Span, stable, epoch| {
            stable == span.first || (stable < span.first && epoch != span.last.epoch)
        };
        if let Some(span) = outlasting(probe, spans.iter().collect(), MARKER_PATIENCE, is_open)? {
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
    pub fn aborted(&mut self) {
        self.prepared.clear();
        self.last.forget_topic_ids();
    }

    /// For a token whose commit is known to have taken effect.
    pub fn verify(&mut self, probe: &Probe, mut token: Token) -> Result<(), Error> {
        token.earlier.append(&mut token.spans);
        self.recover(probe, token).map(drop)
    }

    /// Whether the token's transaction took effect. The producer has fenced its forerunner.
    pub fn recover(&mut self, probe: &Probe, token: Token) -> Result<bool, Error> {
        self.require_none_later(probe, token.number)?;
        self.number = self.number.max(token.number);
        self.last.remember(token.earlier);
        let earlier: Vec<_> = self.last.spans.values().cloned().collect();
        require_kept(probe, &earlier, Duration::ZERO)?;

        let spans = token.spans;
        // A broker that has just started may not know of a topic yet.
        for spans in spans.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            probe.partitions(&spans[0].partition.topic)??;
        }
        let fates = fates(probe, &spans, STABLE_PATIENCE)?;
        require_visible(&spans, &fates)?;
        let first = |wanted| Some(&spans[fates.iter().position(|&fate| fate == wanted)?]);
        let cannot_tell = |why: String| {
            let message = format!("nothing tells whether the last commit took effect: {why}");
            Err(Error::fatal(code::HISTORY_LOST, message))
        };
        let undone = first(Fate::Aborted).or(first(Fate::Unmarked));
        match (first(Fate::Lost), first(Fate::Committed), undone) {
            (Some(span), ..) => return Err(lost(span, Fate::Lost)),
            (_, Some(_), Some(span)) => return Err(lost(span, Fate::Unmarked)),
            (_, None, Some(span)) if token.has_offsets && first(Fate::Aborted).is_none() => {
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

    fn require_none_later(&self, probe: &Probe, number: u64) -> Result<(), Error> {
        let Some(note) = self.note.as_ref().filter(|note| note.number > number) else {
            return Ok(());
        };
        // The next commit may have been begun by a run that died before it could save the token.
        if note.number == number + 1 {
            match fates(probe, std::slice::from_ref(&note.span), STABLE_PATIENCE) {
                Ok(fates) if fates == [Fate::Committed] => {}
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
}

/// A span that still passes `test`, with its partition's last stable offset and leader epoch, once
/// `patience` is over.
fn outlasting<'a>(
    probe: &Probe,
    mut spans: Vec<&'a Span>,
    patience: Duration,
    test: impl Fn(&Span, i64, i32) -> bool,
) -> Result<Option<&'a Span>, Error> {
    let (deadline, mut pause) = (Instant::now() + patience, PAUSES.0);
    while !spans.is_empty() && Instant::now() < deadline {
        std::thread::sleep(pause);
        pause = PAUSES.1.min(pause * 2);
        let partitions: Vec<_> = spans.iter().map(|span| span.partition.clone()).collect();
        let mut ends = probe.ends(&partitions)?.into_iter();
        spans.retain(|span| (ends.next()).is_some_and(|end| test(span, end.offset, end.epoch)));
    }
    Ok(spans.first().copied())
}

/// For spans that were committed. A login that may only write cannot look.
fn require_kept(probe: &Probe, spans: &[Span], patience: Duration) -> Result<Vec<Fate>, Error> {
    let fates = match fates(probe, spans, patience) {
        Err(error) if error.code == code::UNAUTHORIZED => return Ok(Vec::new()),
        fates => fates?,
    };
    for (span, &fate) in spans.iter().zip(&fates) {
        if matches!(fate, Fate::Aborted | Fate::Unmarked | Fate::Lost) {
            return Err(lost(span, fate));
        }
    }
    Ok(fates)
}

fn require_visible(spans: &[Span], fates: &[Fate]) -> Result<(), Error> {
    let Some(place) = fates.iter().position(|&fate| fate == Fate::Hidden) else {
        return Ok(());
    };
    let message = format!(
        "cannot yet tell whether {} are committed: another producer has an open transaction before them",
        spans[place]
    );
    Err(Error::transient(code::UNAVAILABLE, message))
}
