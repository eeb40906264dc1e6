//! The registers and the signal frame of aarch64.
//!
//! Here the kernel prepares to repeat an interrupted call before the tracer sees the thread: `pc`
//! is back at the `svc`, and `x0` has the first argument again. What is left to do, it remembers
//! only until the thread runs. So [`resume`] does that itself.

use std::ffi::c_int;
use std::io;

use super::{Moment, Registers, SignalFrame};
use crate::error::Failure;
use crate::memory::{Memory, number_at, put, put_words};
use crate::tracee::{Stop, Tracee};
use crate::wait::{Syscall, Wait};
use crate::{Error, Obstacle, Status};

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const REGISTER_COUNT: usize = 34;

/// The 32 vector registers, and then FPSR and FPCR.
pub const VECTOR_SET: c_int = libc::NT_PRFPREG;
const VECTOR_BYTES: usize = 512;

const NT_ARM_TLS: c_int = 0x401;
const NT_ARM_SVE: c_int = 0x405;
const NT_ARM_SSVE: c_int = 0x40b;
const NT_ARM_ZA: c_int = 0x40c;
const NT_ARM_GCS: c_int = 0x410;

const CALL_NUMBER: usize = 8;
const SP: usize = 31;
const PC: usize = 32;
const PSTATE: usize = 33;

/// The instruction `svc #0`.
const SVC: u64 = 0xd400_0001;
const INSTRUCTION_BYTES: u64 = 4;

/// Offsets in the frame, which is a `siginfo_t` and then a `ucontext_t` as the kernel has it.
pub(super) const FRAME_MASK: usize = 168;
const FRAME_REGISTERS: usize = 312;
pub(super) const FRAME_RESULT: usize = FRAME_REGISTERS;
const FRAME_RECORDS: usize = 592;
const FRAME_BYTES: usize = FRAME_RECORDS + 4096;

/// The bytes below the stack pointer that are left alone, although no convention asks for it.
const RED_ZONE_BYTES: u64 = 128;

impl Registers {
    pub fn instruction_pointer(&self) -> u64 {
        self.0[PC]
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[SP]
    }

    pub fn thread_pointer(&self, tracee: &Tracee) -> io::Result<u64> {
        Ok(number_at(&tracee.register_set(NT_ARM_TLS)?, 0, 8))
    }

    /// The call that the thread would make at once if it were let go.
    pub fn interrupted_call(&self, memory: &Memory) -> Option<Syscall> {
        if memory
            .read_number(self.0[PC], INSTRUCTION_BYTES as usize)
            .ok()?
            != SVC
        {
            return None;
        }
        Some(Syscall {
            number: self.0[CALL_NUMBER] as i64,
            arguments: std::array::from_fn(|index| self.0[index]),
        })
    }

    /// The number of the call from which the thread is returning, unless that was interrupted.
    pub fn finished_call(&self, memory: &Memory) -> Option<i64> {
        let previous = memory.read_number(
            self.0[PC].wrapping_sub(INSTRUCTION_BYTES),
            INSTRUCTION_BYTES as usize,
        );
        if previous.ok()? == SVC {
            Some(self.0[CALL_NUMBER] as i64)
        } else {
            None
        }
    }

    /// The registers with which the thread begins the stub.
    pub fn diverted(mut self, entry: u64, frame: u64, wait: Option<Wait>) -> Self {
        /// The bits that are set just after an indirect branch, and ask for a `bti` at its target.
        const BRANCH_TYPE: u64 = 3 << 10;

        self.0[PC] = entry;
        self.0[SP] = frame;
        self.0[PSTATE] &= !BRANCH_TYPE;
        self.0[19] = u64::from(wait == Some(Wait::Deadline));
        self
    }

    /// At the handover, the address of the mailbox or a negative error number.
    pub fn stub_outcome(&self) -> i64 {
        self.0[20] as i64
    }
}

