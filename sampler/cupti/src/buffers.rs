//! The buffers that CUPTI writes records into.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::monotonic_ns;
use crate::records::Records;
use crate::sizing::Sizing;

const MAX_SPARES: usize = 8;

/// The memory of a buffer, in words because records need 8-byte alignment. It is all zero whenever
/// it is handed out.
type Words = Vec<u64>;

/// The address and length in bytes of a buffer that CUPTI has.
#[derive(Clone, Copy)]
pub(crate) struct RawBuffer {
    pub start: *mut u8,
    pub length: usize,
}

impl RawBuffer {
    fn of(words: &mut [u64]) -> Self {
        RawBuffer {
            start: words.as_mut_ptr().cast(),
            length: size_of_val(words),
        }
    }
}

/// Lends buffers to CUPTI, and knows which of them it still holds.
pub struct Buffers {
    pool: Mutex<Pool>,
    /// The process that made the pool.
    pid: u32,
}

#[derive(Default)]
struct Pool {
    lent: Vec<LentBuffer>,
    spares: Vec<Words>,
    sizing: Sizing,
    exchanges: u64,
    /// Buffers that were lent before this time are not expected back.
    written_off_ns: u64,
}

struct LentBuffer {
    words: Words,
    /// When CUPTI asked for the buffer.
    lent_ns: u64,
}

impl Default for Buffers {
    fn default() -> Self {
        Buffers {
            pool: Mutex::default(),
            pid: std::process::id(),
        }
    }
}

impl Buffers {
    /// Whether this process is a fork of the one that lent the buffers.
    pub(crate) fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the pool for a callback of CUPTI, which also runs in forked children. A child never
    /// waits, because the lock's holder may have stayed behind in the parent.
    fn pool_for_callback(&self) -> Option<MutexGuard<'_, Pool>> {
        if self.is_inherited() {
            self.pool.try_lock().ok()
        } else {
            Some(self.pool())
        }
    }

    /// Gives CUPTI a buffer. It runs on a thread of the program.
    pub(crate) fn lend(&self) -> RawBuffer {
        let Some(mut pool) = self.pool_for_callback() else {
            return RawBuffer::of(zeroed(Sizing::default().size).leak());
        };
        pool.exchanges += 1;
        pool.sizing.requested();

        let size = pool.sizing.size;
        let mut words = match pool
            .spares
            .iter()
            .position(|spare| size_of_val(&spare[..]) == size)
        {
            Some(index) => pool.spares.swap_remove(index),
            None => zeroed(size),
        };
        let buffer = RawBuffer::of(&mut words);
        pool.lent.push(LentBuffer {
            words,
            lent_ns: monotonic_ns(),
        });
        buffer
    }

    /// Takes back a buffer whose records have been passed on. One that another profiler allocated
    /// is left alone.
    pub(crate) fn take_back(&self, start: *mut u8, used_bytes: usize) {
        let Some(mut pool) = self.pool_for_callback() else {
            return;
        };
        pool.exchanges += 1;
        let Some(index) = pool.position_of(start) else {
            return;
        };
        let LentBuffer { mut words, lent_ns } = pool.lent.swap_remove(index);
        pool.sizing.delivered(
            used_bytes,
            size_of_val(&words[..]),
            monotonic_ns() - lent_ns,
        );
        if pool.spares.len() >= MAX_SPARES {
            return;
        }

        drop(pool);
        words.fill(0);
        if let Some(mut pool) = self.pool_for_callback() {
            pool.spares.push(words);
        }
    }

    /// Adapts the size of buffers to the rate of records. Call it after each periodic flush.
    pub(crate) fn adapt(&self) {
        let mut pool = self.pool();
        pool.sizing.flushed();
        let size = pool.sizing.size;
        pool.spares.retain(|spare| size_of_val(&spare[..]) == size);
    }

    /// When CUPTI asked for the oldest buffer that it still holds. Work that was launched earlier
    /// has all been delivered.
    pub fn oldest_lent_ns(&self) -> Option<u64> {
        let pool = self.pool();
        let times = pool.lent.iter().map(|buffer| buffer.lent_ns);
        times
            .filter(|&lent_ns| lent_ns >= pool.written_off_ns)
            .min()
    }

    /// Stops expecting the buffers that were lent by `time_ns`, as CUPTI has given them to another
    /// profiler. Their memory stays.
    pub fn write_off(&self, time_ns: u64) {
        self.pool().written_off_ns = time_ns;
    }

    /// The buffers that CUPTI asked for from `time_ns` on, and still holds.
    pub(crate) fn lent_since(&self, time_ns: u64) -> Vec<RawBuffer> {
        let mut pool = self.pool();
        let lent = pool
            .lent
            .iter_mut()
            .filter(|buffer| buffer.lent_ns >= time_ns);
        lent.map(|buffer| RawBuffer::of(&mut buffer.words))
            .collect()
    }

    /// When CUPTI asked for the buffer that holds these records. None of them was timed earlier.
    pub fn lent_ns(&self, records: &Records<'_>) -> Option<u64> {
        let pool = self.pool();
        let index = pool.position_of(records.buffer())?;
        Some(pool.lent[index].lent_ns)
    }

    /// How many times CUPTI has asked for or returned a buffer.
    pub fn exchanges(&self) -> u64 {
        self.pool().exchanges
    }
}

impl Pool {
    fn position_of(&self, start: *const u8) -> Option<usize> {
        self.lent
            .iter()
            .position(|buffer| buffer.words.as_ptr().cast() == start)
    }
}

fn zeroed(bytes: usize) -> Words {
    vec![0; bytes / size_of::<u64>()]
}

#[cfg(test)]
impl Buffers {
    /// A pool as a forked child sees it.
    pub(crate) fn inherited() -> Self {
        Buffers {
            pid: 0,
            ..Buffers::default()
        }
    }

    /// Leaves the pool locked, as a thread that stayed behind in the parent does.
    pub(crate) fn lock_for_good(&self) {
        std::mem::forget(self.pool());
    }
}
