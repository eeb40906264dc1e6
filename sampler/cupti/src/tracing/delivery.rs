//! The callbacks through which CUPTI asks for buffers and gives them back.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::thread_ids::ThreadIds;
use crate::buffers::{Buffers, RawBuffer};
use crate::records::{NextRecord, Records};

/// Gets records, on CUPTI's thread or on the one that flushes. It must not call CUDA.
pub trait Receiver: Sync {
    fn receive(&self, records: Records<'_>);
}

/// The way from CUPTI's buffers to a [`Receiver`].
pub(super) struct Delivery {
    pub buffers: Buffers,
    pub thread_ids: Option<ThreadIds>,
    pub receiver: &'static dyn Receiver,
    pub next_record: NextRecord,
    /// The `cuptiGetVersion` of the library that writes the records.
    pub version: u32,
    /// Held from a buffer's delivery until the buffer has been taken back.
    pub lock: Mutex<()>,
}

/// The delivery that the callbacks use, since they take no argument of ours.
static CURRENT: AtomicPtr<Delivery> = AtomicPtr::new(null_mut());

impl Delivery {
    /// Makes this the delivery that CUPTI's callbacks use from now on.
    pub fn make_current(&'static self) {
        CURRENT.store(std::ptr::from_ref(self).cast_mut(), Release);
    }

    fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or a static reference that `make_current` stored.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// Keeps CUPTI from delivering until the result is dropped.
    pub fn pause(&self) -> MutexGuard<'_, ()> {
        self.lock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes on the records of a buffer that CUPTI still holds, up to its first unfinished one.
    ///
    /// # Safety
    /// `buffer` must be lent, and stay so during the call. No other profiler may have had it.
    pub unsafe fn peek(&self, buffer: RawBuffer) {
        // SAFETY: the caller vouches for the buffer. It was zeroed, and CUPTI gives a record its
        // kind as it finishes it. Only kinds are read before the barrier.
        let records =
            unsafe { Records::new(self.next_record, self.version, buffer.start, buffer.length) };
        let finished = records.finished_part();
        if see_other_threads_writes() {
            self.receiver.receive(finished);
        }
    }

    fn lend(&self) -> RawBuffer {
        if let Some(ids) = &self.thread_ids
            && !self.buffers.is_inherited()
        {
            ids.note_this_thread();
        }
        self.buffers.lend()
    }

    /// # Safety
    /// CUPTI must be delivering `used_bytes` of records at `start` now.
    unsafe fn deliver(&self, start: *mut u8, used_bytes: usize) {
        // A forked child's records are not wanted, and any lock may be held there for ever.
        if self.buffers.is_inherited() {
            self.buffers.take_back(start, used_bytes);
            return;
        }

        let _delivering = self.pause();
        // SAFETY: the caller vouches for the buffer, and the receiver cannot keep the records past
        // its call.
        let records = unsafe { Records::new(self.next_record, self.version, start, used_bytes) };
        let _ = catch_unwind(AssertUnwindSafe(|| self.receiver.receive(records)));
        self.buffers.take_back(start, used_bytes);
    }
}

/// Makes all that other threads wrote before a value that this thread has read visible too, and
/// says whether it could.
///
/// x86 keeps that order by itself. On Arm a record's kind may show before its fields, and CUPTI has
/// no barrier between them that we could pair one with. So Linux is asked to run a barrier on every
/// CPU.
fn see_other_threads_writes() -> bool {
    const MEMBARRIER_CMD_GLOBAL: libc::c_int = 1;
    fence(SeqCst);
    if cfg!(target_arch = "x86_64") {
        return true;
    }
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) == 0 }
}

/// The callback by which CUPTI asks for a buffer. It always gives a real one: declining can crash
/// CUPTI before 12.9, and makes a program grow with 13.0.
pub(super) unsafe extern "C" fn lend(
    start: *mut *mut u8,
    length: *mut usize,
    max_records: *mut usize,
) {
    let buffer = match Delivery::current() {
        Some(delivery) => delivery.lend(),
        None => RawBuffer {
            start: null_mut(),
            length: 0,
        },
    };
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe {
        *start = buffer.start;
        *length = buffer.length;
        *max_records = 0;
    }
}

/// The callback by which CUPTI gives a buffer back.
pub(super) unsafe extern "C" fn deliver(
    _context: *mut c_void,
    _stream: u32,
    start: *mut u8,
    _length: usize,
    used_bytes: usize,
) {
    if let Some(delivery) = Delivery::current() {
        // SAFETY: CUPTI is delivering this buffer now.
        unsafe { delivery.deliver(start, used_bytes) };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[derive(Default)]
    struct Witness {
        has_received: AtomicBool,
    }

    impl Receiver for Witness {
        fn receive(&self, _: Records<'_>) {
            self.has_received.store(true, SeqCst);
        }
    }

    extern "C" fn no_record(_: *mut u8, _: usize, _: *mut *mut u8) -> u32 {
        1
    }

    #[test]
    fn a_forked_child_gets_a_buffer_and_returns_it_though_every_lock_is_held() {
        let witness: &Witness = Box::leak(Box::default());
        let delivery = Delivery {
            buffers: Buffers::inherited(),
            thread_ids: Some(ThreadIds::default()),
            receiver: witness,
            next_record: no_record,
            version: 0,
            lock: Mutex::default(),
        };
        delivery.buffers.lock_for_good();
        let _ids = delivery.thread_ids.as_ref().unwrap().lock();
        let _paused = delivery.pause();

        let buffer = delivery.lend();
        assert!(!buffer.start.is_null() && buffer.length > 0);
        // SAFETY: the buffer was just lent, and holds no records.
        unsafe { delivery.deliver(buffer.start, 0) };
        assert!(!witness.has_received.load(SeqCst));
    }
}
