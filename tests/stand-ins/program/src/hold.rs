//! Waits and work that notice every disturbance, for the tests of `sampler --pid`.
//!
//! Each goes on until SIGUSR1 comes. No call is retried, and one may only fail for that signal.
//!
//! | Way | What the thread does |
//! |---|---|
//! | `sleep`, `sleep-until` | Sleeps for an hour, or until a time an hour away |
//! | `naps` | Sleeps for 30 ms again and again, each time in full |
//! | `poll`, `select`, `epoll`, `futex` | Waits with a timeout of an hour |
//! | `read` | Reads an empty pipe |
//! | `in-handler`, `deep` | Sleeps inside a signal handler, or at the very end of its stack |
//! | `compute` | Spins without any system call |
//! | `allocate` | Fills, checks and frees blocks of many sizes |

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::live_registers::{self, Call, SPIN};

const HOUR_S: i64 = 3600;
const NAP: Duration = Duration::from_millis(30);

/// A value of `errno` that no call sets.
const ERRNO: i32 = 12_345;

static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);

/// What a thread has beside its registers, and must keep.
#[derive(Debug, PartialEq)]
struct ThreadState {
    blocked_signals: u64,
    signal_stack: usize,
}

impl ThreadState {
    fn read() -> Self {
        let mut blocked_signals = 0u64;
        // SAFETY: all zeros are a valid `stack_t`, and each pointer is valid for its call.
        unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &mut stack);
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                0usize,
                0usize,
                &raw mut blocked_signals,
                8usize,
            );
            ThreadState {
                blocked_signals,
                signal_stack: stack.ss_sp.addr(),
            }
        }
    }
}

/// Makes the file `holding` when it is about to begin, and `released` when all was well.
pub fn until_signal(way: &str) {
    catch_signal();
    block(1 << (libc::SIGUSR2 - 1));
    let before = ThreadState::read();
    std::fs::write("holding", std::process::id().to_string()).expect("the file can be made");
    match way {
        "compute" => assert!(undisturbed(SPIN) <= 0),
        "allocate" => allocate(),
        "naps" => nap(),
        "in-handler" => sleep_in_handler(),
        "deep" => sleep_deep_down(),
        _ => assert_eq!(wait(way), -i64::from(libc::EINTR)),
    }
    assert!(IS_SIGNALLED.load(SeqCst), "the wait was cut short");
    assert_eq!(ThreadState::read(), before);
    std::fs::write("released", std::process::id().to_string()).expect("the file can be made");
}

/// Starts a thread like the real driver's, which polls for ever and takes no signals.
pub fn start_polling_thread() {
    std::thread::spawn(|| {
        block(u64::MAX >> 33);
        // SAFETY: it is given no descriptors.
        unsafe { libc::poll(std::ptr::null_mut(), 0, -1) };
        eprintln!("the driver's poll was cut short");
        std::process::abort();
    });
}

fn catch_signal() {
    extern "C" fn handler(_: i32) {
        IS_SIGNALLED.store(true, SeqCst);
    }
    // SAFETY: all zeros are a valid action, and the handler only sets a flag.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as *const () as usize;
        libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
    }
}

fn block(signals: u64) {
    // SAFETY: the pointer is valid for the call.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_BLOCK as usize,
            &signals,
            0usize,
            8usize,
        )
    };
}

/// Makes the call, and checks the registers and `errno` afterwards.
fn undisturbed(call: Call) -> i64 {
    // SAFETY: this is the thread's own `errno`.
    unsafe { libc::__errno_location().write(ERRNO) };
    let result = live_registers::around(call, &IS_SIGNALLED);
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(ERRNO));
    result
}

fn wait(way: &str) -> i64 {
    let mut time = [HOUR_S, 0];
    if way == "sleep-until" {
        time[0] += (activity::now() / 1_000_000_000) as i64;
    }
    let time = time.as_mut_ptr() as i64;
    let mut buffer = [0u64; 2];
    let buffer = buffer.as_mut_ptr() as i64;
    let (reader, _writer) = std::io::pipe().expect("a pipe");
    // SAFETY: it only makes a descriptor.
    let epoll = unsafe { libc::epoll_create1(0) };

    undisturbed(match way {
        "sleep" => [libc::SYS_nanosleep, time, 0, 0, 0, 0],
        "sleep-until" => [
            libc::SYS_clock_nanosleep,
            libc::CLOCK_MONOTONIC.into(),
            libc::TIMER_ABSTIME.into(),
            time,
            0,
            0,
        ],
        #[cfg(target_arch = "x86_64")]
        "poll" => [libc::SYS_poll, 0, 0, HOUR_S * 1000, 0, 0],
        #[cfg(target_arch = "aarch64")]
        "poll" => [libc::SYS_ppoll, 0, 0, time, 0, 0],
        #[cfg(target_arch = "x86_64")]
        "select" => [libc::SYS_select, 0, 0, 0, 0, time],
        #[cfg(target_arch = "aarch64")]
        "select" => [libc::SYS_pselect6, 0, 0, 0, 0, time],
        "epoll" => [
            libc::SYS_epoll_pwait,
            epoll.into(),
            buffer,
            1,
            HOUR_S * 1000,
            0,
        ],
        "futex" => [libc::SYS_futex, buffer, libc::FUTEX_WAIT.into(), 0, time, 0],
        "read" => [libc::SYS_read, reader.as_raw_fd().into(), buffer, 1, 0, 0],
        _ => panic!("unknown way {way}"),
    })
}

fn sleep_in_handler() {
    extern "C" fn handler(_: i32) {
        assert_eq!(wait("sleep"), -i64::from(libc::EINTR));
    }
    // SAFETY: the handler runs at once, inside `raise`, which holds no lock.
    unsafe {
        libc::signal(libc::SIGALRM, handler as *const () as libc::sighandler_t);
        libc::raise(libc::SIGALRM);
    }
}

/// The main thread's stack grows only as far as it is used.
#[inline(never)]
fn sleep_deep_down() {
    let mut filling = [1u8; 1 << 20];
    std::hint::black_box(&mut filling);
    assert_eq!(wait("sleep"), -i64::from(libc::EINTR));
}

fn nap() {
    while !IS_SIGNALLED.load(SeqCst) {
        let time = [0, NAP.as_nanos() as i64];
        let began = Instant::now();
        let result = undisturbed([libc::SYS_nanosleep, time.as_ptr() as i64, 0, 0, 0, 0]);
        assert!(
            (result == 0 && began.elapsed() >= NAP) || IS_SIGNALLED.load(SeqCst),
            "a nap ended with {result}"
        );
    }
}

/// The blocks are too large for the allocator's cache, so each takes its lock.
fn allocate() {
    let mut blocks: VecDeque<Vec<u8>> = VecDeque::new();
    let mut turn = 0usize;
    while !IS_SIGNALLED.load(SeqCst) {
        turn += 1;
        let length = 2000 + turn * 7919 % 4000;
        blocks.push_back(vec![length as u8; length]);
        if blocks.len() > 100 {
            let block = blocks.pop_front().expect("a block");
            assert_eq!([block[0], block[block.len() - 1]], [block.len() as u8; 2]);
        }
    }
}
