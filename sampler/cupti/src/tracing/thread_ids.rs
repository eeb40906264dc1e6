//! Finds the threads that old overhead records mean. Before CUPTI 12.4 such a record names its
//! thread by the low half of `pthread_self`, whatever CUPTI has been told.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_THREADS: usize = 4096;

/// The id by which `get_robust_list` means the calling thread.
const CALLING_THREAD: u32 = 0;

/// A map from CUPTI's numbers for threads to the ids that Linux gives them. A new thread may get
/// the number of one that has ended.
#[derive(Default)]
pub struct ThreadIds(Mutex<BTreeMap<u32, u32>>);

impl ThreadIds {
    /// The Linux id of the thread that CUPTI calls `number`.
    pub fn get(&self, number: u32) -> Option<u32> {
        self.lock().get(&number).copied()
    }

    /// Learns the number of the calling thread.
    pub fn note_this_thread(&self) {
        // SAFETY: the call has no arguments and cannot fail.
        let id = unsafe { libc::syscall(libc::SYS_gettid) };
        self.insert(this_pthread(), id as u32);
    }

    /// Learns the number of another thread of this process, if it is still there.
    ///
    /// glibc keeps each thread's list of robust mutexes at one fixed place in the struct that
    /// `pthread_self` points to, and Linux tells where a thread's list is.
    pub fn note_thread(&self, id: u32) {
        let Some(own_list) = robust_list_of(CALLING_THREAD) else {
            return;
        };
        let Some(their_list) = robust_list_of(id) else {
            return;
        };
        let list_offset = own_list.wrapping_sub(this_pthread());
        self.insert(their_list.wrapping_sub(list_offset), id);
    }

    fn insert(&self, pthread: usize, id: u32) {
        let mut ids = self.lock();
        if ids.len() >= MAX_THREADS {
            ids.pop_first();
        }
        ids.insert(pthread as u32, id);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn this_pthread() -> usize {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

/// The address of a thread's list of robust mutexes.
fn robust_list_of(thread: u32) -> Option<usize> {
    let mut address = 0usize;
    let mut length = 0usize;
    // SAFETY: both pointers are valid for the call, and the address is only used as a number.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_robust_list,
            thread,
            &raw mut address,
            &raw mut length,
        )
    };
    if result == 0 && address != 0 {
        Some(address)
    } else {
        None
    }
}
