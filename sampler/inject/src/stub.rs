//! The machine code that runs in the process, and where it is put.
//!
//! The stub has two parts, which [`arch`] writes for each machine. The borrowed thread runs the
//! first:
//!
//! 1. It blocks signals and saves `errno`.
//! 2. It maps a mailbox, and starts a detached thread on the second part.
//! 3. It restores `errno`, and calls `gettid`. At this handover, a living tracer steps in.
//! 4. If its call had a deadline in the kernel, it restores its mask and finishes that call.
//! 5. It calls `rt_sigreturn` on the frame at its stack pointer.
//!
//! The new thread makes a file in memory, and then calls the functions that its mailbox names. It
//! closes the file and ends when it is told to, or has been told nothing for a while.

use std::io;

use crate::contract::MAGIC;
use crate::memory::{Memory, number_at, put_words};
use crate::{Error, Program, arch};

/// The functions whose addresses follow the magic, in the order in which the stub has them.
const IMPORTS: [&str; 3] = ["__errno_location", "pthread_create", "pthread_detach"];

/// The smallest size of a page.
const PAGE_BYTES: u64 = 4096;

/// The stub for one process.
pub struct Stub {
    address: u64,
    bytes: Vec<u8>,
}

impl Stub {
    /// Links the stub, and finds a place for it without changing anything yet.
    ///
    /// The place is the rest of the last page of an object's code, which is executable but belongs
    /// to no segment. Mapping a page would need code to run first. The stub stays there, since a
    /// thread may be in it for as long as it sleeps.
    pub fn prepare(program: &Program) -> Result<Self, Error> {
        let mut bytes = arch::template().bytes.to_vec();
        for (index, name) in IMPORTS.into_iter().enumerate() {
            put_words(&mut bytes, 8 + 8 * index, &[program.glibc_function(name)?]);
        }

        for code in program
            .lasting_objects()
            .into_iter()
            .flat_map(|object| &object.code)
        {
            let address = code.end.next_multiple_of(16);
            if address + bytes.len() as u64 > code.end.next_multiple_of(PAGE_BYTES) {
                continue;
            }
            // The stub of another release may be in use.
            let present = program.memory.read(address, bytes.len())?;
            if present == bytes || number_at(&present, 0, 8) != MAGIC {
                return Ok(Stub { address, bytes });
            }
        }
        Err(Error::NoRoom)
    }

    pub fn write(&self, memory: &Memory) -> io::Result<()> {
        memory.write(self.address, &self.bytes)
    }

    pub fn entry(&self) -> u64 {
        self.address + arch::template().entry as u64
    }

    pub fn handover(&self) -> u64 {
        self.address + arch::template().handover as u64
    }
}
