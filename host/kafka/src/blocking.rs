//! librdkafka's calls block, so each is made on a blocking thread.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::Error;

/// Leaving a group waits for brokers that may be gone. After this long it goes on unwatched.
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);

/// Holds a connector's clients while it is open.
pub struct Slot<T>(Arc<Mutex<Option<T>>>);

impl<T: Send + 'static> Slot<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub async fn open(
        &self,
        make: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<(), Error> {
        let slot = self.0.clone();
        blocking(move || make().map(|clients| *slot.lock() = Some(clients))).await
    }

    pub async fn with<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> Result<R, Error> + Send + 'static,
    ) -> Result<R, Error> {
        let slot = self.0.clone();
        blocking(move || work(slot.lock().as_mut().ok_or(Error::closed("connector"))?)).await
    }

    pub async fn close(&self, close: impl FnOnce(T) + Send + 'static) {
        let slot = self.0.clone();
        let Ok(Some(clients)) = blocking(move || Ok(slot.lock().take())).await else {
            return;
        };
        // Not one of the runtime's threads, since a runtime waits for those when it ends.
        let (done, dropped) = tokio::sync::oneshot::channel::<()>();
        std::thread::spawn(move || {
            close(clients);
            drop(done);
        });
        let _ = tokio::time::timeout(CLOSE_PATIENCE, dropped).await;
    }
}

pub async fn blocking<R: Send + 'static>(
    work: impl FnOnce() -> Result<R, Error> + Send + 'static,
) -> Result<R, Error> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::closed("runtime")),
    }
}
