//! Apache Pulsar, on its binary protocol.
//!
//! The `pulsar` crate's consumer and producer would not do. They reconnect without a word, drop
//! the null flags and acknowledgement sets of batched messages, do not wait for an
//! acknowledgement's receipt, and never learn the broker's size limit.

mod chunks;
mod client;
mod compression;
mod connection;
mod entry;
mod errors;
mod frame;
mod id;
mod origin;
mod partition;
mod producer;
mod proto;
mod schema;
mod settings;
mod sink;
mod source;
mod subscription;
mod topic;
mod unsettled;

use std::time::Duration;

use penstock_core::{Cause, Error, code};
use tokio::time::Instant;

pub use self::settings::{SinkSettings, SourceSettings};
pub use self::sink::plugin as sink;
pub use self::source::plugin as source;

const NAME: &str = "pulsar";

/// How often a topic is asked whether it has gained partitions.
const RECOUNT: Duration = Duration::from_secs(10);

/// Brokers pass topics among themselves as a matter of routine, which takes less than this.
const HANDOVER: Duration = Duration::from_secs(5);

/// Lets a call be repeated for as long as its failure may be only a handover.
#[derive(Default)]
struct Grace(Option<Instant>);

impl Grace {
    /// Waits a little, or gives the error back if it is time to report it.
    async fn allow(&mut self, error: Error) -> Result<(), Error> {
        let first_failure = *self.0.get_or_insert_with(Instant::now);
        let may_pass = error.cause == Cause::Transient && error.code != code::UNKNOWN_TOPIC;
        if !may_pass || first_failure.elapsed() >= HANDOVER {
            return Err(error);
        }
        tokio::time::sleep(HANDOVER / 50).await;
        Ok(())
    }
}
