//! Borrows one thread to run the stub, and gives it back exactly as it was.
//!
//! If the tracer dies, the thread goes on from wherever it is. That is safe after each step:
//!
//! | Step | What the thread does if it is let go after it |
//! |---|---|
//! | It is interrupted | The kernel resumes its call, as after a debugger's visit |
//! | The stub and a signal frame are written | The same: nothing uses that memory |
//! | Its registers are set, in one call | It runs the stub, and restores itself from the frame |
//! | Its vectors and its mask are put back | The same |
//! | Its registers are put back, in one call | The kernel resumes its call |
//!
//! The tracer's restoring is the better one only in that a signal which came meanwhile interrupts
//! the call, and that the thread does not finish a sleep inside the stub.

use std::io;
use std::time::Duration;

use crate::activity::Activity;
use crate::arch::{self, Registers};
use crate::contract::BLOCKED_SIGNALS;
use crate::error::Failure;
use crate::moment::{self, Surroundings};
use crate::stub::Stub;
use crate::tracee::{Stop, Tracee};
use crate::{Error, Obstacle, Process, Program, maps, seccomp};

/// How many stops the stub may take. It makes about ten system calls, and more in a first `calloc`.
const MAX_STOPS: usize = 10_000;

/// How long the thread of an earlier attempt gets to end, and so to let go.
const RELEASE_PAUSE: Duration = Duration::from_millis(50);

/// Tries to have the thread `tid` run the stub, and returns the address of the new thread's
/// mailbox. The thread is interrupted while it runs only if it `is_computing`.
pub fn attempt(
    process: &Process,
    program: &Program,
    stub: &Stub,
    tid: u32,
    is_computing: bool,
) -> Result<u64, Failure> {
    let surroundings = Surroundings {
        process,
        program,
        mappings: maps::read(process)?,
        status: process.thread_status(tid),
    };
    // The tracer is a thread of its own, since its end lets go of a tracee in any state.
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new()
            .spawn_scoped(scope, || trace(&surroundings, stub, tid, is_computing));
        tracer
            .map_err(Error::Io)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn trace(
    surroundings: &Surroundings<'_>,
    stub: &Stub,
    tid: u32,
    is_computing: bool,
) -> Result<u64, Failure> {
    let Surroundings {
        process,
        program,
        status,
        ..
    } = surroundings;
    let mut tracee = seize(process, tid)?;
    // This look goes through the process's own folder, so it also fails if the id has been reused.
    match Activity::of(process, tid) {
        Activity::Waiting(_) => {}
        Activity::Running if is_computing => {}
        Activity::Running | Activity::Unsuitable => return Err(Obstacle::FragileCall.into()),
    }
    if tracee.interrupt()? != Stop::Interrupted {
        return Err(Obstacle::Disturbed.into());
    }
    let moment = moment::take(&mut tracee, surroundings)?;
    seccomp::check(&tracee, status)?;

    stub.write(&program.memory)?;
    let frame = arch::signal_frame(&moment)?;
    program.memory.write(frame.address, &frame.bytes)?;
    moment
        .registers
        .diverted(stub.entry(), frame.address, moment.wait)
        .write(&tracee)?;
    // The stub begins with this too, but a signal could come before it has.
    tracee.set_signal_mask(BLOCKED_SIGNALS)?;

    let outcome = run_stub(&mut tracee, stub)?;
    tracee.set_register_set(arch::VECTOR_SET, &moment.vectors)?;
    tracee.set_signal_mask(moment.signal_mask)?;
    arch::resume(&mut tracee, &moment, status)?;

    if outcome < 0 {
        return Err(Error::NoThread(io::Error::from_raw_os_error(-outcome as i32)).into());
    }
    Ok(outcome as u64)
}

fn seize(process: &Process, tid: u32) -> Result<Tracee, Failure> {
    if let Ok(tracee) = Tracee::seize(tid) {
        return Ok(tracee);
    }
    std::thread::sleep(RELEASE_PAUSE);
    match Tracee::seize(tid) {
        Ok(tracee) => Ok(tracee),
        Err(error) => {
            // A thread that is traced already, or is ending, is refused with the same error.
            let status = process.thread_status(tid);
            let is_free = status.number("TracerPid") == 0
                && status.field("State").starts_with(['R', 'S', 'D']);
            Err(if is_free {
                error.into()
            } else {
                Obstacle::Disturbed.into()
            })
        }
    }
}

/// Runs the stub up to where the tracer takes over, and returns its outcome. The thread is then
/// stopped where signals are delivered, as it was when it was borrowed.
fn run_stub(tracee: &mut Tracee, stub: &Stub) -> Result<i64, Failure> {
    for _ in 0..MAX_STOPS {
        // After a signal that cannot be blocked, the stub is left to finish by itself.
        if tracee.run_to_syscall()? != Stop::Syscall {
            return Err(Obstacle::Disturbed.into());
        }
        let registers = Registers::read(tracee)?;
        if registers.instruction_pointer() == stub.handover() {
            if tracee.run_through_syscall()? != Stop::Interrupted {
                return Err(Obstacle::Disturbed.into());
            }
            return Ok(registers.stub_outcome());
        }
    }
    Err(Error::Timeout.into())
}
