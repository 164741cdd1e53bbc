//! One small table of rows, served in each of the three styles.

use std::collections::BTreeSet;
use std::time::Duration;

use penstock_sdk::testing::{self, Event, SourceRunner, json};
use penstock_sdk::*;

const TOPIC: &str = "rows";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    /// A row for each character: `!` is a bad record, and `#` a failure of the source.
    rows: String,
    interval: Option<Period>,
}

/// A row's id is its number, from 1.
struct Table {
    settings: Settings,
    cursor: [u8; 1],
    discoveries: u32,
    done: u32,
    refuse_done: bool,
    kept_alive: bool,
}

impl SourceBase for Table {
    type Settings = Settings;

    fn open(settings: Settings, _: &Context, resume: Resume) -> Result<Self> {
        let cursor = [resume.get(TOPIC).map_or(0, |id| id[0])];
        Ok(Self {
            settings,
            cursor,
            discoveries: 0,
            done: 0,
            refuse_done: false,
            kept_alive: false,
        })
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        matches!(id, [1..=255])
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn seek(&mut self, _: &str, position: &Position, _: &mut Queue) -> Result<()> {
        self.cursor = match position {
            Position::At(id) => [id[0] - 1],
            Position::After(id) => [id[0]],
            _ => [0],
        };
        Ok(())
    }
}

impl Source for Table {
    fn read(&mut self) -> Result<Next<'_>> {
        let index = usize::from(self.cursor[0]);
        let Some(row) = self.settings.rows.as_bytes().get(index..=index) else {
            return Ok(Next::Finished);
        };
        self.cursor[0] += 1;
        let record = Record::new(TOPIC, &self.cursor, row);
        match row {
            b"#" => Err(Error::transient(code::UNAVAILABLE, "")),
            b"!" => Ok(Next::Failed(
                Error::bad_record(code::MALFORMED_RECORD, ""),
                record,
            )),
            _ => Ok(Next::Record(record)),
        }
    }

    fn keep_alive(&mut self) -> Result<()> {
        self.kept_alive = true;
        Ok(())
    }
}

impl PushSource for Table {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        while queue.has_room() {
            match self.read() {
                Ok(Next::Record(record)) => queue.consume(record),
                Ok(Next::Failed(error, record)) => queue.notify_error(error, Some(record)),
                Ok(_) => return Ok(Progress::Finished),
                Err(error) => queue.notify_error(error, None),
            }
        }
        Ok(Progress::More)
    }
}

impl BatchPushSource for Table {
    type Task = ();

    fn interval(&self) -> Option<Duration> {
        self.settings.interval.map(|period| period.0)
    }

    fn discover(&mut self) -> Result<Vec<()>> {
        self.discoveries += 1;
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
        if self.refuse_done {
            return Err(Error::transient(code::UNAVAILABLE, ""));
        }
        self.done += 1;
        Ok(())
    }
}

fn each_style(rows: &str) -> [SourceRunner<Table>; 3] {
    [
        SourceRunner::pull,
        SourceRunner::push,
        SourceRunner::batch_push,
    ]
    .map(|open| {
        open(
            json!({ "rows": rows }),
            &testing::context(&[]),
            Resume::new(),
        )
        .unwrap()
    })
}

fn tasks(config: serde_json::Value, resume: Option<u8>) -> SourceRunner<Table> {
    let resume = resume
        .map(|id| (TOPIC.to_owned(), vec![id]))
        .into_iter()
        .collect();
    SourceRunner::batch_push(config, &testing::context(&[]), resume).unwrap()
}

/// Writes events as the rows that they came from, with `>` for an advance.
fn rows(events: Vec<Event>) -> String {
    let row = |event| match event {
        Event::Record(message) => char::from(message.value.unwrap()[0]),
        Event::Error(_, Some(_)) => '!',
        Event::Error(_, None) => '#',
        Event::Advance(..) => '>',
        other => panic!("{other:?}"),
    };
    events.into_iter().map(row).collect()
}

#[test]
fn errors_keep_their_place_and_one_without_a_record_ends_the_turn() {
    for mut runner in each_style("ab!c#d") {
        assert_eq!(rows(runner.drain()), "ab!c#");
        assert_eq!(rows(runner.drain()), "d");
        assert_eq!(runner.pump(1), Ok(Progress::Finished));
    }
}

