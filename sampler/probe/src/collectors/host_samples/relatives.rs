//! Finds those whom a launching thread may be waiting for: worker processes, and a mutex's owner.

use wire::ThreadId;

use crate::task::Task;

/// A process that does work for this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Worker {
    pub pid: u32,
    /// Whether it is a copy of this process, and so has its Python at the same addresses.
    pub is_fork: bool,
}

/// The workers that a thread has started: its forks, and the processes of Python's `multiprocessing`.
/// Other programs that it has started, such as a logger's service, are none.
pub fn workers_of(parent: Task) -> Vec<Worker> {
    let mut workers = Vec::new();
    for pid in children_of(parent) {
        // A child that has called `exec` has an auxiliary vector of its own.
        let vector = std::fs::read(format!("/proc/{pid}/auxv")).ok();
        let is_fork = vector.is_some() && vector == std::fs::read(parent.path("auxv")).ok();
        if is_fork {
            workers.push(Worker { pid, is_fork });
            continue;
        }
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let command = String::from_utf8_lossy(&command);
        if command.contains("--multiprocessing-fork") {
            workers.push(Worker { pid, is_fork });
        } else if command.contains("from multiprocessing.forkserver import") {
            let thread = ThreadId(pid);
            let served = children_of(Task { pid, thread }).into_iter();
            workers.extend(served.map(|pid| Worker { pid, is_fork }));
        }
    }
    workers
}

fn children_of(parent: Task) -> Vec<u32> {
    let list = std::fs::read_to_string(parent.path("children")).unwrap_or_default();
    list.split_whitespace().flat_map(str::parse).collect()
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
