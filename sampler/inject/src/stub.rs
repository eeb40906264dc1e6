//! The machine code that runs in the process, and where it is put.
//!
//! The stub has two parts, which [`arch`] writes for each machine. The borrowed thread runs the
//! first:
//!
//! 1. It blocks signals and saves `errno`.
//! 2. It maps a [`Mailbox`], and starts a detached thread on the second part.
//! 3. It restores `errno`, and calls `gettid`. At this handover, a living tracer steps in.
//! 4. If its call had a deadline in the kernel, it restores its mask and finishes that call.
//! 5. It calls `rt_sigreturn` on the frame at its stack pointer.
//!
//! The new thread makes a file in memory, and then calls the functions that its mailbox names. It
//! closes the file and ends when it is told to, or has been told nothing for a while.

use std::io;

use crate::memory::{Memory, number_at, put_words};
use crate::{Error, Program, arch};

/// The signals that the stub blocks, and its new thread with it. glibc's signal 33 stays open,
/// since `setuid` waits until every thread has taken it.
pub const BLOCKED_SIGNALS: u64 = !(1 << 32);

/// What the stub begins with, in this release and in any other.
pub const MAGIC: u64 = u64::from_le_bytes(*b"gptui-in");

/// The functions whose addresses follow the magic, in the order in which the stub has them.
const IMPORTS: [&str; 3] = ["__errno_location", "pthread_create", "pthread_detach"];

/// The smallest size of a page.
const PAGE_BYTES: u64 = 4096;

/// The size of the mailbox's mapping, most of which is room for a call's text.
pub const MAILBOX_BYTES: usize = 256 << 10;

/// How long the new thread sleeps between two looks at its mailbox, and after how many it gives up.
pub const POLL_NS: u64 = 5_000_000;
pub const MAX_POLLS: u32 = 2000;

/// The values of [`Mailbox::state`] beside 0, with which it begins. The new thread sets `IDLE`, and
/// only then does the other side set one of the others.
pub const IDLE: u8 = 1;
pub const CALL: u8 = 2;
pub const QUIT: u8 = 3;

/// The layout of the memory through which the new thread takes calls. It is never unmapped, so that
/// a late write cannot hit anything else.
#[repr(C)]
pub struct Mailbox {
    pub state: u8,
    /// The new thread's `pthread_t`.
    pub thread: u64,
    /// Its id, as its own process knows it.
    pub tid: u64,
    /// The descriptor of the file in memory, or a negative error number.
    pub file: i64,
    pub function: u64,
    pub arguments: [u64; 2],
    pub result: u64,
}

/// The stub as it was assembled.
pub struct Template {
    pub bytes: &'static [u8],
    /// The offsets of the borrowed thread's first instruction, and of the one after the handover.
    pub entry: usize,
    pub handover: usize,
}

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
