//! Finds those whom a launching thread may be waiting for: forked workers, and a mutex's owner.

use wire::ThreadId;

use crate::task::Task;

/// The children of this thread that are copies of the process, and so have its Python at the same
/// addresses. One that has called `exec` has an auxiliary vector of its own.
pub fn forked_children(parent: Task) -> Vec<u32> {
    let list = std::fs::read_to_string(parent.path("children")).unwrap_or_default();
    let mut children: Vec<u32> = list.split_whitespace().flat_map(str::parse).collect();
    if children.is_empty() {
        return children;
    }
    let Ok(own) = std::fs::read(parent.path("auxv")) else {
        return Vec::new();
    };
    children.retain(|pid| std::fs::read(format!("/proc/{pid}/auxv")).is_ok_and(|its| its == own));
    children
}

/// The thread of this process that holds the mutex at this address, if it is one of glibc's.
///
/// A locked mutex begins with 2 while someone waits for it, and its third word is its owner. A futex
/// of another kind at worst has one more thread sampled.
pub fn owner_of_mutex(address: usize) -> Option<ThreadId> {
    const CONTENDED: u32 = 2;
    let mut words = [[0; 4]; 3];
    local::memory::copy_from(std::process::id(), address, words.as_flattened_mut()).ok()?;
    let [lock, _, owner] = words.map(u32::from_ne_bytes);
    if lock == CONTENDED && owner != 0 {
        Some(ThreadId(owner))
    } else {
        None
    }
}
