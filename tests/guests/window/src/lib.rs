//! Puts its number among all before each value, and holds the record back if it is given a `tick`.

use std::time::Duration;

use penstock_sdk::{
    Context, Error, Output, Period, Record, Records, Released, Result, Store, Transform,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    tick: Option<Period>,
    /// A value that is rejected once it has been counted.
    rejects: Option<String>,
    /// A value on which it then crashes.
    crashes: Option<String>,
    /// For the conformance check.
    fault: Option<String>,
}

struct Window {
    settings: Settings,
    store: Store,
    count: u64,
    held: Vec<Vec<u8>>,
}

impl Window {
    fn has(&self, fault: &str) -> bool {
        self.settings.fault.as_deref() == Some(fault)
    }
}

impl Transform for Window {
    type Settings = Settings;

    fn open(settings: Settings, context: &Context) -> Result<Self> {
        let store = context.store();
        let count = store
            .get("count")
            .map_or(0, |it| u64::from_be_bytes(it.try_into().unwrap()));
        Ok(Self {
            settings,
            store,
            count,
            held: Vec::new(),
        })
    }

    fn begin_batch(&mut self, records: Records<'_>) -> Result<()> {
        if self.has("writes-for-no-record") {
            self.store.set("size", &records.iter().len().to_be_bytes());
        }
        Ok(())
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        self.count += 1;
        if !self.has("counts-in-memory") {
            self.store.set("count", &self.count.to_be_bytes());
        }
        let value = String::from_utf8_lossy(record.value().unwrap_or_default());
        assert_ne!(self.settings.crashes.as_deref(), Some(&*value));
        if self.settings.rejects.as_deref() == Some(&value) {
            return Err(Error::bad_record("unwanted", "it is rejected"));
        }
        let line = format!("{} {value}", self.count).into_bytes();
        match self.settings.tick {
            None => output.emit(record.with_value(Some(&line))),
            Some(_) if self.has("holds-in-memory") => self.held.push(line),
            Some(_) => self.store.set(&format!("held/{:020}", self.count), &line),
        }
        Ok(())
    }

    fn tick_interval(&self) -> Option<Duration> {
        self.settings.tick.map(|it| it.0)
    }

    fn tick(&mut self, output: &mut Released) -> Result<()> {
        self.held
            .drain(..)
            .for_each(|line| output.emit(Record::new("", &[], &line)));
        for (key, line) in self.store.scan("held/") {
            output.emit(Record::new("", &[], &line));
            if !self.has("keeps-what-it-gave") {
                self.store.remove(&key);
            }
            if output.is_full() {
                break;
            }
        }
        Ok(())
    }
}

penstock_sdk::export_transform!(Window);