/// A call that has failed with EINTR cannot be repeated here, since its first argument is gone.
pub fn undo_eintr(_: &Tracee, _: &Registers) -> io::Result<bool> {
    Ok(false)
}

/// Fails if the thread has state that a signal frame from here cannot restore. What SVE adds to
/// the vector registers does not outlive a system call anyway.
pub fn check_thread(tracee: &Tracee, _: &Status, is_in_call: bool) -> Result<(), Failure> {
    /// The size of the header of each scalable set, which begins with the size of the whole.
    const HEADER_BYTES: u64 = 16;
    /// Where that header says whether the scalable registers are in use.
    const HEADER_FLAGS: usize = 12;

    let has_shadow_stack = field(tracee, NT_ARM_GCS, 0) & 1 != 0;
    if has_shadow_stack {
        return Err(Error::ShadowStack.into());
    }
    let uses_sve = [NT_ARM_SVE, NT_ARM_SSVE]
        .iter()
        .any(|&set| field(tracee, set, HEADER_FLAGS) & 1 != 0);
    let uses_matrix = field(tracee, NT_ARM_ZA, 0) > HEADER_BYTES;
    if uses_matrix || (uses_sve && !is_in_call) {
        Err(Obstacle::ScalableVectors.into())
    } else {
        Ok(())
    }
}

/// Four bytes of a set of registers, or 0 if the processor lacks that set.
fn field(tracee: &Tracee, set: c_int, offset: usize) -> u64 {
    tracee
        .register_set(set)
        .map_or(0, |bytes| number_at(&bytes, offset, 4))
}

pub fn signal_frame(moment: &Moment) -> io::Result<SignalFrame> {
    const FPSIMD_MAGIC: u64 = 0x4650_8001;
    const FPSIMD_RECORD_BYTES: u64 = 528;

    let mut registers = moment.registers.0;
    // The stub finishes a call with a deadline itself, and puts its result into the frame.
    if moment.wait == Some(Wait::Deadline) {
        registers[PC] += INSTRUCTION_BYTES;
    }
    let vectors = moment
        .vectors
        .get(..VECTOR_BYTES + 8)
        .ok_or(io::ErrorKind::Unsupported)?;

    let mut bytes = vec![0; FRAME_BYTES];
    put_words(&mut bytes, FRAME_MASK, &[moment.signal_mask]);
    put_words(&mut bytes, FRAME_REGISTERS, &registers);
    put_words(
        &mut bytes,
        FRAME_RECORDS,
        &[FPSIMD_MAGIC | FPSIMD_RECORD_BYTES << 32],
    );
    put(&mut bytes, FRAME_RECORDS + 8, &vectors[VECTOR_BYTES..]);
    put(&mut bytes, FRAME_RECORDS + 16, &vectors[..VECTOR_BYTES]);
    Ok(SignalFrame {
        address: (registers[SP] - RED_ZONE_BYTES - FRAME_BYTES as u64) & !15,
        bytes,
    })
}

/// Puts the general registers back, so that the thread resumes its call, or ends it for a signal
/// that has come meanwhile. Whether a handler ends a [`Wait::Restartable`] cannot be told from
/// outside, so that goes on, as if the signal had come just before the call.
pub fn resume(tracee: &mut Tracee, moment: &Moment, status: &Status) -> Result<(), Error> {
    let mut registers = moment.registers;
    if moment.wait == Some(Wait::Deadline) {
        // After a handler, this fails with EINTR by itself.
        registers.0[CALL_NUMBER] = libc::SYS_restart_syscall as u64;
    }
    registers.write(tracee)?;

    if matches!(moment.wait, Some(Wait::Interruptible | Wait::Countdown))
        && let Stop::Signal(signal) = tracee.run_to_syscall()?
        && status.bits("SigCgt") >> (signal - 1) & 1 != 0
    {
        registers.0[0] = -i64::from(libc::EINTR) as u64;
        registers.0[PC] += INSTRUCTION_BYTES;
        registers.write(tracee)?;
    }
    Ok(())
}
