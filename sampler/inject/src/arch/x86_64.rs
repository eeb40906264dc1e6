//! The registers and the signal frame of x86-64.

use std::ffi::c_int;
use std::io;

use super::{Moment, Registers, SignalFrame};
use crate::error::Failure;
use crate::memory::{Memory, number_at, put, put_words};
use crate::tracee::Tracee;
use crate::wait::{Syscall, Wait};
use crate::{Error, Status};

pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const REGISTER_COUNT: usize = 27;

/// `NT_X86_XSTATE`: all that XSAVE saves.
pub const VECTOR_SET: c_int = 0x202;

const RAX: usize = libc::RAX as usize;
const ORIG_RAX: usize = libc::ORIG_RAX as usize;
const RIP: usize = libc::RIP as usize;
const RSP: usize = libc::RSP as usize;
const EFLAGS: usize = libc::EFLAGS as usize;

/// The kernel's own results for a call that is to be resumed.
const ERESTARTSYS: i64 = -512;
const ERESTARTNOINTR: i64 = -513;
const ERESTARTNOHAND: i64 = -514;
const ERESTART_RESTARTBLOCK: i64 = -516;

const SYSCALL_BYTES: u64 = 2;

/// The bytes below the stack pointer that a function may use without moving it.
const RED_ZONE_BYTES: u64 = 128;

/// Offsets in the frame, which is a `ucontext_t` as the kernel has it, and then the XSAVE area.
const FRAME_REGISTERS: usize = 40;
pub(super) const FRAME_RESULT: usize = FRAME_REGISTERS + 8 * libc::REG_RAX as usize;
const FRAME_SEGMENTS: usize = FRAME_REGISTERS + 8 * libc::REG_CSGSFS as usize;
const FRAME_VECTORS_POINTER: usize = 224;
pub(super) const FRAME_MASK: usize = 296;
const FRAME_VECTORS: usize = 448;

/// Offsets in an XSAVE area: of the bytes that are left to software, of the set of features that
/// are in use, and of the first feature beyond SSE.
const XSAVE_SOFTWARE: usize = 464;
const XSAVE_USED_FEATURES: usize = 512;
const XSAVE_EXTENSIONS: usize = 576;

impl Registers {
    pub fn instruction_pointer(&self) -> u64 {
        self.0[RIP]
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0[RSP]
    }

    pub fn thread_pointer(&self, _: &Tracee) -> io::Result<u64> {
        Ok(self.0[libc::FS_BASE as usize])
    }

    /// The call that the kernel would resume if the thread were let go.
    pub fn interrupted_call(&self, _: &Memory) -> Option<Syscall> {
        let number = self.0[ORIG_RAX] as i64;
        let is_resumed = matches!(
            self.0[RAX] as i64,
            ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK
        );
        if number < 0 || !is_resumed {
            return None;
        }
        let order = [
            libc::RDI,
            libc::RSI,
            libc::RDX,
            libc::R10,
            libc::R8,
            libc::R9,
        ];
        Some(Syscall {
            number,
            arguments: order.map(|register| self.0[register as usize]),
        })
    }

    /// The number of the call from which the thread is returning, unless that was interrupted.
    pub fn finished_call(&self, _: &Memory) -> Option<i64> {
        Some(self.0[ORIG_RAX] as i64).filter(|&number| number >= 0)
    }

    /// The registers with which the thread begins the stub.
    pub fn diverted(mut self, entry: u64, frame: u64, wait: Option<Wait>) -> Self {
        const DIRECTION_FLAG: u64 = 1 << 10;

        self.0[RIP] = entry;
        self.0[RSP] = frame;
        self.0[EFLAGS] &= !DIRECTION_FLAG;
        // Otherwise the kernel would step back to repeat the call.
        self.0[ORIG_RAX] = u64::MAX;
        self.0[libc::R12 as usize] = u64::from(wait == Some(Wait::Deadline));
        self
    }

    /// At the handover, the address of the mailbox or a negative error number.
    pub fn stub_outcome(&self) -> i64 {
        self.0[libc::R13 as usize] as i64
    }
}

