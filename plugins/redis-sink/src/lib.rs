//! The `redis-sink` plugin: adds records to streams or sets them as keys, exactly once.
//!
//! A transaction waits in memory. Its commit is one script, which also counts it in the commit key,
//! so that `recover` can tell whether it took effect.

mod client;
mod commands;
mod settings;

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use penstock_sdk::{
    Batch, Context, Declaration, Error, Record, Result, Sink, TransactionalSink, code,
};

use client::{Arguments, Client};
use commands::Commands;
use settings::Settings;

/// A script holds up every other client, so a commit is due at this size.
const COMMIT_BYTES: usize = 1 << 20;

/// Only a sink with long commits can say when one is due. It need not wait long for that.
const COMMIT_TIME: Duration = Duration::from_millis(10);

const COMMIT: &str = include_str!("commit.lua");

const TYPES: &str = "local kinds = {} \
    for index, key in ipairs(KEYS) do kinds[index] = redis.call('TYPE', key).ok end \
    return table.concat(kinds, ' ')";

struct RedisSink {
    client: Client,
    commands: Commands,
    /// A hash with the fields `commits`, `epoch` and `writer`.
    commit_key: String,
    /// A token is this, a number of commits, and a writer.
    token_prefix: String,
    commits: u64,
    /// Each `recover` raises it, which voids any commit that is still on its way.
    epoch: u64,
    /// Random, since a copy of the state folder would count the same commits.
    writer: u64,
    names: BTreeSet<String>,
    pending: Arguments,
}

impl Sink for RedisSink {
    type Settings = Settings;

    fn open(mut settings: Settings, context: &Context) -> Result<Self> {
        let (url, commands) = (settings.url()?, Commands::new(&settings)?);
        let server = settings.connection.server(&url.host, url.port, context)?;
        let (prefix, database) = (&settings.commit_prefix, url.database()?);
        let commit_key = format!("{prefix}{}:{}", context.instance, context.step);
        let database = database.as_deref().unwrap_or("0");
        let mut sink = Self {
            client: Client::connect(server, &url)?,
            commands,
            token_prefix: format!("redis-sink/1 {database} {commit_key} "),
            commit_key,
            commits: 0,
            epoch: 0,
            writer: RandomState::new().hash_one(()),
            names: BTreeSet::new(),
            pending: Arguments::default(),
        };
        sink.commits = sink.count("HGET", &["commits"])?;
        sink.epoch = sink.count("HGET", &["epoch"])?;
        sink.rehearse()?;
        Ok(sink)
    }

    fn declare(&self) -> Declaration {
        let declaration = match self.commands.is_stream {
            true => Declaration::appends(),
            false => Declaration::overwrites(),
        };
        declaration.long_commits(COMMIT_TIME)
    }

    fn is_due(&self) -> bool {
        self.pending.bytes.len() >= COMMIT_BYTES
    }

    fn key(&mut self, record: Record<'_>) -> Option<Vec<u8>> {
        self.commands.name(record).ok().map(String::into_bytes)
    }

    fn write(&mut self, _: Record<'_>) -> Result<()> {
        Ok(())
    }

    fn end_batch(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut named = Vec::new();
        for (index, record) in Vec::from_iter(batch.records()) {
            match self.commands.name(record) {
                Ok(name) => named.push((index, record, name)),
                Err(error) if error.code == code::INVALID_CONFIG => return Err(error),
                Err(error) => batch.reject(index, error),
            }
        }
        let new = named.iter().map(|it| it.2.as_str());
        let new = new.filter(|name| !self.names.contains(*name)).collect();
        let taken = self.taken_names(new)?;
        for (index, record, name) in named {
            let added = match taken.get(&name) {
                Some(error) => Err(error.clone()),
                None => self.commands.of(record, &name),
            };
            match added {
                Ok(commands) => {
                    for command in commands {
                        self.pending.push(command.count.to_string());
                        self.pending.extend(&command);
                    }
                    self.names.insert(name);
                }
                Err(error) => batch.reject(index, error),
            }
        }
        Ok(())
    }

    /// Nothing counts before `commit`. An idle connection is kept alive.
    fn flush(&mut self) -> Result<()> {
        if self.names.is_empty() {
            self.count("HGET", &["commits"])?;
        }
        Ok(())
    }
}

impl TransactionalSink for RedisSink {
    fn prepare(&mut self) -> Result<Vec<u8>> {
        Ok(format!("{}{} {}", self.token_prefix, self.commits + 1, self.writer).into())
    }

    fn commit(&mut self) -> Result<()> {
        let keys = (1 + self.names.len()).to_string();
        let mut script = Arguments::of(&["EVAL", COMMIT, &keys, &self.commit_key]);
        (std::mem::take(&mut self.names).iter()).for_each(|name| script.push(name));
        script.push(self.commits.to_string());
        script.push(self.epoch.to_string());
        script.push(if self.commands.is_stream {
            "stream"
        } else {
            ""
        });
        script.push(self.writer.to_string());
        script.extend(&std::mem::take(&mut self.pending));
        let why = match self.client.call(&script)?.as_str() {
            "done" => {
                self.commits += 1;
                return Ok(());
            }
            "retyped" => "a key of another type has taken the name of a stream".to_owned(),
            _ => format!("another writer has changed {:?}", self.commit_key),
        };
        Err(Error::transient(code::UNAVAILABLE, why))
    }

