//! How the process takes memory from the system.

/// glibc gives each thread a heap of its own. A source runs now on one thread and now on another,
/// so every heap would grow to hold a whole transaction. This is for a single pipeline, whose few
/// busy threads seldom meet at the heap's lock. It must come before the first thread is started.
#[allow(unsafe_code)]
pub(super) fn share_among_threads() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes two integers, and no other thread can be allocating yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
