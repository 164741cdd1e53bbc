//! What the source keeps from one call to the next.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use penstock_sdk::Error;
use penstock_sdk::codecs::decode::{Id, ReadResult, Reader};

use crate::deadline::Task;
use crate::last_line::LastLine;
use crate::open_file::OpenFile;
use crate::registry::Serial;
use crate::scan::Findings;
use crate::shared::Shared;
use crate::watch::Watch;

/// `open`, and a run of seeks, work for this long at most and leave the rest to later turns. It
/// is well within the host's limit on a call.
pub const LONG_CALL: Duration = Duration::from_millis(1500);

pub struct FileSource {
    pub(super) shared: Rc<Shared>,
    pub(super) scan: Option<Task<Findings>>,
    pub(super) glance: Option<Task<Option<Vec<Serial>>>>,
    pub(super) watch: Watch,
    /// The names that were notified before the present scan, if no others should have changed.
    pub(super) heard: Option<BTreeSet<Rc<str>>>,
    /// The contents that had work or a timer at the last scan or glance, in the order of names.
    pub(super) active: Vec<Serial>,
    /// When the last scan or glance ended.
    pub(super) looked: Instant,
    /// When the last scan ended and how long it will do, or `None` if one is needed now.
    pub(super) scanned: Option<(Instant, Duration)>,
    /// When a scan last found a new file.
    pub(super) last_arrival: Option<Instant>,
    pub(super) findings: Findings,
    /// Another scan is needed once there is nothing to read.
    pub(super) is_waiting: bool,
    /// The failures that have yet to be reported, each with the contents that it says are lost.
    pub(super) errors: VecDeque<(Error, Vec<Serial>)>,
    /// The lost contents of the failure that is being decided.
    pub(super) undecided: Option<Vec<Serial>>,
    /// The contents that the last scan found work for, in the order in which they are read.
    pub(super) ready: VecDeque<Serial>,
    pub(super) reading: Option<Reading>,
    pub(super) has_pumped: bool,
    /// How long to wait when there is next nothing to read.
    pub(super) pause: Duration,
    pub(super) last_seek: Option<Instant>,
}

pub enum Reading {
    /// For an archive this takes many turns.
    Opening(Serial, Task<ReadResult<OpenFile>>),
    Rows(Box<Rows>),
}

pub struct Rows {
    pub serial: Serial,
    pub reader: Reader<OpenFile>,
    pub began_at: Id,
    pub last_line: LastLine,
}

impl Rows {
    pub fn has_moved(&self) -> bool {
        self.reader.position() != self.began_at
    }
}

impl FileSource {
    pub(super) fn new(shared: Shared) -> FileSource {
        FileSource {
            shared: Rc::new(shared),
            scan: None,
            glance: None,
            watch: Watch::default(),
            heard: None,
            active: Vec::new(),
            looked: Instant::now(),
            scanned: None,
            last_arrival: None,
            findings: Findings::default(),
            is_waiting: false,
            errors: VecDeque::new(),
            undecided: None,
            ready: VecDeque::new(),
            reading: None,
            has_pumped: false,
            pause: Duration::ZERO,
            last_seek: None,
        }
    }

    /// The name of the file that the host knows by this label.
    pub(super) fn name_of(&self, label: &str) -> Rc<str> {
        let Shared { config, links, .. } = &*self.shared;
        let name = links.respell(label, &config.pattern.root);
        match self.shared.registry.borrow().topics.get_key_value(&*name) {
            Some((name, topic)) if *topic.label == *label => name.clone(),
            _ => label.into(),
        }
    }
}
