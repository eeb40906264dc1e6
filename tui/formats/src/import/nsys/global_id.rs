//! How an export names processes and threads.

use wire::ThreadId;

const FIELD_BITS: u32 = 24;
const FIELD_MASK: u32 = (1 << FIELD_BITS) - 1;

/// A `globalPid` or `globalTid`. It has a byte each for the machine and the VM, and then 24 bits
/// each for the pid and the thread.
#[derive(Clone, Copy)]
pub struct GlobalId(pub i64);

impl GlobalId {
    /// The part that all threads of one process have in common.
    pub fn process_key(self) -> i64 {
        self.0 >> FIELD_BITS
    }

    pub fn pid(self) -> u32 {
        self.process_key() as u32 & FIELD_MASK
    }

    pub fn thread(self) -> ThreadId {
        ThreadId(self.0 as u32 & FIELD_MASK)
    }
}
