//! Notices messages that the broker had for this pipeline, and has lost.

use penstock_sdk::{Error, Queue, State, code};

use crate::packets::{Message, WINDOW};

/// In the state: that the session was lost, until someone accepts it.
const LOST: &str = "lost";

/// In the state: the last packet id that was read. It is saved ahead of its record, so that it is never
/// behind an acknowledgement.
const LAST: &str = "last packet";

/// Packet ids count from 1 to this, and begin again.
const IDS: u32 = u16::MAX as u32;

pub struct History {
    is_session_lost: bool,
    detects_drops: bool,
    saved: Option<u16>,
    /// On this connection.
    previous: Option<u16>,
}

impl History {
    pub fn new(state: &State, is_session_lost: bool, detects_drops: bool) -> Self {
        let saved = state.get(LAST).and_then(|it| it.try_into().ok());
        Self {
            is_session_lost: is_session_lost || state.get(LOST).is_some(),
            detects_drops,
            saved: saved.map(u16::from_be_bytes),
            previous: None,
        }
    }

    /// The next start finds the new session, so the loss is saved before it is reported. What follows
    /// the error is saved only if a handler lets the pipeline go on.
    pub fn report_session(&mut self, queue: &mut Queue) {
        if std::mem::take(&mut self.is_session_lost) {
            queue.set_state(LOST, Some(b""));
            queue.notify_error(lost("the broker has lost this client's session, with what was queued in it or published since"), None);
            self.accept(queue);
        }
    }

    pub fn accept(&mut self, queue: &mut Queue) {
        self.saved = None;
        queue.set_state(LOST, None);
        queue.set_state(LAST, None);
    }

    /// To be called ahead of each record, with the messages that were read behind it. Mosquitto numbers
    /// a message before it finds the queue full, so a gap is the one trace that a dropped message leaves.
    pub fn follow(&mut self, message: &Message, later: &[Message], queue: &mut Queue) {
        let Some(id) = message.packet_id.filter(|_| self.detects_drops) else {
            return;
        };
        let is_due = match (self.previous, self.saved) {
            (Some(previous), _) => steps(previous, id) == 1,
            (None, Some(saved)) => {
                steps(saved, id) == 1 || (message.is_repeat && steps(id, saved) < WINDOW.into())
            }
            (None, None) => true,
        };
        if let Some(last) = self.previous.or(self.saved).filter(|_| !is_due) {
            let what = format!(
                "the broker dropped messages between the packets {last} and {id}, as they overflowed its \
                 `max_queued_messages`, expired, or were lost in its crash"
            );
            queue.notify_error(lost(&what), None);
        }
        if !is_due || self.previous.is_none() || self.previous == self.saved {
            let mut last = id;
            for next in later.iter().filter_map(|it| it.packet_id) {
                if steps(last, next) != 1 {
                    break;
                }
                last = next;
            }
            self.saved = Some(last);
            queue.set_state(LAST, Some(&last.to_be_bytes()));
        }
        self.previous = Some(id);
    }
}

fn steps(from: u16, to: u16) -> u32 {
    (u32::from(to) + IDS - u32::from(from)) % IDS
}

fn lost(what: &str) -> Error {
    Error::fatal(code::HISTORY_LOST, what)
        .with_advice("to go on without them, run `penstock source FILE accept-loss`")
}
