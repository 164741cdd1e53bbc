use penstock_sdk::{
    Abilities, Backlog, Context, Error, Position, Progress, PushSource, Queue, Record, Result,
    Resume, SourceBase, Topic, code,
};

const TOPIC: &str = "numbers";

/// What the ids are positions in. A real source asks its server, as for a cluster's or a table's id.
const ORIGIN: &str = "the natural numbers";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// The last number to make.
    count: u64,
}

struct Plugin {
    count: u64,
    last: u64,
}

/// Ids compare bytewise, so a counter must be big-endian.
fn number(id: &[u8]) -> u64 {
    id.try_into().map_or(0, u64::from_be_bytes)
}

impl SourceBase for Plugin {
    type Settings = Settings;

    fn open(Settings { count }: Settings, _: &Context, resume: Resume) -> Result<Self> {
        let last = resume.get(TOPIC).map_or(0, |id| number(id));
        Ok(Self { count, last })
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume().seek()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        id.len() == 8
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        let backlog = Backlog::Records(self.count.saturating_sub(self.last));
        Ok(vec![Topic::new(TOPIC).with_backlog(backlog)])
    }

    fn seek(&mut self, _: &str, position: &Position, queue: &mut Queue) -> Result<()> {
        queue.state().check_origin(TOPIC, ORIGIN)?;
        self.last = match position {
            Position::Earliest => 0,
            Position::Latest => self.count,
            Position::At(id) => number(id).saturating_sub(1),
            Position::After(id) => number(id),
            Position::Time(_) => return Err(Error::fatal(code::UNSUPPORTED, "it has no times")),
        };
        queue.advance(TOPIC, &self.last.to_be_bytes());
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        format!("number {}", number(id))
    }
}

impl PushSource for Plugin {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        queue.state().check_origin(TOPIC, ORIGIN)?;
        while self.last < self.count {
            if !queue.has_room() {
                return Ok(Progress::More);
            }
            self.last += 1;
            let (id, value) = (self.last.to_be_bytes(), format!(r#"{{"n":{}}}"#, self.last));
            queue.consume(Record::new(TOPIC, &id, value.as_bytes()));
        }
        Ok(Progress::Finished)
    }
}

penstock_sdk::export_push_source!(Plugin);

#[cfg(test)]
mod tests {
    use penstock_sdk::testing::{self, Event, SourceRunner, json};

    use super::*;

    #[test]
    fn goes_on_after_the_saved_id() {
        let resume = Resume::from([(TOPIC.to_owned(), 2_u64.to_be_bytes().to_vec())]);
        let (settings, context) = (json!({ "count": 3 }), testing::context(&[]));
        let mut source = SourceRunner::<Plugin>::push(settings, &context, resume).unwrap();
        let third = Record::new(TOPIC, &3_u64.to_be_bytes(), br#"{"n":3}"#).to_message();
        assert_eq!(source.drain(), [Event::Record(third)]);
    }
}