/// Has a call repeated that our interruption has just made fail, and says whether there was one.
/// The thread entered it only a moment ago. If a handler is to run, the call still fails.
pub fn undo_eintr(tracee: &Tracee, registers: &Registers) -> io::Result<bool> {
    let is_repeatable = [
        libc::SYS_epoll_wait,
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_io_getevents,
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_read,
        libc::SYS_recvfrom,
        libc::SYS_recvmsg,
    ]
    .contains(&(registers.0[ORIG_RAX] as i64));
    if !is_repeatable || registers.0[RAX] as i64 != -i64::from(libc::EINTR) {
        return Ok(false);
    }
    let mut repeating = *registers;
    repeating.0[RAX] = ERESTARTNOHAND as u64;
    repeating.write(tracee).map(|()| true)
}

/// Fails if the thread has state that a signal frame from here cannot restore.
pub fn check_thread(_: &Tracee, status: &Status, _is_in_call: bool) -> Result<(), Failure> {
    if status.field("x86_Thread_features").contains("shstk") {
        Err(Error::ShadowStack.into())
    } else {
        Ok(())
    }
}

pub fn signal_frame(moment: &Moment) -> io::Result<SignalFrame> {
    use libc::{
        EFLAGS, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP,
    };
    /// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
    const FLAGS: u64 = 7;

    let mut registers = moment.registers.0;
    // The stub finishes a call with a deadline itself, and puts its result into the frame.
    if moment.wait.is_some_and(|wait| wait != Wait::Deadline) {
        registers[RAX as usize] = registers[ORIG_RAX];
        registers[RIP as usize] -= SYSCALL_BYTES;
    }

    let mut bytes = vec![0; FRAME_VECTORS];
    bytes.extend(marked_vectors(&moment.vectors)?);
    let address = (moment.registers.stack_pointer() - RED_ZONE_BYTES - bytes.len() as u64) & !63;
    let order = [
        R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP, EFLAGS,
    ];
    put_words(&mut bytes, 0, &[FLAGS]);
    put_words(
        &mut bytes,
        FRAME_REGISTERS,
        &order.map(|register| registers[register as usize]),
    );
    put_words(
        &mut bytes,
        FRAME_SEGMENTS,
        &[registers[libc::CS as usize] | registers[libc::SS as usize] << 48],
    );
    put_words(
        &mut bytes,
        FRAME_VECTORS_POINTER,
        &[address + FRAME_VECTORS as u64],
    );
    put_words(&mut bytes, FRAME_MASK, &[moment.signal_mask]);
    Ok(SignalFrame { address, bytes })
}

/// Adds to an XSAVE area from `ptrace` the marks without which `rt_sigreturn` restores only SSE.
///
/// The size that they give may not exceed the thread's own, which has no room for AMX's tiles
/// until it has used them. Some kernels look for the second mark at that size, whatever is given.
fn marked_vectors(saved: &[u8]) -> io::Result<Vec<u8>> {
    const FIRST_MARK: u32 = 0x4650_5853;
    const SECOND_MARK: u32 = 0x4650_5845;
    const TILE_DATA: u64 = 1 << 18;

    if saved.len() < XSAVE_EXTENSIONS {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let enabled = number_at(saved, XSAVE_SOFTWARE, 8);
    let features = (enabled & !TILE_DATA) | number_at(saved, XSAVE_USED_FEATURES, 8);
    let ends = (2..64)
        .filter(|feature| features >> feature & 1 != 0)
        .map(feature_end);
    let size = ends.max().unwrap_or(XSAVE_EXTENSIONS).min(saved.len());

    let mut area = saved.to_vec();
    area.extend(SECOND_MARK.to_le_bytes());
    put(&mut area, size, &SECOND_MARK.to_le_bytes());
    let mark_and_whole_size = u64::from(FIRST_MARK) | (size as u64 + 4) << 32;
    put_words(
        &mut area,
        XSAVE_SOFTWARE,
        &[mark_and_whole_size, features, size as u64, 0, 0, 0],
    );
    Ok(area)
}

/// Where a feature's registers end in an XSAVE area.
// The intrinsic is only safe in newer releases of Rust than the oldest that builds this.
#[allow(unsafe_code, unused_unsafe)]
fn feature_end(feature: u32) -> usize {
    // SAFETY: every x86-64 processor has the instruction.
    let layout = unsafe { std::arch::x86_64::__cpuid_count(0xd, feature) };
    (layout.ebx + layout.eax) as usize
}

/// Puts the general registers back. They say which call was interrupted, so the kernel resumes it,
/// or ends it for a signal, as if the thread had never been away.
pub fn resume(tracee: &mut Tracee, moment: &Moment, _: &Status) -> Result<(), Error> {
    Ok(moment.registers.write(tracee)?)
}
