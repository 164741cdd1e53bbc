//! The end of a commit, which overlaps with the next records.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use penstock::*;
use rusqlite::Connection;

use crate::support::Project;

type Events = Arc<Mutex<Vec<String>>>;

/// Gives the records 1 and 2, each as a full batch.
struct Two(Events);

#[async_trait]
impl Source for Two {
    async fn open(
        &mut self,
        _: &Context,
        queue: Queue,
        _: &BTreeMap<String, MessageId>,
    ) -> Result<Abilities, Error> {
        for id in [1, 2] {
            let mut batch = Batch::new("t");
            batch.push([id], &Record::new(vec![0; 600 << 10]));
            queue.consume_now(batch)?;
        }
        queue.finish()?;
        Ok(Abilities::default().with_resume())
    }

    async fn acknowledge(&mut self, ids: &[(String, MessageId)]) -> Vec<Result<(), Error>> {
        let events = ids.iter().map(|(_, id)| format!("acknowledge {id}"));
        self.0.lock().unwrap().extend(events);
        vec![Ok(()); ids.len()]
    }
}

/// As it commits the first record, it runs `sql` on the state database. It undoes what that left
/// open when it gets the second.
struct Meddler {
    events: Events,
    database: PathBuf,
    sql: &'static str,
    last: u8,
    held: Option<Connection>,
}

#[async_trait]
impl Sink for Meddler {
    async fn write(&mut self, records: &Batch) -> Result<Vec<Rejection>, Error> {
        self.last = records.iter().last().unwrap().id()[0];
        self.events
            .lock()
            .unwrap()
            .push(format!("write {}", self.last));
        self.held = None;
        Ok(Vec::new())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn is_transactional(&self) -> bool {
        true
    }

    async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        Ok(vec![self.last])
    }

    async fn commit(&mut self) -> Result<(), Error> {
        if self.last == 1 {
            let database = self.held.insert(Connection::open(&self.database).unwrap());
            database.execute_batch(self.sql).unwrap();
        }
        Ok(())
    }

    async fn abort(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

async fn run(sql: &'static str) -> (Result<Counts, Fault>, Vec<String>) {
    let (project, events) = (Project::new(), Events::default());
    let sink = Meddler {
        events: events.clone(),
        database: project.path(".penstock/state.db"),
        sql,
        last: 0,
        held: None,
    };
    let source = Plugin::source("two", Two(events.clone()));
    let pipeline = (project.host()).pipeline("p", source, Plugin::sink("meddler", sink));
    let end = pipeline.commit_bytes(1).run().await;
    (end, events.lock().unwrap().clone())
}

#[tokio::test]
async fn the_sink_gets_more_while_a_checkpoint_is_confirmed_and_the_source_hears_only_after() {
    let (end, events) = run("BEGIN IMMEDIATE").await;
    assert_eq!(end.unwrap().written, 2);
    assert_eq!(
        events,
        ["write 1", "write 2", "acknowledge 01", "acknowledge 02"]
    );
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_confirmed_stops_the_pipeline_unacknowledged() {
    let refuse =
        "CREATE TRIGGER refuse BEFORE INSERT ON positions BEGIN SELECT raise(ABORT, 'no'); END";
    let (end, events) = run(refuse).await;
    assert_eq!(end.unwrap_err().error.code, "state-unavailable");
    assert_eq!(events, ["write 1", "write 2"]);
}