#[test]
fn a_turn_stops_when_its_room_is_used() {
    for mut runner in each_style("a!c") {
        for (room, expected) in [(0, ""), (1, "a"), (0, ""), (1, "!"), (1, "c")] {
            assert_eq!(runner.pump(room), Ok(Progress::More));
            assert_eq!(rows(runner.take_events()), expected);
        }
    }
}

#[test]
fn a_pull_source_is_kept_alive_while_it_has_no_room() {
    let [mut runner, ..] = each_style("a");
    runner.pump(0).unwrap();
    assert!(runner.source().kept_alive);
}

#[test]
fn a_seek_takes_effect_even_after_the_end() {
    for mut runner in each_style("abc") {
        runner.drain();
        runner.seek(TOPIC, Position::At(vec![2])).unwrap();
        assert_eq!(rows(runner.drain()), "bc");
    }
}

#[test]
fn foreign_topics_and_impossible_ids_are_refused() {
    for mut runner in each_style("abc") {
        for (topic, id, expected) in [
            (TOPIC, 3, None),
            ("other", 3, Some("not-owned")),
            (TOPIC, 0, Some("invalid-id")),
        ] {
            for outcome in [
                runner.seek(topic, Position::After(vec![id])),
                runner.acknowledge(topic, &[id]),
                runner.acknowledge_cumulative(topic, &[id]),
            ] {
                assert_eq!(outcome.err().map(|error| error.code).as_deref(), expected);
            }
        }
    }
}

#[test]
fn a_task_is_done_once_and_only_when_every_record_is_acknowledged() {
    for seed in 0..200 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut runner = tasks(json!({ "rows": "ab!cdef!" }), None);
        while runner.pump(random.u64(..40)).unwrap() != Progress::Finished {}
        let mut open: BTreeSet<u8> = (1..=8).collect();
        for _ in 0..20 {
            assert_eq!(
                runner.source().done,
                u32::from(open.is_empty()),
                "seed {seed}"
            );
            let id = random.u8(1..=9);
            if random.u8(..6) == 0 {
                runner.acknowledge_cumulative(TOPIC, &[id]).unwrap();
                open.retain(|&other| other > id);
            } else {
                runner.acknowledge(TOPIC, &[id]).unwrap();
                open.remove(&id);
            }
        }
    }
}

#[test]
fn a_task_that_an_earlier_instance_read_waits_for_its_acknowledgement() {
    let mut runner = tasks(json!({ "rows": "ab" }), Some(2));
    assert_eq!(rows(runner.drain()), ">");
    runner.acknowledge_cumulative(TOPIC, &[1]).unwrap();
    assert_eq!(runner.source().done, 0);
    runner.acknowledge_cumulative(TOPIC, &[2]).unwrap();
    assert_eq!(runner.source().done, 1);
}

#[test]
fn a_seek_to_the_end_does_not_settle_a_task() {
    let mut runner = tasks(json!({ "rows": "ab" }), None);
    runner.drain();
    runner.seek(TOPIC, Position::After(vec![2])).unwrap();
    runner.drain();
    assert_eq!(runner.source().done, 0);
    runner.acknowledge_cumulative(TOPIC, &[2]).unwrap();
    assert_eq!(runner.source().done, 1);
}

#[test]
fn a_failure_of_done_is_reported_and_tried_again() {
    let mut runner = tasks(json!({ "rows": "a" }), None);
    runner.drain();
    runner.source().refuse_done = true;
    runner.acknowledge(TOPIC, &[1]).unwrap_err();
    runner.pump(1).unwrap_err();
    runner.source().refuse_done = false;
    assert_eq!(runner.pump(1), Ok(Progress::Finished));
    assert_eq!(runner.source().done, 1);
}

#[test]
fn discovery_repeats_after_the_interval_and_the_acknowledgements() {
    for (interval, discoveries) in [("0s", 2), ("1h", 1)] {
        let mut runner = tasks(json!({ "rows": "a", "interval": interval }), None);
        for _ in 0..3 {
            assert!(matches!(runner.pump(100), Ok(Progress::Idle(wait)) if !wait.is_zero()));
        }
        assert_eq!(runner.source().discoveries, 1);
        runner.acknowledge_cumulative(TOPIC, &[1]).unwrap();
        runner.pump(100).unwrap();
        assert_eq!(runner.source().discoveries, discoveries);
    }
}
