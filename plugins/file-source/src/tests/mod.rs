//! Runs the plugin on real files, through the calls that the host makes.

mod follow;
mod formats;
mod gzip;
mod identity;
mod paths;
mod positions;
mod random;
mod sparse;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use penstock_sdk::testing::{self, Event, SourceRunner};
use penstock_sdk::{
    Context, NoSettings, Position, Progress, PushSource, Queue, Result, Resume, SourceBase,
};
use serde_json::{Value, json};

use crate::source::FileSource;

/// A folder of input, and what the host would keep between runs.
struct Pipeline {
    folder: tempfile::TempDir,
    config: Value,
    source: Option<SourceRunner<FileSource>>,
    saved: Resume,
    /// It holds the state.
    context: Context,
    room: u64,
    /// `saved` after each event, with how many items had come by then.
    history: Vec<(Resume, usize)>,
    items: usize,
}

/// A record, a failed record, or an error.
#[derive(Clone, Debug, PartialEq)]
struct Item {
    file: String,
    id: Vec<u8>,
    value: Vec<u8>,
    error: Option<penstock_sdk::Error>,
}

impl Item {
    fn line(&self) -> String {
        FileSource::display_id(&self.id)
    }

    /// A record's value, or for a failure `code at line N: value`.
    fn text(&self) -> String {
        let value = String::from_utf8_lossy(&self.value);
        match &self.error {
            None => value.into_owned(),
            Some(error) if self.id.is_empty() => error.to_string(),
            Some(error) => format!("{} at {}: {value}", error.code, self.line()),
        }
    }
}

fn texts(items: &[Item]) -> Vec<String> {
    items.iter().map(Item::text).collect()
}

fn context(folder: &tempfile::TempDir) -> Context {
    testing::context(&[("allow.read", folder.path().to_str().unwrap())])
}

/// What a commit would have saved.
#[derive(Clone, Default)]
struct Checkpoint {
    positions: Resume,
    state: Vec<(String, Vec<u8>)>,
}

/// Only a source can write to the state. This one writes what it is given for positions.
struct Restorer(Resume);

impl SourceBase for Restorer {
    type Settings = NoSettings;

    fn open(_: NoSettings, _: &Context, values: Resume) -> Result<Restorer> {
        Ok(Restorer(values))
    }

    fn owns(&self, _: &str) -> bool {
        false
    }

    fn is_valid_id(&self, _: &str, _: &[u8]) -> bool {
        false
    }

    fn topics(&mut self) -> Result<Vec<penstock_sdk::Topic>> {
        Ok(Vec::new())
    }
}

impl PushSource for Restorer {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        (self.0.iter()).for_each(|(key, value)| queue.set_state(key, Some(value)));
        Ok(Progress::Finished)
    }
}

