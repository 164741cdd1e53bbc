//! Keeps every record, unless it is told to misbehave.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use exports::penstock::plugin::transform::{Guest, Outcome, Output, Rewritten};
use mischief::Act;
use mischief::types::{Batch, Context, Error};

mischief::guest!(Rogue, "transform-plugin");

static HAS_PASSED: AtomicBool = AtomicBool::new(false);

impl Guest for Rogue {
    fn open(context: Context) -> Result<(), Error> {
        mischief::open(&context)
    }

    fn apply(mut records: Batch) -> Result<Outcome, Error> {
        let count = records.ids.ends.len() as u32;
        let all = (0..count).collect();
        let output = match mischief::meet(mischief::values(&records))? {
            Some(Act::BadIndex) => Output::Keep(vec![count]),
            Some(Act::DropRepeats) if HAS_PASSED.swap(true, Relaxed) => Output::Keep(Vec::new()),
            Some(Act::MalformedBatch) => {
                mischief::malform(&mut records);
                Output::Rewrite(Rewritten {
                    records,
                    origins: all,
                })
            }
            _ => Output::Keep(all),
        };
        Ok(Outcome {
            output,
            rejections: Vec::new(),
        })
    }
}
