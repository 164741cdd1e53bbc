//! Appends values to the file `path` at each commit, unless it is told to misbehave.

use std::fs;
use std::io::Write as _;
use std::sync::{Mutex, MutexGuard};

use exports::penstock::plugin::{destination, locations, sink, transaction};
use mischief::types::{Batch, Cause, Context, Error, Rejection};
use mischief::{Act, settings};

mischief::guest!(Rogue, "declared-transactional-sink-plugin");

impl sink::Guest for Rogue {
    fn open(context: Context) -> Result<(), Error> {
        mischief::open(&context)
    }

    fn write(records: Batch) -> Result<Vec<Rejection>, Error> {
        if mischief::meet(mischief::values(&records))? == Some(Act::BadIndex) {
            let error = mischief::error(Cause::BadRecord, "invalid-record", "no such record");
            return Ok(vec![Rejection {
                index: u32::MAX,
                error,
            }]);
        }
        let mut pending = pending();
        for value in mischief::values(&records) {
            pending.extend(value);
            pending.push(b'\n');
        }
        mischief::pass("after write");
        Ok(Vec::new())
    }

    fn flush() -> Result<(), Error> {
        mischief::pass("flush");
        // The file remembers, so that it happens once even if the sink is opened again.
        if settings().act == Some(Act::Deadlock)
            && !pending().is_empty()
            && fs::File::create_new(format!("{}.deadlocked", path())).is_ok()
        {
            pending().clear();
            return Err(mischief::error(Cause::Transient, "deadlock", "it lost"));
        }
        Ok(())
    }

    fn close() {}
}

/// A token is the length that the file has once its transaction is committed.
impl transaction::Guest for Rogue {
    fn prepare() -> Result<Vec<u8>, Error> {
        mischief::pass("prepare");
        if settings().act == Some(Act::LongToken) {
            return Ok(vec![0; 1 << 20]);
        }
        Ok((length() + pending().len() as u64).to_be_bytes().to_vec())
    }

    fn commit() -> Result<(), Error> {
        mischief::pass("before commit");
        let lines = std::mem::take(&mut *pending());
        let file = fs::File::options().create(true).append(true).open(path());
        file.and_then(|mut file| file.write_all(&lines))
            .map_err(|why| mischief::error(Cause::Fatal, "unavailable", why))?;
        mischief::pass("after commit");
        Ok(())
    }

    fn abort() -> Result<(), Error> {
        pending().clear();
        Ok(())
    }

    fn recover(token: Vec<u8>) -> Result<bool, Error> {
        mischief::pass("recover");
        Ok(token == length().to_be_bytes())
    }
}

impl destination::Guest for Rogue {
    fn declare() -> destination::Declaration {
        destination::Declaration {
            mode: destination::WriteMode::Unknown,
            exclusive: Vec::new(),
            commit_within_ms: settings().commit_within_ms,
            details: Vec::new(),
        }
    }

    fn keys(records: Batch) -> Vec<Option<Vec<u8>>> {
        let keys = &records.keys;
        let key = |index: usize| {
            let start = index
                .checked_sub(1)
                .map_or(Some(&0), |before| keys.ends.get(before))?;
            let key = &keys.data[*start as usize..*keys.ends.get(index)? as usize];
            (!keys.nulls.contains(&(index as u32))).then(|| key.to_vec())
        };
        (0..records.ids.ends.len()).map(key).collect()
    }

    fn verify(_: Vec<u8>) -> Result<(), Error> {
        Ok(())
    }

    fn wants_resend() -> bool {
        settings().wants_resend
    }
}

impl locations::Guest for Rogue {
    fn locate(config: String) -> Vec<locations::Location> {
        let location = |uri| locations::Location {
            setting: "location".into(),
            uri,
        };
        Vec::from_iter(mischief::locate(&config).into_iter().map(location))
    }
}

fn pending() -> MutexGuard<'static, Vec<u8>> {
    static PENDING: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    PENDING.lock().expect("there is one thread")
}

fn path() -> &'static str {
    settings().path.as_deref().expect("`path` is set")
}

fn length() -> u64 {
    fs::metadata(path()).map_or(0, |file| file.len())
}
