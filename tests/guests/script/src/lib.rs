//! Plays `items` on the topic `script`. An item's id is its number, from 1.
//!
//! `?VALUE` is a failing record, `!CODE` a transient error of the whole source, and `*CODE` such an
//! error that never passes. Anything else is a record. It resumes, and cannot seek.

use penstock_sdk::*;

const TOPIC: &str = "script";

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Script {
    items: Vec<String>,
    #[serde(skip)]
    id: [u8; 1],
}

impl SourceBase for Script {
    type Settings = Self;

    fn open(settings: Self, _: &Context, resume: Resume) -> Result<Self> {
        let id = resume.get(TOPIC).map_or([0], |id| [id[0]]);
        Ok(Self { id, ..settings })
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        id.len() == 1
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn display_id(id: &[u8]) -> String {
        format!("item {}", id.first().unwrap_or(&0))
    }
}

impl Source for Script {
    fn read(&mut self) -> Result<Next<'_>> {
        let Some(item) = self.items.get(usize::from(self.id[0])) else {
            return Ok(Next::Finished);
        };
        if let Some(code) = item.strip_prefix('*') {
            return Err(Error::transient(code, "it will not pass"));
        }
        self.id[0] += 1;
        if let Some(code) = item.strip_prefix('!') {
            return Err(Error::transient(code, "it may pass"));
        }
        let record = |value| Record::new(TOPIC, &self.id, str::as_bytes(value));
        Ok(match item.strip_prefix('?') {
            Some(value) => Next::Failed(
                Error::bad_record("unreadable", "as scripted"),
                record(value),
            ),
            None => Next::Record(record(item)),
        })
    }
}

/// Goes on behind an error in the same turn, as a source with a background connection would.
impl PushSource for Script {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        while queue.has_room() {
            let endless = self
                .items
                .get(usize::from(self.id[0]))
                .is_some_and(|item| item.starts_with('*'));
            match self.read() {
                Ok(Next::Record(record)) => queue.consume(record),
                Ok(Next::Failed(error, record)) => queue.notify_error(error, Some(record)),
                Ok(_) => return Ok(Progress::Finished),
                Err(error) if endless => return Err(error),
                Err(error) => queue.notify_error(error, None),
            }
        }
        Ok(Progress::More)
    }
}

impl BatchPushSource for Script {
    type Task = ();

    fn discover(&mut self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn topic(_: &()) -> &str {
        TOPIC
    }

    fn prepare(&mut self, _: &mut ()) -> Result<()> {
        Ok(())
    }

    fn push(&mut self, _: &mut (), queue: &mut Queue) -> Result<Progress> {
        PushSource::push(self, queue)
    }

    fn done(&mut self, _: &()) -> Result<()> {
        eprintln!("the task is done");
        Ok(())
    }
}
