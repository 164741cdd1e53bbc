//! A source that reads the model's records, and may lose a topic to its group and get it back.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use penstock_core::queue::Mark;
use penstock_core::*;

use crate::plugins::flawed;
use crate::world::{Instance, World};

pub fn plugin(instance: Instance) -> Plugin<dyn Source> {
    let (queue, next, is_within) = Default::default();
    Plugin::source(
        "reader",
        Reader {
            instance,
            queue,
            next,
            is_within,
        },
    )
}

struct Reader {
    instance: Instance,
    queue: Option<Queue>,
    /// For each topic, the least number that is yet to be read.
    next: BTreeMap<String, u8>,
    /// It has begun a transaction, and not ended it.
    is_within: bool,
}

/// Records of one topic, and where transactions begin and end among them.
struct Gathered(Batch, Vec<Mark>);

impl Gathered {
    fn mark(&mut self, begins: bool) {
        let after = self.0.len() as u32;
        self.1.push(Mark { after, begins });
    }

    /// Hands them over, and goes on with `topic`.
    fn flush(&mut self, queue: &Queue, topic: &str) -> Result<(), Error> {
        match std::mem::replace(self, Self(Batch::new(topic), Vec::new())) {
            Self(batch, marks) if marks.is_empty() => queue.consume_now(batch),
            Self(batch, marks) => queue.consume_marked(batch, &marks),
        }
    }
}

/// At times gives up a topic. One that comes back goes on at the group's offset.
fn rebalance(world: &mut World, queue: &Queue, next: &mut BTreeMap<String, u8>) {
    if world.pending_offsets.is_none() && world.rng.bool() {
        for topic in std::mem::take(&mut world.run.away) {
            let offset = world.offsets.get(&topic).copied();
            next.insert(topic, offset.unwrap_or(0));
        }
    }
    if world.run.revocations_left == 0 || world.rng.u8(..5) > 0 {
        return;
    }
    let topic = world.rng.char('a'..='b').to_string();
    queue.revoke(&topic);
    if next.get(&topic) > world.offsets.get(&topic) {
        world.meet(match world.model.transactional {
            _ if world.run.retrying.as_ref() == Some(&topic) => "revoked during a read retry",
            true if world.pending_offsets.is_some() => "revoked during a commit",
            true => "revoked in a transaction",
            false => "revoked without transactions",
        });
    }
    world.ever_revoked = true;
    world.run.revocations_left -= 1;
    world.run.revoked.insert(topic.clone());
    world.run.away.insert(topic);
}

#[async_trait]
impl Source for Reader {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        resume: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        let mut world = self.instance.enter();
        world.weather()?;
        world.run.retrying = None;
        self.queue = Some(queue);
        if std::mem::take(&mut self.is_within) {
            world.meet("transaction: source closed in the middle");
        }
        self.next = world.offsets.clone();
        self.next
            .retain(|topic, _| world.run.revoked.contains(topic));
        for (topic, id) in resume {
            self.next.insert(topic.clone(), id.as_bytes()[0] + 1);
        }
        let mut abilities = Abilities::default().with_resume();
        (abilities.seek, abilities.cumulative_ack) = (world.seeks, world.cumulative);
        Ok(abilities)
    }

    async fn pump(&mut self, room: u64) -> Result<Progress, Error> {
        self.instance.work().await;
        let (world, queue) = (&mut *self.instance.enter(), self.queue.as_ref().unwrap());
        world.weather()?;
        rebalance(world, queue, &mut self.next);
        let mut left = if room > 0 { world.rng.usize(1..20) } else { 0 };
        let mut gathered = Gathered(Batch::new(""), Vec::new());
        for (number, name) in (0..).zip(&world.model.records) {
            let topic = &name[..1];
            if self.next.get(topic) > Some(&number) || world.run.away.contains(topic) {
                continue;
            }
            let flaw = world.model.flaw("source", name);
            let transaction = world.model.transaction_of(number);
            if left > 0
                && !self.is_within
                && let Some(transaction) = &transaction
            {
                self.is_within = true;
                gathered.mark(true);
                if transaction.start < number && flaw.is_some() {
                    world
                        .met
                        .insert("transaction: read again from the middle".into());
                }
            }
            if left == 0 || topic != gathered.0.topic() || flaw.is_some() {
                gathered.flush(queue, topic)?;
            }
            if left == 0 {
                return Ok(match world.rng.u8(..12) {
                    0 => Progress::Idle(Duration::from_secs(4)),
                    1..4 => Progress::Idle(Duration::ZERO),
                    _ => Progress::More,
                });
            }
            left -= 1;
            self.next.insert(topic.to_owned(), number + 1);
            let record = world.model.record(name);
            if flaw.is_some() {
                let (topic, id) = (topic.to_owned(), MessageId::from_bytes([number]));
                queue.notify_error(flawed(), Some(Message { topic, id, record }))?;
            } else {
                gathered.0.push([number], &record);
            }
            if transaction.is_some_and(|it| it.end == number + 1) {
                self.is_within = false;
                gathered.mark(false);
            }
        }
        gathered.flush(queue, "")?;
        Ok(
            match world.run.away.is_empty() && world.run.revocations_left == 0 {
                true => Progress::Finished,
                false => Progress::Idle(Duration::from_millis(5)),
            },
        )
    }

    async fn seek(&mut self, positions: &[(String, Position)]) -> Vec<Result<(), Error>> {
        let mut world = self.instance.enter();
        world.run.retrying = None;
        let seek = |(topic, position): &(String, Position)| {
            world.weather()?;
            if world.run.away.contains(topic) {
                return Err(Error::not_owned(topic));
            }
            let Position::At(id) = position else {
                unreachable!("a retry seeks to its record")
            };
            self.next.insert(topic.clone(), id.as_bytes()[0]);
            self.is_within = false;
            Ok(())
        };
        positions.iter().map(seek).collect()
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        let mut world = self.instance.enter();
        for (topic, id) in ids {
            let number = id.as_bytes()[0];
            world.check_acknowledged(format!("{topic}:{number}"));
            // A sink with transactions commits the offsets itself.
            if !world.model.transactional {
                world.offsets.insert(topic.clone(), number + 1);
            }
        }
        vec![Ok(()); ids.len()]
    }
}
