//! Waits out a topic's move from one broker to another.

use std::time::Duration;

use penstock_core::{Cause, Error, code};
use tokio::time::Instant;

/// Brokers pass topics among themselves as a matter of routine, which takes less than this.
pub const HANDOVER: Duration = Duration::from_secs(5);

/// Lets a call be repeated for as long as its failure may be only a handover.
#[derive(Default)]
pub struct Retries(Option<Instant>);

impl Retries {
    /// Waits a little, or gives the error back if it is time to report it.
    pub async fn allow(&mut self, error: Error) -> Result<(), Error> {
        let first_failure = *self.0.get_or_insert_with(Instant::now);
        let may_pass = error.cause == Cause::Transient && error.code != code::UNKNOWN_TOPIC;
        if !may_pass || first_failure.elapsed() >= HANDOVER {
            return Err(error);
        }
        tokio::time::sleep(HANDOVER / 50).await;
        Ok(())
    }
}
