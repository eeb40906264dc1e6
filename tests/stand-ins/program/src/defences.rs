//! What keeps `sampler --pid` out of a process.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter};

pub fn become_undumpable() {
    // SAFETY: this only sets a flag of the process.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0usize) }, 0);
}

/// Has the kernel kill this process if it makes the system call with this number.
pub fn forbid(call: u32) {
    let mut filter = [
        sock_filter {
            code: (BPF_LD | BPF_ABS) as u16,
            jt: 0,
            jf: 0,
            k: 0,
        },
        sock_filter {
            code: (BPF_JMP | BPF_JEQ) as u16,
            jt: 0,
            jf: 1,
            k: call,
        },
        sock_filter {
            code: BPF_RET as u16,
            jt: 0,
            jf: 0,
            k: libc::SECCOMP_RET_KILL_PROCESS,
        },
        sock_filter {
            code: BPF_RET as u16,
            jt: 0,
            jf: 0,
            k: libc::SECCOMP_RET_ALLOW,
        },
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the pointers are valid for the calls.
    unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize),
            0
        );
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER as usize,
                &program
            ),
            0
        );
    }
}

/// Becomes the tracer of another process, as a debugger would, until this one ends.
pub fn trace(pid: libc::pid_t) {
    // SAFETY: this request touches no memory.
    let status = unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize) };
    assert_eq!(status, 0);
}
