//! `produce` and `consume`.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context as _, bail};
use clap::Args;
use penstock_core::queue::{Item, Reader};
use penstock_core::text::{json_line, printable};
use penstock_core::{
    Batch, Context, Message, MessageId, Plugin, Progress, Purpose, RecordJson, Sink, Size, Source,
    code,
};
use penstock_store::topic::{
    LARGEST_RECORD, SinkSettings, SourceSettings, TopicSink, TopicSource, check_name,
};
use serde::Serialize;

use super::input::{Chunk, Flags, Lines};
use super::options::{Options, no_state};
use super::terminal::{Exit, say, stop_signal};
use crate::config::ConfigError;
use crate::source_session::SourceSession;

/// Read and printed at a time.
const CHUNK_BYTES: u64 = 4 << 20;

#[derive(Args)]
pub(super) struct Produce {
    /// It is created if it is missing. With --json, each line is a record as `consume --json` prints it
    topic: String,
    /// The longest line that is taken
    #[arg(long, value_name = "SIZE", default_value = "8MiB")]
    max_record_bytes: bytesize::ByteSize,
}

#[derive(Args)]
pub(super) struct Consume {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Go on from this subscription's place, and move it. Without one, all is read and nothing saved
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// Wait for more records, rather than end after the last
    #[arg(long)]
    follow: bool,
    /// End after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

#[derive(Serialize)]
struct Line {
    topic: String,
    position: String,
    id: MessageId,
    #[serde(flatten)]
    record: RecordJson,
}

fn context(command: &str) -> Context {
    // No pipeline can have this name, so a topic sink's token is never overwritten from here.
    let pipeline = format!("penstock/{command}");
    Context::new(&pipeline, command, "", Purpose::Program)
}

pub(super) async fn produce(options: &Options, args: Produce) -> anyhow::Result<Exit> {
    let (topic, limit) = (args.topic, args.max_record_bytes.as_u64());
    check_name(&topic).map_err(ConfigError::new)?;
    if limit > LARGEST_RECORD {
        bail!(ConfigError::new("--max-record-bytes can be at most 256MiB"));
    }
    let settings = SinkSettings {
        // A name, and never a template.
        topic: topic.replace('{', r#"{{ "{" }}"#),
        max_destinations: 1,
        create: true,
        max_record_bytes: Size(u64::MAX),
        retention_bytes: None,
        retention_age: None,
    };
    let mut sink = TopicSink::new(settings, options.host()?.state);
    sink.open(&context("produce")).await?;

    let flags = Flags {
        json: "--json",
        limit: Some("--max-record-bytes"),
    };
    let (mut lines, mut appended) = (Lines::new(tokio::io::stdin(), limit, flags), 0);
    loop {
        // Whatever has arrived is committed before we wait for more.
        let Chunk { records, more } = lines.chunk(|line| line.record(options.json)).await;
        if !records.is_empty() {
            let mut batch = Batch::new("");
            records.iter().for_each(|(_, it)| batch.push([], it));
            sink.write(&batch).await?;
            sink.commit().await?;
            appended += batch.len();
        }
        match more {
            Ok(true) => {}
            Ok(false) => break,
            Err(why) => {
                bail!("{why}. The {appended} records before it were appended, and none after")
            }
        }
    }
    say(format!("records appended to {topic}: {appended}"));
    Ok(Exit::Done)
}

pub(super) async fn consume(options: &Options, args: Consume) -> anyhow::Result<Exit> {
    for name in args.topics.iter().chain(&args.subscription) {
        check_name(name).map_err(ConfigError::new)?;
    }
    let state = options.host()?.state;
    (state.existing().await?).with_context(|| no_state("are no topics", &state))?;
    let settings = SourceSettings {
        topic: None,
        topics: args.topics,
        anonymous: args.subscription.is_none(),
        subscription: args.subscription,
        start: Default::default(),
        follow: args.follow,
        create: false,
    };
    let stop = stop_signal()?;
    let source = Plugin::source("topic", TopicSource::new(settings, state));
    let mut session = SourceSession::open(source, &context("consume")).await?;
    let (source, queue) = (&mut session.source.code, &session.queue);

    let (mut left, mut exit) = (args.limit.unwrap_or(u64::MAX), Exit::Done);
    while left > 0 && !stop.is_cancelled() {
        let progress = match source.pump(CHUNK_BYTES).await {
            Err(error) if error.code == code::HISTORY_LOST => {
                let loss = error.message.split(';').next().unwrap_or_default();
                say(format!("error: {loss}"));
                exit = Exit::Failed;
                Progress::More
            }
            progress => progress?,
        };
        let printed =
            print_queued(queue, options.json, &mut left).context("cannot write the records")?;
        let outcomes = source.acknowledge_cumulative(&printed).await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        match progress {
            Progress::More => {}
            Progress::Idle(time) => tokio::time::sleep(time).await,
            Progress::Finished => break,
        }
    }
    Ok(exit)
}

/// Gives the last id of each run of records that is now out of this process.
fn print_queued(
    queue: &Reader,
    json: bool,
    left: &mut u64,
) -> io::Result<Vec<(String, MessageId)>> {
    let terminal = io::stdout().is_terminal();
    let (mut out, mut printed) = (BufWriter::new(io::stdout().lock()), Vec::new());
    while let Some(entry) = queue.try_next().filter(|_| *left > 0) {
        let batch = match entry.item {
            Item::Records(batch) => batch.slice(0..(*left).min(batch.len() as u64) as usize),
            Item::Advance(topic, id) => {
                printed.push((topic.to_string(), id));
                continue;
            }
            _ => continue,
        };
        for record in batch.iter() {
            let value = record.value().unwrap_or_default();
            if json {
                let Message { topic, id, record } = record.to_message();
                let line = Line {
                    topic,
                    position: TopicSource::display_id(&id),
                    id,
                    record: record.into(),
                };
                out.write_all(json_line(&line).as_bytes())?;
            } else if terminal {
                write!(out, "{}", printable(&String::from_utf8_lossy(value)))?;
            } else {
                out.write_all(value)?;
            }
            out.write_all(b"\n")?;
        }
        *left -= batch.len() as u64;
        let last = MessageId::from_bytes(batch.get(batch.len() - 1).id());
        printed.push((batch.topic().to_owned(), last));
    }
    out.flush()?;
    Ok(printed)
}
