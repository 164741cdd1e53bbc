//! The input, what is wrong with it, and what must come out.
//!
//! A record is known by its name, which is its key and starts its value. Its flaw at each step,
//! and the verdict on that, follow from the seed and the name alone.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use penstock_core::Record;

/// A dead letter, by its record's name and its step.
pub type Letter = (String, String);

pub struct Model {
    seed: u64,
    /// Each is `TOPIC:NUMBER`, in the order of reading.
    pub records: Vec<String>,
    /// Runs of those that are transactions of the source. Some records lie between them.
    pub transactions: Vec<Range<u8>>,
    pub transactional: bool,
    /// One record in so many has a flaw at a step.
    rarity: u64,
    /// The sink often rejects a record that gets Fail, or takes one that then fails its flush.
    /// Without transactions, it may so be left holding a bad record from beyond a Fail.
    buffers: bool,
    /// Large records make the engine commit early.
    padding: usize,
    /// By step and name.
    pub retries: HashMap<(String, String), u64>,
    /// Source records at which a run has failed. From then on they get Continue.
    pub forgiven: BTreeSet<String>,
}

/// How a step shows that it cannot take a record.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Rejected,
    FailsCall,
    Panics,
    FailsFlush,
    FailsPrepare,
}

/// A step has the first so many of these.
const FLAWS: [Flaw; 6] = [
    Flaw::Rejected,
    Flaw::Rejected,
    Flaw::FailsCall,
    Flaw::Panics,
    Flaw::FailsFlush,
    Flaw::FailsPrepare,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    Continue,
    Discard,
    Replace,
    /// The flaw passes after so many retries.
    Retry(u64),
    FailOnce,
}

#[derive(Default)]
pub struct Expected {
    pub written: Vec<String>,
    pub letters: BTreeSet<Letter>,
    pub filtered: usize,
    pub skipped: usize,
}

impl Model {
    pub fn generate(seed: u64, rng: &mut fastrand::Rng) -> Self {
        let mut topic = 'a';
        let records = (0..rng.u8(..50)).map(|number| {
            if rng.u8(..8) == 0 {
                topic = rng.char('a'..='b');
            }
            format!("{topic}:{number}")
        });
        let records = Vec::from_iter(records);
        let (mut transactions, mut next, len) = (Vec::new(), 0, records.len() as u8);
        while seed % 2 == 1 && next < len {
            let end = len.min(next + rng.u8(1..9));
            transactions.push(next..end);
            next = end + rng.u8(..6).saturating_sub(3);
        }
        Self {
            seed,
            records,
            transactions,
            transactional: rng.u8(..3) > 0,
            rarity: [2, 8, 30][rng.usize(..3)],
            buffers: rng.u8(..4) == 0,
            padding: [0, 0, 30_000][rng.usize(..3)],
            retries: HashMap::new(),
            forgiven: BTreeSet::new(),
        }
    }

    pub fn record(&self, name: &str) -> Record {
        Record {
            key: Some(name.into()),
            ..Record::new(format!("{name} {}", "x".repeat(self.padding)))
        }
    }

    pub fn transaction_of(&self, number: u8) -> Option<Range<u8>> {
        (self.transactions.iter().find(|it| it.contains(&number))).cloned()
    }

    pub fn flaw(&self, step: &str, name: &str) -> Option<Flaw> {
        let retries = self.retries.get(&(step.to_owned(), name.to_owned()));
        let passed =
            matches!(self.plan(step, name)?, Plan::Retry(needed) if retries >= Some(&needed));
        let flaws = match step {
            "sink" if self.buffers => &[Flaw::Rejected, Flaw::FailsFlush],
            "sink" => &FLAWS[..5 + usize::from(self.transactional)],
            _ => &FLAWS[..4],
        };
        (!passed).then(|| flaws[self.roll(("flaw", step, name), flaws.len() as u64) as usize])
    }

    /// How the dead-letter sink refuses a letter that has its whole record.
    pub fn letter_flaw(&self, letter: &Letter) -> Option<Flaw> {
        FLAWS[..5].get(self.roll(letter, 25) as usize).copied()
    }

    /// `None` if the record has no flaw at this step.
    pub fn plan(&self, step: &str, name: &str) -> Option<Plan> {
        let (rarity, plans) = match step {
            "sink" if self.buffers => (4, 12),
            _ => (self.rarity, 9),
        };
        if self.roll(("flawed", step, name), rarity) > 0 || name.ends_with("''") {
            return None;
        }
        Some(match self.roll(("plan", step, name), plans) {
            0 | 1 => Plan::Continue,
            2 => Plan::Discard,
            3 | 4 => Plan::Replace,
            retries @ 5..8 => Plan::Retry(retries - 4),
            _ if self.forgiven.contains(origin_of(name)) => Plan::Continue,
            _ => Plan::FailOnce,
        })
    }

    /// The first transform makes up to three records from one. The second keeps or filters.
    pub fn map(&self, step: &str, name: &str) -> Vec<String> {
        match (step, self.roll(("map", step, name), 8)) {
            (_, 0) => Vec::new(),
            ("transform-1", roll) => (0..[1, 1, 2, 3][roll as usize % 4])
                .map(|part| format!("{name}/{part}"))
                .collect(),
            _ => vec![name.to_owned()],
        }
    }

    /// One record at a time, through one step at a time.
    pub fn expect(&self, records: &[String]) -> Expected {
        let mut expected = Expected::default();
        let steps = ["source", "transform-1", "transform-2", "sink"];
        for name in records {
            let before = (expected.written.len(), expected.skipped);
            self.follow(name, &steps, &mut expected);
            // However many parts it had, a source record is counted once.
            expected.filtered += usize::from(before == (expected.written.len(), expected.skipped));
            expected.skipped = expected.skipped.min(before.1 + 1);
        }
        expected
    }

    fn follow(&self, original: &str, steps: &[&str], expected: &mut Expected) {
        let [step, later @ ..] = steps else {
            return expected.written.push(original.to_owned());
        };
        let mut name = original.to_owned();
        loop {
            match self.plan(step, &name) {
                None | Some(Plan::Retry(_)) => break,
                Some(Plan::Replace) => {
                    name.push('\'');
                    if *step == "source" {
                        break; // There is no reading a replacement.
                    }
                }
                Some(Plan::Discard) => return expected.skipped += 1,
                Some(Plan::Continue | Plan::FailOnce) => {
                    expected
                        .letters
                        .insert((original.to_owned(), step.to_string()));
                    return expected.skipped += 1;
                }
            }
        }
        let outputs = if step.starts_with("transform") {
            self.map(step, &name)
        } else {
            vec![name]
        };
        outputs
            .iter()
            .for_each(|output| self.follow(output, later, expected));
    }

    fn roll(&self, what: impl Hash, sides: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, what).hash(&mut hasher);
        hasher.finish() % sides
    }
}

pub fn name_of(value: &[u8]) -> String {
    String::from_utf8_lossy(value.split(|&byte| byte == b' ').next().unwrap()).into_owned()
}

/// The source record that a record was made from.
pub fn origin_of(name: &str) -> &str {
    name.split(['/', '\'']).next().unwrap()
}
