//! A CUDA program for the stand-in driver, which behaves like one in C. Its arguments are steps, taken in order.
//!
//! | Step | Effect |
//! |---|---|
//! | `launch=N` | N kernels with their calls, at once. The first step on the GPU starts CUDA |
//! | `launch-until=FILE` | A kernel every millisecond until the file exists |
//! | `run=US` | One kernel that takes this long, and a wait for it |
//! | `replay=NAME` | A real recording, at its own pace and in its order of arrival |
//! | `loop=NAME,RATE,SECONDS` | Its second half over and over, stretched to RATE kernels a second |
//! | `kernel=NAME`, `device=N`, `correlation=N` | Set what later launches use |
//! | `vary-grid` | Gives each later launch a grid of its own |
//! | `call=NAME`, `fail=STATUS` | A driver call; a `cuStreamSynchronize` that fails |
//! | `hang`, `untimed`, `dropped=N`, `take-over` | A kernel that never ends; one without times; CUPTI's drops; another profiler |
//! | `block=MS`, `stall=MS` | A `cuStreamSynchronize` that takes this long; a call that the profiler holds up |
//! | `queued=MS`, `host-function=MS` | A kernel that starts this long after its launch; likewise, behind a host function |
//! | `graph`, `early=MS`, `child-kernel`, `host-graph` | A graph of one kernel; one that is timed before its launch; dynamic parallelism; a whole graph that starts on the host |
//! | `say-profiler` | Prints whether CUPTI 13's profiler is `awake`, in which state modules are loaded whole |
//! | `push=TEXT`, `pop`, `mark=TEXT`, `ranges=N`, `nvtx-tour` | NVTX: one call; N ranges with new names; every function once |
//! | `payloads=CASE` | NVTX's payload extension. `payloads.rs` has the cases |
//! | `noise=N` | N marks of 32 KB that hardly compress, to fill queues quickly |
//! | `fork` ... `join` | A child takes the steps between, and exits; the parent waits for it |
//! | `exec` | Starts afresh in the same process, with the steps that follow |
//! | `say=TEXT`, `touch=FILE`, `wait=FILE`, `sleep=MS` | Talk to the test |
//! | `reuse-descriptors=FILE` | Closes every descriptor above 2, and opens the file under all those numbers |
//! | `exit-inside=nvtx`, `exit-inside=cuda` | A signal handler calls `exit(0)` while its thread is inside such a call |
//! | `cancel-threads`, `fork-inside-nvtx`, `raw-fork` | Threads are cancelled, or a signal handler forks, amid NVTX calls; a child that ran no fork handlers makes some |
//! | `exit=N`, `_exit=N`, `raise=SIGNAL` | End |
#![allow(unsafe_code)]

#[path = "../../activity.rs"]
mod activity;
mod gpu;
mod nvtx;
mod nvtx_extension;
mod payloads;
mod replay;
mod rough;

use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use activity::What;

