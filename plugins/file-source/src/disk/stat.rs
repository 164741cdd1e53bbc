//! What a look at a file shows, and how long it has shown that.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// File times are coarse, so a file this fresh can change again without its time showing it.
pub const FRESH: Duration = Duration::from_secs(1);

/// A look at a file. Times are nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stat {
    /// The same under every name of one file. A new build of the host may give other values, so
    /// it is only ever a hint.
    pub identity: u64,
    pub size: u64,
    pub modified: u64,
    /// 0 if unknown.
    pub created: u64,
    /// It has hard links, through which it can change with no notification.
    #[serde(skip)]
    pub has_other_names: bool,
}

impl PartialEq for Stat {
    fn eq(&self, other: &Stat) -> bool {
        (self.identity, self.size, self.modified) == (other.identity, other.size, other.modified)
    }
}

pub enum Entry {
    File(Stat),
    Folder,
    Link,
    /// A pipe, a socket or a device.
    Special,
    Missing,
}

impl Stat {
    /// Inode numbers are reused at once, so the time of creation is part of the identity.
    pub fn new(inode: u64, size: u64, modified: u64, created: u64, names: u64) -> Stat {
        // Being stored, this hash must never change.
        let hash = inode.wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let hash = (hash ^ hash >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
        Stat {
            identity: hash ^ hash >> 32 ^ created,
            size,
            modified,
            created,
            has_other_names: names > 1,
        }
    }

    /// Whether appending could have made this of `earlier`.
    pub fn grew_from(&self, earlier: &Stat) -> bool {
        self.identity == earlier.identity && self.size > earlier.size
    }
}

/// How long a file has been as it is.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    age_then: Duration,
}

impl Clock {
    /// The file's own time counts only at first sight: after that our clock is the safer one.
    pub fn start(stat: Option<Stat>, earlier: Option<Stat>) -> Clock {
        let is_new = |stat: &Stat| earlier.is_none_or(|it| it.identity != stat.identity);
        let age_then = stat.filter(is_new).map(|stat| age(stat.modified));
        Clock {
            started: Instant::now(),
            age_then: age_then.unwrap_or_default(),
        }
    }

    pub fn quiet(&self) -> Duration {
        self.age_then + self.watched()
    }

    /// The part of that time that this instance has seen for itself.
    pub fn watched(&self) -> Duration {
        self.started.elapsed()
    }
}

/// How long ago a time in a [`Stat`] was.
pub fn age(time: u64) -> Duration {
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(time);
    time.elapsed().unwrap_or_default()
}

/// Seconds since the Unix epoch.
pub fn now() -> u64 {
    age(0).as_secs()
}
