//! Decides whether a thread that has been stopped may call `pthread_create` where it is.

use crate::arch::{self, Moment, Registers};
use crate::error::Failure;
use crate::maps::{self, Mapping};
use crate::tracee::{Stop, Tracee};
use crate::wait::{self, Wait};
use crate::{Obstacle, Process, Program, Status};

/// The stack that a borrowed thread must have left: for its saved registers, for `pthread_create`
/// and the allocator, and for the loader's binding of their calls, which saves the registers again.
const STACK_BYTES: u64 = 48 << 10;

/// What is known about a thread from just before it was stopped.
pub struct Surroundings<'a> {
    pub process: &'a Process,
    pub program: &'a Program,
    pub mappings: Vec<Mapping>,
    pub status: Status,
}

/// Examines a thread that has been interrupted. It can be let go as it is, whatever this says.
pub fn take(tracee: &mut Tracee, surroundings: &Surroundings<'_>) -> Result<Moment, Failure> {
    let Surroundings {
        process,
        program,
        mappings,
        status,
    } = surroundings;
    let mut registers = Registers::read(tracee)?;
    let address = registers.instruction_pointer();
    if program.is_in_other_allocator(address) {
        return Err(Obstacle::MayHoldLock.into());
    }
    let mut wait = None;
    if let Some(call) = registers.interrupted_call(&program.memory) {
        wait = Some(Wait::of(call, process).ok_or(Obstacle::FragileCall)?);
        registers = enter_again(tracee)?;
        // If the wait has ended meanwhile, the moment is as safe.
        wait = wait.filter(|_| registers.interrupted_call(&program.memory).is_some());
    } else if registers
        .finished_call(&program.memory)
        .is_some_and(wait::is_sleep)
    {
        // A short sleep is often over by the time that the thread stops.
    } else if arch::undo_eintr(tracee, &registers)? {
        return Err(Obstacle::FragileCall.into());
    } else if program.may_hold_lock_at(address, mappings) {
        return Err(Obstacle::MayHoldLock.into());
    }

    let signal_mask = tracee.signal_mask()?;
    if may_be_in_handler(signal_mask, status.bits("SigCgt")) {
        return Err(Obstacle::MayBeInHandler.into());
    }
    if !has_stack(
        registers.stack_pointer(),
        registers.thread_pointer(tracee)?,
        mappings,
    ) {
        return Err(Obstacle::NoStack.into());
    }
    arch::check_thread(tracee, status, wait.is_some())?;
    Ok(Moment {
        registers,
        vectors: tracee.register_set(arch::VECTOR_SET)?,
        signal_mask,
        wait,
    })
}

/// Lets the thread enter its call once more, and interrupts it there.
///
/// On aarch64, a thread whose call was interrupted looks just like one that is about to make it.
/// Only in the first has the kernel noted a deadline, and after this it has in either.
fn enter_again(tracee: &mut Tracee) -> Result<Registers, Failure> {
    if tracee.run_to_syscall()? != Stop::Syscall
        || tracee.run_through_syscall()? != Stop::Interrupted
    {
        return Err(Obstacle::Disturbed.into());
    }
    Ok(Registers::read(tracee)?)
}

/// A handler may have interrupted the allocator, and runs with its own signal blocked. A thread
/// that blocks most signals is taken to be one that leaves them to others.
fn may_be_in_handler(blocked: u64, caught: u64) -> bool {
    blocked & caught != 0 && blocked.count_ones() < 24
}

/// Whether the thread is on its own stack, with room to spare. Only of that is the end known: a
/// coroutine's or a signal handler's lies among other data. glibc puts a thread's local storage at
/// the top of its stack.
fn has_stack(stack_pointer: u64, thread_pointer: u64, mappings: &[Mapping]) -> bool {
    let Some(stack) = maps::containing(mappings, stack_pointer) else {
        return false;
    };
    let is_of_thread = stack.range.contains(&thread_pointer) && stack_pointer < thread_pointer;
    (stack.name == "[stack]" || is_of_thread) && stack_pointer - stack.range.start >= STACK_BYTES
}
