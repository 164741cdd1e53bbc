//! How the process takes memory from the system, and gives it back.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use penstock_engine::memory;

/// Giving memory back walks the whole heap, and what is needed again has to be faulted in anew.
const TRIM_INTERVAL: Duration = Duration::from_secs(2);

/// glibc gives each thread a heap of its own. A source runs now on one thread and now on another,
/// so every heap would grow to hold a whole transaction. A single pipeline's few busy threads
/// seldom meet at one heap's lock. This must come before the first thread is started.
pub(super) fn set_up_for_one() {
    set_heaps(1);
}

pub(super) fn set_up_for_many() {
    set_heaps(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2)));
}

#[allow(unsafe_code)]
fn set_heaps(count: usize) {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: it takes two integers, and no other thread can be allocating yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, count as i32) };
    }
}

/// Has the pipelines share a budget, and gives back what they free.
pub(super) fn keep_within(budget: Option<u64>) {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    if let Some(bytes) = budget.or_else(|| default_budget(read)) {
        tracing::debug!("the memory budget is {}", ByteSize(bytes));
        memory::set_budget(bytes);
    }
    tokio::spawn(async {
        loop {
            memory::freed().await;
            tokio::time::sleep(TRIM_INTERVAL).await;
            let _ = tokio::task::spawn_blocking(trim).await;
        }
    });
}

#[allow(unsafe_code)]
fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and frees only pages that hold nothing.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// A cgroup's limit also counts the page cache, and a machine has other programs.
fn default_budget(read: impl Fn(&Path) -> String) -> Option<u64> {
    let mut budgets = Vec::new();
    for line in read("/proc/self/cgroup".as_ref()).lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let limits = groups.map(|it| read(&Path::new(root).join(it).join(file)));
        budgets.extend(limits.filter_map(|it| Some(it.trim().parse::<u64>().ok()? / 4 * 3)));
    }
    let machine = read("/proc/meminfo".as_ref());
    let kibibytes = machine
        .strip_prefix("MemTotal:")
        .and_then(|it| it.split_whitespace().next());
    budgets.extend(kibibytes.and_then(|it| Some(it.parse::<u64>().ok()? * 1024 / 2)));
    budgets.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_around_the_process_sets_the_budget() {
        let budget = |parent: &str| {
            default_budget(|path| match path.to_str().unwrap() {
                "/proc/self/cgroup" => "0::/pods/one\n".into(),
                "/proc/meminfo" => "MemTotal:    8 kB\nMemFree: 1 kB\n".into(),
                "/sys/fs/cgroup/pods/one/memory.max" => "max\n".into(),
                "/sys/fs/cgroup/pods/memory.max" => parent.into(),
                _ => String::new(),
            })
        };
        assert_eq!([budget("400\n"), budget("max\n")], [Some(300), Some(4096)]);
    }
}