    fn abort(&mut self) -> Result<()> {
        (self.names, self.pending) = Default::default();
        self.client.require_connection()
    }

    fn recover(&mut self, token: &[u8]) -> Result<bool> {
        let Some((saved, writer)) = self.read_token(token) else {
            return Err(Error::invalid_config(
                "the last run did not end cleanly, and wrote to another sink, database or \
                 `commit_prefix`; run the pipeline with that once more",
            ));
        };
        self.epoch = self.count("HINCRBY", &["epoch", "1"])?;
        self.commits = self.count("HGET", &["commits"])?;
        if self.commits < saved {
            return Ok(false);
        }
        self.require_last(saved, writer).map(|()| true)
    }

    /// An empty server is no fresh start, since that is what a restart before any snapshot leaves.
    fn verify(&mut self, token: &[u8]) -> Result<()> {
        match self.read_token(token) {
            Some((saved, writer)) => self.require_last(saved, writer),
            None => Ok(()),
        }
    }
}

impl RedisSink {
    /// Runs a command on the commit key.
    fn count(&mut self, command: &str, more: &[&str]) -> Result<u64> {
        let command = Arguments::of(&[&[command, &self.commit_key], more].concat());
        Ok(self.client.call(&command)?.parse().unwrap_or(0))
    }

    /// Has the server queue each kind of command and then drop them, which shows whether it would run
    /// them. A script that was refused one halfway would leave the others done.
    fn rehearse(&mut self) -> Result<()> {
        let key = &self.commit_key;
        let mut commands = vec![
            Arguments::of(&["EVAL", COMMIT, "1", key]),
            Arguments::of(&["HMGET", key, "commits"]),
            Arguments::of(&["HSET", key, "commits", "0"]),
            Arguments::of(&["HINCRBY", key, "epoch", "0"]),
        ];
        // Which names a template will give is not known, and the user may use this one.
        let only_name = self.commands.only_name().map(str::to_owned);
        commands.extend(self.commands.examples(only_name.as_ref().unwrap_or(key))?);
        self.client.call(&Arguments::of(&["MULTI"]))?;
        for command in &commands {
            self.client.call(command)?;
        }
        self.client.call(&Arguments::of(&["DISCARD"]))?;
        self.taken_names(BTreeSet::from_iter(only_name.as_deref()))
            .map(drop)
    }

    /// Those of the names that cannot be streams. It fails if the user may not write one.
    fn taken_names(&mut self, names: BTreeSet<&str>) -> Result<HashMap<String, Error>> {
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        // The server looks at the user's right to each key before it runs a script.
        let script = if self.commands.is_stream { TYPES } else { "" };
        let mut command = Arguments::of(&["EVAL", script, &names.len().to_string()]);
        names.iter().for_each(|name| command.push(name));
        let kinds = self.client.call(&command).map_err(|mut error| {
            if error.code == code::UNAUTHORIZED && self.commands.only_name().is_none() {
                // Under this code the host looks for the record.
                error.code = "key-refused".into();
            }
            error
        })?;
        let kinds = names.into_iter().zip(kinds.split_whitespace());
        let taken = kinds.filter(|(_, kind)| !matches!(*kind, "none" | "stream"));
        let taken = HashMap::from_iter(taken.map(|(name, kind)| {
            let message = format!("the key {name:?} holds a {kind}, and not a stream");
            let error = Error::bad_record(code::INVALID_RECORD, message);
            (
                name.to_owned(),
                error.with_detail("redis.error", "WRONGTYPE"),
            )
        }));
        match self.commands.only_name().and_then(|name| taken.get(name)) {
            Some(error) => Err(Error::invalid_setting("stream", &error.message)),
            None => Ok(taken),
        }
    }

    fn read_token(&self, token: &[u8]) -> Option<(u64, u64)> {
        let rest = str::from_utf8(token).ok()?.strip_prefix(&self.token_prefix);
        let (commits, writer) = rest?.split_once(' ')?;
        commits.parse().ok().zip(writer.parse().ok())
    }

    /// Fails unless that commit is the last one at the server.
    fn require_last(&mut self, saved: u64, writer: u64) -> Result<()> {
        if (self.commits, self.count("HGET", &["writer"])?) == (saved, writer) {
            return Ok(());
        }
        let message = format!(
            "commit {} in {:?} is not this pipeline's last, which is {saved}; the server has lost \
             writes or was flushed, or the state folder is from a backup or has a copy that runs",
            self.commits, self.commit_key
        );
        Err(Error::fatal(code::HISTORY_LOST, message))
    }
}

penstock_sdk::export_transactional_sink!(RedisSink);
