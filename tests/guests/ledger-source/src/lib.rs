//! Gives the numbers from 1 on the topic `ledger`, in transactions, each with a schema.

use std::time::Duration;

use penstock_sdk::schema::{Field, Schema, SchemaId, Type};
use penstock_sdk::*;

const TOPIC: &str = "ledger";

/// In the state, where it takes the place of the setting.
const UNTIL: &str = "until";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    count: u64,
    /// The records of one transaction.
    each: u64,
    /// So many spaces follow each number.
    #[serde(default)]
    padding: usize,
    /// It is idle after this number, and a second behind for each that is left.
    until: Option<u64>,
    /// Each instance crashes before this number, unless it began with that transaction.
    crashes_at: Option<u64>,
    /// The name of the schema's one field.
    #[serde(default)]
    field: String,
}

struct Ledger {
    settings: Settings,
    schema: SchemaId,
    first: u64,
    last: u64,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.try_into().map_or(0, u64::from_be_bytes)
}

impl SourceBase for Ledger {
    type Settings = Settings;

    const COMMANDS: &[Command] = &[
        Command {
            name: "until",
            usage: "NUMBER",
            summary: "Read up to this number",
            destructive: false,
        },
        Command {
            name: "wipe",
            usage: "",
            summary: "Forget what was read",
            destructive: true,
        },
    ];

    fn open(settings: Settings, _: &Context, resume: Resume) -> Result<Self> {
        let last = resume.get(TOPIC).map_or(0, |id| number(id));
        Ok(Self {
            schema: Schema::new(vec![Field::new(&settings.field, Type::Int64)]).register(),
            settings,
            first: last + 1,
            last,
        })
    }

    fn abilities(&self) -> Abilities {
        Abilities::default().resume()
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        id.len() == 8
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn run_command(&mut self, name: &str, words: &[String], queue: &mut Queue) -> Result<String> {
        if name == "wipe" {
            queue.forget(TOPIC);
            return Ok(format!("wiped at {}", self.last));
        }
        let until = words.first().and_then(|word| word.parse::<u64>().ok());
        let until = until.ok_or_else(|| Error::invalid_config("give a number"))?;
        queue.set_state(UNTIL, Some(&until.to_be_bytes()));
        Ok(format!("reading from {} to {until}", self.last))
    }

    fn display_id(id: &[u8]) -> String {
        format!("number {}", number(id))
    }
}

impl PushSource for Ledger {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let Settings { count, each, .. } = self.settings;
        queue.state().check_origin(TOPIC, "the ledger")?;
        let saved = queue.state().get(UNTIL).map(|bytes| number(&bytes));
        let until = saved.or(self.settings.until).unwrap_or(count).min(count);
        let (headers, mut value) = ([self.schema.header()], String::new());
        while queue.has_room() && self.last < until {
            if self.last.is_multiple_of(each) || self.last + 1 == self.first {
                queue.begin_transaction();
            }
            self.last += 1;
            if Some(self.last) == self.settings.crashes_at && self.last - self.first >= each {
                queue.flush();
                panic!("in the middle of a transaction");
            }
            value.replace_range(.., &self.last.to_string());
            value.extend(std::iter::repeat_n(' ', self.settings.padding));
            let id = self.last.to_be_bytes();
            queue.consume(Record::new(TOPIC, &id, value.as_bytes()).with_headers(&headers));
            if self.last.is_multiple_of(each) {
                queue.end_transaction();
            }
        }
        queue.report_lag(Duration::from_secs(count - self.last));
        queue.report_tasks((self.last < count).then(|| TaskProgress {
            name: "snapshot of \"ledger\"".into(),
            done: self.last,
            total: Some(count),
        }));
        Ok(match self.last {
            last if last == count => Progress::Finished,
            last if last < until => Progress::More,
            _ => Progress::Idle(Duration::from_millis(20)),
        })
    }
}

export_push_source!(Ledger);
