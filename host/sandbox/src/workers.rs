//! Keeps a pipeline's stages on different threads.

/// Tokio keeps the task that was woken last for the thread that woke it, and no other thread may
/// take it. Before a guest holds this thread for a whole batch, a task that does nothing takes
/// that place, which lets an idle thread run the next stage meanwhile.
pub fn release_woken_task() {
    tokio::spawn(async {});
}
