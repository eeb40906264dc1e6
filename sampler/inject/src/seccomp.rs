//! Finds out whether a thread's seccomp filters would kill it for what is asked of it.
//!
//! A filter that only makes calls fail is no danger: loading then fails with that error.

use libc::sock_filter;

use crate::memory::{number_at, put, put_words};
use crate::tracee::Tracee;
use crate::{Error, Status, arch};

/// A call that is tried against the filters. Its arguments after the first are 0.
struct Trial {
    name: &'static str,
    number: i64,
    first_argument: u64,
}

const fn trial(name: &'static str, number: i64) -> Trial {
    Trial {
        name,
        number,
        first_argument: 0,
    }
}

/// The flags with which glibc starts a thread.
const THREAD_FLAGS: u64 = 0x3d_0f00;

/// The calls of the stub and the probe that a program which loads libraries might never make.
const TRIALS: [Trial; 25] = [
    trial("rt_sigreturn", libc::SYS_rt_sigreturn),
    trial("restart_syscall", libc::SYS_restart_syscall),
    trial("rt_sigprocmask", libc::SYS_rt_sigprocmask),
    trial("gettid", libc::SYS_gettid),
    trial("mmap", libc::SYS_mmap),
    trial("mprotect", libc::SYS_mprotect),
    Trial {
        name: "clone",
        number: libc::SYS_clone,
        first_argument: THREAD_FLAGS,
    },
    trial("clone3", libc::SYS_clone3),
    trial("nanosleep", libc::SYS_nanosleep),
    trial("memfd_create", libc::SYS_memfd_create),
    trial("openat", libc::SYS_openat),
    trial("getdents64", libc::SYS_getdents64),
    trial("statx", libc::SYS_statx),
    Trial {
        name: "prctl",
        number: libc::SYS_prctl,
        first_argument: libc::PR_SET_NAME as u64,
    },
    trial("close_range", libc::SYS_close_range),
    Trial {
        name: "socket",
        number: libc::SYS_socket,
        first_argument: libc::AF_UNIX as u64,
    },
    trial("bind", libc::SYS_bind),
    trial("listen", libc::SYS_listen),
    trial("accept4", libc::SYS_accept4),
    trial("sendmsg", libc::SYS_sendmsg),
    trial("ppoll", libc::SYS_ppoll),
    trial("fchmodat", libc::SYS_fchmodat),
    trial("unlinkat", libc::SYS_unlinkat),
    trial("ftruncate", libc::SYS_ftruncate),
    trial("madvise", libc::SYS_madvise),
];

/// Fails unless the filters of this stopped thread, with this `status`, seem harmless.
pub fn check(tracee: &Tracee, status: &Status) -> Result<(), Error> {
    match status.number("Seccomp") as u32 {
        libc::SECCOMP_MODE_DISABLED => return Ok(()),
        libc::SECCOMP_MODE_STRICT => return Err(Error::FatalFilter("clone")),
        _ => {}
    }
    let mut index = 0;
    loop {
        let filter = match tracee.seccomp_filter(index) {
            Ok(filter) => filter,
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(()),
            Err(_) if is_of_container(status) => return Ok(()),
            Err(_) => return Err(Error::UnknownFilter),
        };
        for trial in &TRIALS {
            if is_fatal(run(&filter, trial).ok_or(Error::UnknownFilter)?) {
                return Err(Error::FatalFilter(trial.name));
            }
        }
        index += 1;
    }
}

/// Whether filters that cannot be read seem to be those of a container engine, which make calls
/// fail and never kill: we run under as many ourselves, or the thread has one, in a pid namespace
/// below ours. Linux before 5.9 does not count them, and there both counts are 0.
fn is_of_container(status: &Status) -> bool {
    let own = Status::own();
    let count = status.number("Seccomp_filters");
    let is_shared = own.number("Seccomp") != 0 && count <= own.number("Seccomp_filters");
    is_shared || (count <= 1 && status.numbers("NSpid").len() > 1)
}

fn is_fatal(verdict: u32) -> bool {
    let fatal = [
        libc::SECCOMP_RET_KILL_PROCESS,
        libc::SECCOMP_RET_KILL_THREAD,
        libc::SECCOMP_RET_TRAP,
    ];
    fatal.contains(&(verdict & libc::SECCOMP_RET_ACTION_FULL))
}

/// Runs a filter and returns its verdict. `None` if it has an instruction that libseccomp never
/// writes. Jumps only go forward, so it ends.
fn run(filter: &[sock_filter], trial: &Trial) -> Option<u32> {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
        BPF_RET,
    };

    let mut data = [0; size_of::<libc::seccomp_data>()];
    put(&mut data, 0, &(trial.number as u32).to_le_bytes());
    put(&mut data, 4, &arch::AUDIT_ARCH.to_le_bytes());
    put_words(&mut data, 16, &[trial.first_argument]);

    let mut accumulator = 0;
    let mut next = 0;
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(next)?;
        next += 1;
        let mut condition = None;
        match u32::from(code) {
            BPF_RET => return Some(k),
            code if code == BPF_LD | BPF_ABS => {
                accumulator = number_at(data.get(k as usize..k as usize + 4)?, 0, 4) as u32
            }
            code if code == BPF_ALU | BPF_AND => accumulator &= k,
            code if code == BPF_JMP | BPF_JA => next += k as usize,
            code if code == BPF_JMP | BPF_JEQ => condition = Some(accumulator == k),
            code if code == BPF_JMP | BPF_JGT => condition = Some(accumulator > k),
            code if code == BPF_JMP | BPF_JGE => condition = Some(accumulator >= k),
            code if code == BPF_JMP | BPF_JSET => condition = Some(accumulator & k != 0),
            _ => return None,
        }
        if let Some(holds) = condition {
            next += usize::from(if holds { jt } else { jf });
        }
    }
}
