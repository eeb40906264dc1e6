//! What differs between machines: the registers, the signal frame and the stub's code.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
mod aarch64_stub;
mod template;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
mod x86_64_stub;

use std::io;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::template::template;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
use crate::memory::{number_at, put_words};
use crate::tracee::Tracee;
use crate::wait::Wait;

/// A thread's general registers, in the order in which `ptrace` has them.
#[derive(Clone, Copy)]
pub struct Registers([u64; REGISTER_COUNT]);

impl Registers {
    pub fn read(tracee: &Tracee) -> io::Result<Self> {
        let bytes = tracee.register_set(libc::NT_PRSTATUS)?;
        // A thread in 32-bit code has fewer.
        if bytes.len() != REGISTER_COUNT * 8 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(Registers(std::array::from_fn(|index| {
            number_at(&bytes, index * 8, 8)
        })))
    }

    pub fn write(&self, tracee: &Tracee) -> io::Result<()> {
        let mut bytes = [0; REGISTER_COUNT * 8];
        put_words(&mut bytes, 0, &self.0);
        tracee.set_register_set(libc::NT_PRSTATUS, &bytes)
    }
}

/// A thread at a safe moment, with all that it needs to go on from there.
pub struct Moment {
    pub registers: Registers,
    /// The floating-point and vector registers.
    pub vectors: Vec<u8>,
    pub signal_mask: u64,
    /// The call that was interrupted, if the thread was in one.
    pub wait: Option<Wait>,
}

/// What `rt_sigreturn` restores a thread from, and where on its stack that goes.
///
/// Its alternate signal stack has no size. The kernel refuses that quietly, and keeps the real one.
pub struct SignalFrame {
    pub address: u64,
    pub bytes: Vec<u8>,
}