impl Pipeline {
    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            positions: self.saved.clone(),
            state: self.context.state().scan(""),
        }
    }

    fn restore(&mut self, checkpoint: Checkpoint) {
        self.stop();
        (self.saved, self.context) = (checkpoint.positions, context(&self.folder));
        let values = checkpoint.state.into_iter().collect();
        let restorer = SourceRunner::<Restorer>::push(json!({}), &self.context, values);
        restorer.unwrap().drain();
    }

    fn new(path: &str, mut config: Value) -> Pipeline {
        let folder = tempfile::tempdir().unwrap();
        config["path"] = json!(format!("{}/{path}", folder.path().display()));
        Pipeline {
            context: context(&folder),
            folder,
            config,
            source: None,
            saved: Resume::new(),
            room: 4 << 20,
            history: Vec::new(),
            items: 0,
        }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(self.path(name))
            .unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Makes a file look as if it had been quiet for a minute.
    fn age(&self, name: &str) {
        let file = File::options().write(true).open(self.path(name)).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.set_modified(modified - Duration::from_secs(60))
            .unwrap();
    }

    /// Waits until a new file's time is later than that of any file so far.
    fn tick(&self) {
        let now = || -> SystemTime {
            let file = tempfile::tempfile_in(self.folder.path()).unwrap();
            file.metadata().unwrap().modified().unwrap()
        };
        let start = SystemTime::now();
        while now() <= start {}
    }

    fn try_open(&mut self) -> Result<()> {
        self.source = None;
        self.source = Some(SourceRunner::push(
            self.config.clone(),
            &self.context,
            self.saved.clone(),
        )?);
        Ok(())
    }

    fn source(&mut self) -> &mut SourceRunner<FileSource> {
        if self.source.is_none() {
            self.try_open().unwrap();
        }
        self.source.as_mut().unwrap()
    }

    fn stop(&mut self) {
        self.source = None;
    }

    /// Saves positions as the host does, and checks that ids rise.
    fn take(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        for event in self.source().take_events() {
            let (message, error) = match event {
                Event::Record(message) => (Some(message), None),
                Event::Error(error, message) => (message, Some(error)),
                Event::Advance(topic, id) => {
                    assert!(
                        self.saved.get(&topic).is_none_or(|last| *last <= id),
                        "{topic} went back"
                    );
                    self.saved.insert(topic, id);
                    (None, None)
                }
                Event::Forget(topic) => {
                    self.saved.remove(&topic);
                    (None, None)
                }
                other => panic!("{other:?}"),
            };
            if let Some(message) = message {
                let last = self.saved.insert(message.topic.clone(), message.id.clone());
                assert!(
                    last.is_none_or(|last| last < message.id),
                    "{message:?} does not rise"
                );
                items.push(Item {
                    file: message
                        .topic
                        .strip_prefix(&self.path(""))
                        .unwrap()
                        .to_owned(),
                    id: message.id,
                    value: message.value.unwrap(),
                    error,
                });
                self.items += 1;
            }
            if self.saved.len() < 10 {
                self.history.push((self.saved.clone(), self.items));
            }
        }
        items
    }

    fn turn(&mut self) -> (Vec<Item>, Progress) {
        let room = self.room;
        let progress = self.source().pump(room);
        let mut items = self.take();
        items.extend(progress.clone().err().map(|error| Item {
            file: String::new(),
            id: Vec::new(),
            value: Vec::new(),
            error: Some(error),
        }));
        (items, progress.unwrap_or(Progress::More))
    }

    /// Reads until the source is idle or ends.
    fn drain(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            assert!(Instant::now() < deadline, "the source never rests");
            let (more, progress) = self.turn();
            items.extend(more);
            if progress != Progress::More {
                return items;
            }
        }
    }

    /// One whole run.
    fn run(&mut self) -> Vec<Item> {
        self.stop();
        let items = match self.config["follow"] == true {
            true => self.drain(),
            false => self.finish(),
        };
        self.stop();
        items
    }

    /// Reads until the source ends.
    fn finish(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            assert!(Instant::now() < deadline, "the source never ends");
            let (more, progress) = self.turn();
            items.extend(more);
            match progress {
                Progress::More => {}
                Progress::Idle(time) => std::thread::sleep(time),
                Progress::Finished => return items,
            }
        }
    }

    /// Gives a source with little room turns until something comes.
    fn next(&mut self) -> Vec<Item> {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            assert!(Instant::now() < deadline, "nothing came");
            if let (items, _) = self.turn()
                && !items.is_empty()
            {
                return items;
            }
        }
    }

    /// Checks that a run fails with this code before any record, and gives the message.
    #[track_caller]
    fn fails(&mut self, code: &str) -> String {
        let items = self.next();
        self.stop();
        let error = items[0].error.clone().filter(|it| it.code == code);
        error
            .unwrap_or_else(|| panic!("{:?}", texts(&items)))
            .message
    }

    /// As `gzip` does it.
    fn compress(&self, name: &str) {
        let packed = format!("{name}.gz");
        self.write(&packed, gzip(fs::read(self.path(name)).unwrap()));
        let modified = fs::metadata(self.path(name)).unwrap().modified().unwrap();
        let file = File::options().write(true).open(self.path(&packed));
        file.unwrap().set_modified(modified).unwrap();
        self.remove(name);
    }

    /// Reads until a condition holds.
    fn until(&mut self, done: impl Fn(&Pipeline, &[Item]) -> bool) -> Vec<Item> {
        let mut items = self.drain();
        let deadline = Instant::now() + Duration::from_secs(30);
        while !done(self, &items) {
            assert!(Instant::now() < deadline, "only {:?} came", texts(&items));
            std::thread::sleep(Duration::from_millis(5));
            items.extend(self.drain());
        }
        items.extend(self.drain());
        items
    }

    /// Checks that exactly these records come next, in any order of files.
    #[track_caller]
    fn expect(&mut self, expected: &[&str]) {
        let mut found = texts(&self.until(|_, items| items.len() >= expected.len()));
        let mut expected = expected.to_vec();
        if self.config["path"].as_str().unwrap().contains(['*', '{']) {
            found.sort();
            expected.sort();
        }
        assert_eq!(found, expected);
    }

    fn seek(&mut self, name: &str, position: Position) -> Result<()> {
        let topic = self.path(name);
        self.source().seek(&topic, position)?;
        self.saved.remove(&topic);
        assert_eq!(self.take(), []);
        Ok(())
    }

    fn topics(&mut self) -> BTreeMap<String, penstock_sdk::Topic> {
        let root = self.path("");
        let topics = self.source().source().topics().unwrap();
        topics
            .into_iter()
            .map(|topic| (topic.name.replace(&root, ""), topic))
            .collect()
    }
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// What one run makes of one file.
fn read(name: &str, config: Value, bytes: impl AsRef<[u8]>) -> Vec<Item> {
    let mut pipeline = Pipeline::new(name, config);
    pipeline.write(name, bytes);
    pipeline.run()
}
