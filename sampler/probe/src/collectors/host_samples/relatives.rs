//! Finds those whom a launching thread may be waiting for: forked workers, and a mutex's owner.
#![allow(unsafe_code)]

use wire::ThreadId;

use super::blocking::Task;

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
    let mut words = [0u32; 3];
    let local = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(&words),
    };
    let remote = libc::iovec {
        iov_base: std::ptr::without_provenance_mut(address),
        iov_len: size_of_val(&words),
    };
    // SAFETY: `local` is valid for the call, and the kernel checks `remote`.
    unsafe { libc::process_vm_readv(std::process::id() as i32, &local, 1, &remote, 1, 0) };
    let [lock, _, owner] = words;
    if lock == CONTENDED && owner != 0 {
        Some(ThreadId(owner))
    } else {
        None
    }
}
