//! The buffers that CUPTI writes records into.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::clock::monotonic_ns;
use crate::records::Records;
use crate::sizing::Sizing;

const SPARES: usize = 8;

/// Words, because records need 8-byte alignment. All zero whenever it is handed out.
type Buffer = Vec<u64>;

#[derive(Default)]
pub struct Buffers(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    /// With the time at which CUPTI asked for each.
    lent: Vec<(Buffer, u64)>,
    spare: Vec<Buffer>,
    sizing: Sizing,
    exchanges: u64,
    /// Buffers that were lent before this are not expected back.
    written_off_ns: u64,
}

impl Buffers {
    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs on a thread of the program.
    pub(crate) fn lend(&self) -> (*mut u8, usize) {
        let mut pool = self.pool();
        pool.exchanges += 1;
        pool.sizing.requested();
        let size = pool.sizing.size;
        let spare = pool.spare.iter().position(|spare| spare.len() * 8 == size);
        let mut buffer = spare.map_or_else(|| vec![0; size / 8], |index| pool.spare.swap_remove(index));
        let address = buffer.as_mut_ptr().cast();
        pool.lent.push((buffer, monotonic_ns()));
        (address, size)
    }

    /// Call once its records have been passed on. A buffer that another profiler allocated is left alone.
    pub(crate) fn take_back(&self, address: *mut u8, used: usize) {
        let mut pool = self.pool();
        pool.exchanges += 1;
        let Some(index) = pool.lent.iter().position(|(lent, _)| lent.as_ptr().cast() == address) else { return };
        let (mut buffer, lent_ns) = pool.lent.swap_remove(index);
        pool.sizing.delivered(used, buffer.len() * 8, monotonic_ns() - lent_ns);
        if pool.spare.len() < SPARES {
            drop(pool);
            buffer.fill(0);
            self.pool().spare.push(buffer);
        }
    }

    /// Call after each periodic flush.
    pub(crate) fn adapt(&self) {
        let mut pool = self.pool();
        pool.sizing.flushed();
        let size = pool.sizing.size;
        pool.spare.retain(|spare| spare.len() * 8 == size);
    }

    /// When the oldest buffer that CUPTI still holds was asked for. Work launched earlier has all been delivered.
    pub fn oldest_lent_ns(&self) -> Option<u64> {
        let pool = self.pool();
        pool.lent.iter().map(|&(_, lent_ns)| lent_ns).filter(|&lent_ns| lent_ns >= pool.written_off_ns).min()
    }

    /// Stops expecting the buffers that were lent by then, as CUPTI has given them to another profiler. Their memory stays.
    pub fn write_off(&self, time_ns: u64) {
        self.pool().written_off_ns = time_ns;
    }

    /// The address and length of each buffer that CUPTI asked for from that time on, and still holds.
    pub(crate) fn lent_since(&self, time_ns: u64) -> Vec<(*mut u8, usize)> {
        let mut pool = self.pool();
        let lent = pool.lent.iter_mut().filter(|(_, lent_ns)| *lent_ns >= time_ns);
        lent.map(|(buffer, _)| (buffer.as_mut_ptr().cast(), buffer.len() * 8)).collect()
    }

    /// When the buffer that holds these records was asked for. None of them was timed earlier.
    pub fn lent_ns(&self, records: &Records<'_>) -> Option<u64> {
        self.pool().lent.iter().find(|(lent, _)| lent.as_ptr().cast() == records.buffer()).map(|&(_, lent_ns)| lent_ns)
    }

    /// How many times CUPTI has asked for or returned a buffer.
    pub fn exchanges(&self) -> u64 {
        self.pool().exchanges
    }
}
