//! Before 12.4, an overhead record names its thread by the low half of `pthread_self`, whatever CUPTI has been told.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_THREADS: usize = 4096;

/// From those numbers to the ids that Linux gives threads. A new thread may get the number of one that has ended.
#[derive(Default)]
pub struct ThreadIds(Mutex<BTreeMap<u32, u32>>);

impl ThreadIds {
    pub fn get(&self, number: u32) -> Option<u32> {
        self.lock().get(&number).copied()
    }

    pub fn note_this_thread(&self) {
        // SAFETY: the call has no arguments and cannot fail.
        self.insert(this_thread(), unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }

    /// Learns the number of another thread of this process, if it is still there.
    ///
    /// glibc keeps each thread's list of robust mutexes at one fixed place in the struct that `pthread_self` points to,
    /// and Linux tells where a thread's list is.
    pub fn note_thread(&self, id: u32) {
        if let (Some(own), Some(theirs)) = (robust_list_of(0), robust_list_of(id)) {
            self.insert(theirs.wrapping_sub(own.wrapping_sub(this_thread())), id);
        }
    }

    fn insert(&self, pthread: usize, id: u32) {
        let mut ids = self.lock();
        if ids.len() >= MAX_THREADS {
            ids.pop_first();
        }
        ids.insert(pthread as u32, id);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn this_thread() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

/// Thread 0 is the calling one.
fn robust_list_of(thread: u32) -> Option<usize> {
    let (mut address, mut length) = (0usize, 0usize);
    // SAFETY: both pointers are valid for the call, and the address is only used as a number.
    let result = unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut address, &raw mut length) };
    (result == 0 && address != 0).then_some(address)
}
