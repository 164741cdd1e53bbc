//! Keeps every record, unless it is told to misbehave.

use exports::penstock::plugin::transform::{Guest, Outcome, Output, Rewritten};
use mischief::Act;
use mischief::types::{Batch, Context, Error};

mischief::guest!(Rogue, "transform-plugin");

impl Guest for Rogue {
    fn open(context: Context) -> Result<(), Error> {
        mischief::open(&context)
    }

    fn apply(mut records: Batch) -> Result<Outcome, Error> {
        let count = records.ids.ends.len() as u32;
        let all = (0..count).collect();
        let output = match mischief::meet(mischief::values(&records))? {
            Some(Act::BadIndex) => Output::Keep(vec![count]),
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
