//! Getting records out of CUPTI.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::sync::{MutexGuard, PoisonError};

use super::{ThreadIds, Tracing};
use crate::Error;
use crate::driver::Driver;
use crate::library::call;
use crate::records::Records;

/// In every release.
const CALL_RECORD_BYTES: usize = 40;

/// Gets records, on CUPTI's thread or on the one that flushes. It must not call CUDA.
pub trait Receiver: Sync {
    fn receive(&self, records: Records<'_>);
}

impl Tracing {
    /// Delivers every buffer whose records have all finished, or with `force` every buffer. Neither waits for the GPU.
    ///
    /// Force only in a process that is about to exit: it would grow from then on.
    pub fn flush(&self, force: bool) -> Result<(), Error> {
        // SAFETY: the type is that of cupti_activity.h.
        let flushed = unsafe { call!(self.cupti, cuptiActivityFlushAll(force.into() => u32)) };
        self.buffers.adapt();
        flushed
    }

    /// How many records CUPTI has dropped since the last call.
    pub fn take_dropped(&self) -> u64 {
        let mut dropped = 0;
        // SAFETY: the types are those of cupti_activity.h; a null context means the global queue.
        let _ = unsafe {
            call!(self.cupti, cuptiActivityGetNumDroppedRecords(null_mut() => *mut c_void, 0 => u32, &mut dropped => *mut usize))
        };
        dropped as u64
    }

    /// Proves that the records come here at this very moment, and not to another profiler. It needs
    /// `cuDriverGetVersion` among the recorded calls.
    pub fn is_heard(&self, driver: Option<Driver>) -> bool {
        let before = self.buffers.exchanges();
        let is_silent = || self.buffers.exchanges() == before;
        let make_record = || driver.and_then(Driver::release).is_some();
        if make_record() && self.flush(false).is_ok() && self.cupti.release.0 < 13 {
            // All threads share one buffer, which unfinished work keeps with CUPTI. Once it is full, another is asked for.
            let room = self.lent().into_iter().map(|(_, length)| length).max().unwrap_or(0);
            for _ in (0..room / CALL_RECORD_BYTES).take_while(|_| is_silent()) {
                make_record();
            }
        }
        !is_silent()
    }

    /// Passes on the records of each buffer that CUPTI still holds, up to its first unfinished one. They come again when
    /// the buffer does, which is not before the result is dropped. `None` if the records no longer come here.
    pub fn peek(&self, driver: Option<Driver>) -> Option<MutexGuard<'_, ()>> {
        let no_delivery = self.is_heard(driver).then(|| self.hold_deliveries())?;
        for (buffer, length) in self.lent() {
            // SAFETY: no other profiler has had this buffer, and it stays lent meanwhile. It was zeroed, and CUPTI gives a
            // record its kind as it finishes it. Only kinds are read here.
            let records = unsafe { Records::new(self.next_record, self.cupti.version, buffer, length) };
            let finished = records.finished_part();
            if see_other_threads_writes() {
                self.receiver.receive(finished);
            }
        }
        Some(no_delivery)
    }

    fn lent(&self) -> Vec<(*mut u8, usize)> {
        self.buffers.lent_since(self.started_ns.load(Relaxed))
    }

    fn hold_deliveries(&self) -> MutexGuard<'_, ()> {
        self.delivery.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes all that other threads wrote before a value that this thread has read visible too, and says whether it could.
///
/// x86 keeps that order by itself. On Arm a record's kind may show before its fields, and CUPTI has no barrier between
/// them that we could pair one with. So Linux is asked to run a barrier on every CPU.
fn see_other_threads_writes() -> bool {
    const MEMBARRIER_CMD_GLOBAL: libc::c_int = 1;
    fence(SeqCst);
    // SAFETY: the call takes no pointers.
    cfg!(target_arch = "x86_64") || unsafe { libc::syscall(libc::SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) } == 0
}

/// Always gives a real buffer: declining can crash CUPTI before 12.9, and makes a program grow with 13.0.
pub(super) unsafe extern "C" fn lend(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    let (address, length) = Tracing::installed().map_or((null_mut(), 0), |tracing| {
        tracing.thread_ids.iter().for_each(ThreadIds::note_this_thread);
        tracing.buffers.lend()
    });
    // SAFETY: CUPTI passes three valid places to write to.
    unsafe { (*buffer, *size, *most_records) = (address, length, 0) };
}

pub(super) unsafe extern "C" fn deliver(
    _context: *mut c_void,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    used: usize,
) {
    let Some(tracing) = Tracing::installed() else { return };
    let _delivery = tracing.hold_deliveries();
    // SAFETY: CUPTI is delivering this buffer now, and the receiver cannot keep the records past its call.
    let records = unsafe { Records::new(tracing.next_record, tracing.cupti.version, buffer, used) };
    let _ = catch_unwind(AssertUnwindSafe(|| tracing.receiver.receive(records)));
    tracing.buffers.take_back(buffer, used);
}
