//! Makes `record 1` to `record COUNT`, unless it is told to misbehave.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use exports::penstock::plugin::source::{
    Abilities, Guest, Outcomes, Position, Progress, TopicState,
};
use exports::penstock::plugin::{input, locations};
use mischief::types::{Cause, Context, Error, MessageId};
use mischief::{Act, batch, settings};
use penstock::plugin::queue;

mischief::guest!(Rogue, "declared-source-plugin");

const RECORDS_PER_TURN: usize = 1000;

/// The number of the last record added.
static LAST: AtomicU64 = AtomicU64::new(0);

impl Guest for Rogue {
    fn open(context: Context, resume: Vec<(String, MessageId)>) -> Result<Abilities, Error> {
        LAST.store(resume.first().map_or(0, |(_, id)| number(id)), Relaxed);
        mischief::open(&context).map(|()| Abilities::RESUME | Abilities::CUMULATIVE_ACK)
    }

    fn pump(room: u64) -> Result<Progress, Error> {
        let first = LAST.load(Relaxed) + 1;
        if first > settings().count {
            return Ok(Progress::Finished);
        } else if room == 0 {
            return Ok(Progress::Idle(1000));
        }
        let numbers = (first..=settings().count).take(RECORDS_PER_TURN);
        let records: Vec<_> = numbers.map(|n| (n, format!("record {n}"))).collect();
        let mut turn = batch(topic(), &records);
        match mischief::meet(mischief::values(&turn))? {
            Some(Act::MalformedBatch) => mischief::malform(&mut turn),
            Some(Act::FallingIds) => queue::consume(&turn),
            Some(Act::NewestFirst) => {
                for record in records[1..].rchunks(1) {
                    queue::consume(&batch(topic(), record));
                }
                turn = batch(topic(), &records[..1]);
            }
            Some(Act::LongTopic) => turn.topic = "t".repeat(1 << 20),
            Some(Act::IgnoreRoom) => (first..u64::MAX)
                .for_each(|n| queue::consume(&batch(topic(), &[(n, "x".repeat(1 << 16))]))),
            Some(Act::FloodErrors) => (0..u64::MAX).for_each(|n| {
                queue::notify_error(&mischief::error(Cause::Transient, "unavailable", n), None);
            }),
            _ => {}
        }
        queue::consume(&turn);
        LAST.fetch_add(records.len() as u64, Relaxed);
        Ok(Progress::More)
    }

    fn topics() -> Result<Vec<TopicState>, Error> {
        Ok(vec![TopicState {
            name: topic().into(),
            last_id: None,
            backlog: None,
        }])
    }

    fn seek(_: Vec<(String, Position)>) -> Outcomes {
        unreachable!("this source does not claim to seek")
    }

    fn acknowledge(ids: Vec<(String, MessageId)>) -> Outcomes {
        acknowledged("singly", &ids)
    }

    fn acknowledge_cumulative(ids: Vec<(String, MessageId)>) -> Outcomes {
        acknowledged("through", &ids)
    }

    fn display_id(id: MessageId) -> String {
        format!("number {}", number(&id))
    }

    fn close() {}
}

impl input::Guest for Rogue {
    fn declare() -> input::Declaration {
        input::Declaration {
            unordered: settings().unordered,
            offsets: settings().offsets,
            details: Vec::new(),
        }
    }
}

impl locations::Guest for Rogue {
    fn locate(config: String) -> Vec<locations::Location> {
        let location = |uri| locations::Location {
            setting: "location".into(),
            uri,
        };
        Vec::from_iter(mischief::locate(&config).into_iter().map(location))
    }
}

fn topic() -> &'static str {
    settings().topic.as_deref().unwrap_or("numbers")
}

fn acknowledged(how: &str, ids: &[(String, MessageId)]) -> Outcomes {
    mischief::pass("acknowledge");
    for (_, id) in ids {
        mischief::tell(&format!("acknowledged {how} {}", number(id)));
    }
    vec![Ok(()); ids.len()]
}

fn number(id: &[u8]) -> u64 {
    u64::from_be_bytes(id.try_into().expect("an id has eight bytes"))
}
