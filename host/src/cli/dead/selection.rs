//! How the commands choose letters, and show them.

use std::io;
use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use penstock_core::text::{excerpt, printable};
use penstock_core::{Letter, Stage};
use penstock_store::{Filter, Store};

use crate::cli::options::{Options, one_of};

/// Keeps a letter's record to one line of a terminal.
const EXCERPT_CHARACTERS: usize = 72;

/// A flag that is repeated allows any of its values.
#[derive(Args)]
pub(super) struct Selection {
    pub file: PathBuf,
    /// Only the letter with this number
    #[arg(long, value_name = "N")]
    letter: Vec<u64>,
    /// Only letters with this error code
    #[arg(long)]
    code: Vec<String>,
    /// Only letters from this stage
    #[arg(long, value_parser = one_of(&Stage::ALL, Stage::name))]
    stage: Vec<Stage>,
    /// Only letters from this topic
    #[arg(long)]
    topic: Vec<String>,
    /// Only letters from this time on: RFC 3339, a date in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only letters from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only letters with this text in their record, source record, topic or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> Filter {
        Filter {
            letters: self.letter.clone(),
            codes: self.code.clone(),
            stages: self.stage.clone(),
            topics: self.topic.clone(),
            since: self.since,
            until: self.until,
            newest: None,
            search: self.search.clone().unwrap_or_default(),
        }
    }
}

fn parse_time(text: &str) -> Result<i64, &'static str> {
    let ago = |age| Timestamp::now().checked_sub(age).ok();
    let time = (text.parse().ok())
        .or_else(|| format!("{text}T00:00:00Z").parse().ok())
        .or_else(|| humantime::parse_duration(text).ok().and_then(ago));
    time.map(Timestamp::as_millisecond)
        .ok_or("write 2026-01-31T08:00:00Z, 2026-01-31, or an age such as 2h")
}

/// Goes through the letters that match, oldest first, and gives how many it visited.
pub(super) async fn visit_letters(
    store: &Store,
    pipeline: &str,
    filter: &Filter,
    limit: Option<u64>,
    mut visit: impl FnMut(Letter) -> io::Result<()>,
) -> anyhow::Result<u64> {
    let (mut count, mut after) = (0, 0);
    loop {
        let page = store.letters(pipeline, filter, after).await?;
        if page.is_empty() {
            return Ok(count);
        }
        for letter in page {
            if Some(count) == limit {
                return Ok(count);
            }
            (count, after) = (count + 1, letter.number);
            visit(letter)?;
        }
    }
}

pub(super) fn print_letter(options: &Options, letter: &Letter) -> io::Result<()> {
    options.print(letter, || {
        let (number, incident) = (letter.number, &letter.incident);
        let place = incident.place().unwrap_or_default();
        let mut head = format!(
            "{number:<5} {place}: {} in {} ({}), {:.0}",
            incident.error.code, incident.plugin, incident.stage, incident.failed_at
        );
        head.extend(letter.superseded.then_some(", superseded"));
        let value = excerpt(letter.message().record.value.as_deref(), EXCERPT_CHARACTERS);
        [printable(&head), printable(&incident.error.message), value].join("\n      ")
    })
}