fn main() {
    // SAFETY: no other thread exists yet. Rust ignores SIGPIPE, and a C program does not.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (mut gpu, mut steps) = (gpu::Gpu::default(), std::env::args().skip(1));
    while let Some(step) = steps.next() {
        let (verb, text) = step.split_once('=').unwrap_or((&step, ""));
        let number = || text.parse::<u64>().unwrap_or_else(|_| panic!("{step} needs a number"));
        let milliseconds = || Duration::from_millis(number());
        match verb {
            "launch" => (0..number()).for_each(|_| gpu.launch(Duration::ZERO)),
            "launch-until" => until_exists(text, || gpu.launch(Duration::from_micros(100))),
            "run" => gpu.launch(Duration::from_micros(number())),
            "replay" => replay::once(text, gpu.device),
            "loop" => replay::in_a_loop(text, gpu.device),
            "kernel" => gpu.kernel = Some(gpu::forever(text)),
            "vary-grid" => gpu.varies_grid = true,
            "device" => gpu.device = number() as u32,
            "correlation" => gpu.correlation = number() as u32,
            "call" => gpu.call(gpu::forever(text), activity::now(), 0),
            "fail" => gpu.call(c"cuStreamSynchronize", activity::now(), number()),
            "hang" => gpu.start_kernel(activity::now(), u64::MAX >> 2),
            "untimed" => gpu.start_kernel(0, 0),
            "dropped" => gpu.tell(What::Dropped, number()),
            "take-over" => gpu.tell(What::TakeOver, 0),
            "block" => gpu.long_call(c"cuStreamSynchronize", milliseconds(), None),
            "stall" => gpu.long_call(c"cuModuleLoadData", milliseconds(), Some((What::Overhead, 2 << 16))),
            "queued" => gpu.launch_queued(milliseconds(), None),
            "host-function" => gpu.launch_queued(milliseconds(), Some(What::HostFunction)),
            "graph" => gpu.launch_odd(What::Kernel, 0, 0),
            "early" => gpu.launch_odd(What::Kernel, 0, number() * 1_000_000),
            "child-kernel" => gpu.launch_odd(What::ChildKernel, 0, 0),
            "host-graph" => gpu.launch_odd(What::WholeGraph, i32::MAX as u32, 0),
            "say-profiler" => gpu::say_profiler(),
            "push" => nvtx::push(text),
            "pop" => nvtx::pop(),
            "mark" => nvtx::mark(text),
            "ranges" => (0..number()).for_each(|frame| {
                nvtx::push(&format!("Frame={frame}"));
                nvtx::pop();
            }),
            "noise" => (0..number()).for_each(|_| nvtx::mark(&noise())),
            "nvtx-tour" => nvtx::tour(),
            "payloads" => payloads::run(text),
            "fork" if fork_and_wait() => drop(steps.find(|step| step == "join")),
            "fork" => {}
            "join" => std::process::exit(0),
            "exec" => panic!("{}", Command::new(std::env::current_exe().expect("a path")).args(&mut steps).exec()),
            "say" => println!("{text}"),
            "touch" => std::fs::write(text, std::process::id().to_string()).expect("the file can be made"),
            "wait" => until_exists(text, || {}),
            "sleep" => std::thread::sleep(milliseconds()),
            "reuse-descriptors" => reuse_descriptors(text),
            "exit-inside" => exit_inside(text, &gpu),
            "cancel-threads" => rough::cancel_threads(),
            "fork-inside-nvtx" => rough::fork_inside_nvtx(),
            "raw-fork" => rough::raw_fork(),
            "exit" => std::process::exit(number() as i32),
            // SAFETY: ending the process is always sound.
            "_exit" => unsafe { libc::_exit(number() as i32) },
            // SAFETY: this program has no signal handlers.
            "raise" => drop(unsafe { libc::raise(number() as i32) }),
            _ => panic!("unknown step {step}"),
        }
    }
}

/// The call is given a text that cannot be read, so the signal comes at the very moment at which it holds its locks.
fn exit_inside(library: &str, gpu: &gpu::Gpu) {
    extern "C" fn handler(_: i32) {
        nvtx::pop();
        std::process::exit(0);
    }
    let unreadable = std::ptr::dangling();
    // SAFETY: not sound, on purpose: real programs do this.
    unsafe { libc::signal(libc::SIGSEGV, handler as *const () as libc::sighandler_t) };
    match library {
        "nvtx" => nvtx::push_pointer(unreadable),
        _ => gpu.call_pointer(unreadable),
    }
    panic!("the text was not read");
}

/// Eight letters at a time, since tests build this without optimisation.
fn noise() -> String {
    let (mut state, mut bytes) = (activity::now(), Vec::with_capacity(32_000));
    while bytes.len() < 32_000 {
        state = (state ^ state >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1);
        bytes.extend_from_slice(&(state & 0x3f3f_3f3f_3f3f_3f3f | 0x4040_4040_4040_4040).to_ne_bytes());
    }
    String::from_utf8(bytes).expect("ASCII")
}

/// Gives up after a while, so that a failed test leaves no process behind.
fn until_exists(file: &str, mut meanwhile: impl FnMut()) {
    let began = std::time::Instant::now();
    while !Path::new(file).exists() {
        assert!(began.elapsed() < Duration::from_secs(180), "{file} never appeared");
        meanwhile();
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns `true` in the parent, once the child has succeeded.
fn fork_and_wait() -> bool {
    let mut status = 0;
    // SAFETY: the child goes on as forked workers of real programs do, which glibc's allocator allows.
    let child = unsafe { libc::fork() };
    // SAFETY: the pointer is valid for the call.
    let has_succeeded = child == 0 || (unsafe { libc::waitpid(child, &mut status, 0) } == child && status == 0);
    assert!(has_succeeded, "the child failed");
    child != 0
}

fn reuse_descriptors(file: &str) {
    const DESCRIPTORS: std::ops::Range<i32> = 3..1000;
    for descriptor in DESCRIPTORS {
        // SAFETY: this program holds no descriptor that it will use again.
        unsafe { libc::close(descriptor) };
    }
    let file = std::fs::File::create(file).expect("the file can be made").into_raw_fd();
    for descriptor in DESCRIPTORS {
        // SAFETY: likewise.
        unsafe { libc::dup2(file, descriptor) };
    }
}
