//! The name and the commands of each record.

use penstock_sdk::template::Router;
use penstock_sdk::template::escape::verbatim;
use penstock_sdk::{Error, Record, Result, code};

use crate::client::Arguments;
use crate::settings::Settings;

/// A script can pass about 8,000 arguments to a command.
const MAX_HEADERS: usize = 1000;

pub struct Commands {
    pub is_stream: bool,
    router: Router,
    commit_prefix: String,
    /// In milliseconds.
    ttl: Option<String>,
    max_length: Option<String>,
}

impl Commands {
    pub fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            is_stream: settings.stream.is_some(),
            router: Router::new(settings.name()?, verbatim, settings.max_destinations),
            commit_prefix: settings.commit_prefix.clone(),
            ttl: settings.ttl.map(|ttl| ttl.0.as_millis().to_string()),
            max_length: settings.max_length.map(|length| length.to_string()),
        })
    }

    pub fn only_name(&self) -> Option<&str> {
        self.router.template().constant()
    }

    pub fn name(&mut self, record: Record<'_>) -> Result<String> {
        let mut name = String::new();
        match self.is_stream {
            true => name += self.router.route(&record)?,
            // Keys are many by nature, so they are not counted.
            false => (self.router.template()).render(&record, verbatim, &mut name)?,
        }
        match name.starts_with(&self.commit_prefix) {
            true => Err(invalid(
                "its name in Redis would start with `commit_prefix`",
            )),
            false => Ok(name),
        }
    }

    pub fn of(&self, record: Record<'_>, name: &str) -> Result<Vec<Arguments>> {
        if self.is_stream {
            let expiry = (self.ttl.iter()).map(|ttl| Arguments::of(&["PEXPIRE", name, ttl]));
            return Ok([self.entry(record, name)?]
                .into_iter()
                .chain(expiry)
                .collect());
        }
        let Some(value) = record.value() else {
            return Ok(vec![Arguments::of(&["DEL", name])]);
        };
        let mut set = Arguments::of(&["SET", name]);
        set.push(value);
        if let Some(ttl) = &self.ttl {
            set.extend(&Arguments::of(&["PX", ttl]));
        }
        Ok(vec![set])
    }

    /// One of each kind.
    pub fn examples(&self, name: &str) -> Result<Vec<Arguments>> {
        let mut all = self.of(Record::new("", b"", b""), name)?;
        all.push(match self.is_stream {
            true => Arguments::of(&["TYPE", name]),
            false => Arguments::of(&["DEL", name]),
        });
        Ok(all)
    }

    fn entry(&self, record: Record<'_>, name: &str) -> Result<Arguments> {
        if record.key().is_none() && record.value().is_none() {
            return Err(invalid("it has neither a key nor a value"));
        }
        if record.headers().len() > MAX_HEADERS {
            return Err(invalid(&format!("it has over {MAX_HEADERS} headers")));
        }
        let mut add = match &self.max_length {
            Some(length) => Arguments::of(&["XADD", name, "MAXLEN", "~", length, "*"]),
            None => Arguments::of(&["XADD", name, "*"]),
        };
        let mut field = |name: &str, content: Option<&[u8]>| {
            if let Some(content) = content {
                add.push(name);
                add.push(content);
            }
        };
        field("key", record.key());
        field("value", record.value());
        for (name, content) in record.headers().iter() {
            field(&format!("headers.{name}"), content);
        }
        Ok(add)
    }
}

fn invalid(why: &str) -> Error {
    Error::bad_record(code::INVALID_RECORD, why)
}
