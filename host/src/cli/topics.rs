//! `produce` and `consume`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context as _, bail};
use penstock_core::queue::{Item, Reader};
use penstock_core::text::{json_line, printable};
use penstock_core::{
    Batch, Context, Message, MessageId, Progress, Purpose, RecordJson, Sink, Size, Source, code,
};
use penstock_store::topic::{
    LARGEST_RECORD, SinkSettings, SourceSettings, TopicSink, TopicSource, check_name,
};
use serde::Serialize;

use super::args::{Consume, Options, Produce};
use super::input::{Chunk, Flags, Lines};
use super::{Exit, say, stop_signal};
use crate::config::ConfigError;

/// Read and printed at a time.
const CHUNK_BYTES: usize = 4 << 20;

fn context(command: &str) -> Context {
    // No pipeline can have this name, so a topic sink's token is never overwritten from here.
    Context::new(
        &format!("penstock/{command}"),
        command,
        "",
        Purpose::Program,
    )
}

pub(super) async fn produce(
    options: &Options,
    Produce {
        topic,
        max_record_bytes,
    }: Produce,
) -> anyhow::Result<Exit> {
    check_name(&topic).map_err(ConfigError)?;
    let limit = max_record_bytes.as_u64();
    if limit > LARGEST_RECORD {
        return Err(ConfigError("--max-record-bytes can be at most 256MiB".into()).into());
    }
    let settings = SinkSettings {
        topic: topic.clone(),
        create: true,
        max_record_bytes: Size(u64::MAX),
        retention_bytes: None,
        retention_age: None,
    };
    let mut sink = TopicSink::new(settings, options.host_in(Path::new(""))?.state);
    sink.open(&context("produce")).await?;

    let flags = Flags {
        json: "--json",
        limit: Some("--max-record-bytes"),
    };
    let (mut lines, mut appended) = (Lines::new(tokio::io::stdin(), limit, flags), 0);
    loop {
        // Whatever has arrived is committed before we wait for more.
        let Chunk { records, more } = lines.chunk(options.json).await;
        if !records.is_empty() {
            let mut batch = Batch::new("");
            records
                .iter()
                .for_each(|(_, record)| batch.push([], record));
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
    say(&printable(&format!(
        "records appended to {topic}: {appended}"
    )));
    Ok(Exit::Done)
}

pub(super) async fn consume(
    options: &Options,
    Consume {
        topics,
        subscription,
        follow,
        limit,
    }: Consume,
) -> anyhow::Result<Exit> {
    for name in topics.iter().chain(&subscription) {
        check_name(name).map_err(ConfigError)?;
    }
    let state = options.host_in(Path::new(""))?.state;
    if state.existing().await?.is_none() {
        bail!(
            "there are no topics in {}; name the state folder with --state",
            state.path.display()
        );
    }
    let settings = SourceSettings {
        topic: None,
        topics,
        anonymous: subscription.is_none(),
        subscription,
        start: Default::default(),
        follow,
        create: false,
    };
    let (mut source, queue, stop) = (
        TopicSource::new(settings, state),
        Reader::default(),
        stop_signal()?,
    );
    source
        .open(
            &context("consume"),
            queue.open(BTreeMap::new()),
            &BTreeMap::new(),
        )
        .await?;

    let (mut left, mut exit) = (limit.unwrap_or(u64::MAX), Exit::Done);
    while left > 0 && !stop.is_cancelled() {
        let progress = match source.pump(CHUNK_BYTES as u64).await {
            Err(error) if error.code == code::HISTORY_LOST => {
                say(&printable(&format!(
                    "error: {}",
                    error.message.split(';').next().unwrap_or_default()
                )));
                exit = Exit::Failed;
                Progress::More
            }
            progress => progress?,
        };
        let printed =
            print_queued(&queue, options.json, &mut left).context("cannot write the records")?;
        source
            .acknowledge_cumulative(&printed)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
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
    #[derive(Serialize)]
    struct Line {
        topic: String,
        position: String,
        id: MessageId,
        #[serde(flatten)]
        record: RecordJson,
    }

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
                write!(
                    out,
                    "{}",
                    json_line(&Line {
                        topic,
                        position: TopicSource::display_id(&id),
                        id,
                        record: record.into()
                    })
                )?;
            } else if terminal {
                write!(out, "{}", printable(&String::from_utf8_lossy(value)))?;
            } else {
                out.write_all(value)?;
            }
            out.write_all(b"\n")?;
        }
        *left -= batch.len() as u64;
        printed.push((
            batch.topic().to_owned(),
            MessageId::from_bytes(batch.get(batch.len() - 1).id()),
        ));
    }
    out.flush()?;
    Ok(printed)
}
