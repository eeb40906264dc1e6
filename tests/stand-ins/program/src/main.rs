//! A CUDA program for the stand-in driver, which behaves like one in C. Its arguments are steps,
//! taken in order.
//!
//! | Step | Effect |
//! |---|---|
//! | `launch=N` | N kernels with their calls, at once. The first step on the GPU starts CUDA |
//! | `launch-until=FILE` | A kernel every millisecond until the file exists |
//! | `spin-until=FILE` | Likewise, but the thread never sleeps |
//! | `sites=N`, `sites-until=FILE` | Launches `left` and `right` in turn, from functions of those names |
//! | `keep=MIB`, `borrow=MIB` | Allocates GPU memory in a function of that name; the second frees it again |
//! | `compute=MS` | Keeps a CPU busy for this long |
//! | `contend=MS` | Waits this long for a mutex that another thread holds while it sleeps |
//! | `run=US` | One kernel that takes this long, and a wait for it |
//! | `replay=NAME` | A real recording, at its own pace and in its order of arrival |
//! | `loop=NAME,RATE,SECONDS` | Its second half over and over, stretched to RATE kernels a second |
//! | `kernel=NAME`, `device=N`, `correlation=N` | Set what later launches use |
//! | `unsampled-thread` | Later calls come from a thread that `/proc` lacks, so the probe takes no samples of it |
//! | `vary-grid` | Gives each later launch a grid of its own |
//! | `call=NAME`, `fail=STATUS` | A driver call; a `cuStreamSynchronize` that fails |
//! | `profiler-start` | Calls the driver's `cuProfilerStart` |
//! | `hang`, `untimed`, `dropped=N`, `take-over` | A kernel that never ends; one without times; CUPTI's drops; another profiler |
//! | `bare=N` | N kernels with neither times nor calls, which is the cheapest way to make millions |
//! | `block=MS`, `stall=MS` | A `cuStreamSynchronize` that takes this long; a call that the profiler holds up |
//! | `queued=MS`, `host-function=MS` | A kernel that starts this long after its launch; likewise, behind a host function |
//! | `graph`, `early=MS`, `child-kernel`, `host-graph` | A graph of one kernel; one that is timed before its launch; dynamic parallelism; a whole graph that starts on the host |
//! | `context`, `join-streams=EVENT` | The current device's context is reported; stream 8 waits for an event of stream 7 |
//! | `long=MS`, `busy-call=MS` | A kernel that is not waited for; a call that works for this long |
//! | `crowd` | Starts threads that launch now and then, and one that aborts if its sleep is interrupted |
//! | `flush` | Waits until the probe has taken all earlier work from CUPTI, and queued it for the sampler |
//! | `say-traced` | Prints `traced` if CUPTI is hooked into the driver, and otherwise `untraced` |
//! | `say-profiler` | Prints whether CUPTI 13's profiler is `awake`, in which state modules are loaded whole |
//! | `push=TEXT`, `pop`, `mark=TEXT`, `ranges=N`, `nvtx-tour` | NVTX: one call; N ranges with new names; every function once |
//! | `payloads=CASE` | NVTX's payload extension. `payloads.rs` has the cases |
//! | `noise=N` | N marks of 32 KB that hardly compress, to fill queues quickly |
//! | `noisy-kernels=N` | N kernels with such names, to fill what marks may not |
//! | `fork` ... `join` | A child takes the steps between, and exits; the parent waits for it |
//! | `exec` | Starts afresh in the same process, with the steps that follow |
//! | `say=TEXT`, `touch=FILE`, `wait=FILE`, `sleep=MS` | Talk to the test |
//! | `reuse-descriptors=FILE` | Closes every descriptor above 2, and opens the file under all those numbers |
//! | `exit-inside=nvtx`, `exit-inside=cuda` | A signal handler calls `exit(0)` while its thread is inside such a call |
//! | `cancel-threads`, `fork-inside-nvtx`, `raw-fork` | Threads are cancelled, or a signal handler forks, amid NVTX calls; a child that ran no fork handlers makes some |
//! | `hold=HOW` | Waits or works until SIGUSR1, and fails if anything disturbs it. `hold.rs` has the ways |
//! | `load-driver`, `driver-thread` | Loads the driver without starting CUDA; starts a thread that polls, as the real one does |
//! | `undumpable`, `forbid=NUMBER`, `debugger=PID` | Closes itself to its own user; has seccomp kill it for that call; traces another |
//! | `exit=N`, `_exit=N`, `raise=SIGNAL` | End |
#![allow(unsafe_code)]

mod crowd;
mod defences;
mod gpu;
mod hold;
mod live_registers;
mod nvtx;
mod nvtx_extension;
mod payloads;
mod replay;
mod rough;
mod sites;
mod waiting;

use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use activity::ActivityKind;
use gpu::Gpu;

fn main() {
    // SAFETY: no other thread exists yet. Rust ignores SIGPIPE, and a C program does not.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let mut gpu = Gpu::default();
    let mut steps = std::env::args().skip(1);
    while let Some(step) = steps.next() {
        let (verb, text) = step.split_once('=').unwrap_or((&step, ""));
        match verb {
            "launch" => {
                for _ in 0..number::<u64>(text) {
                    gpu.launch(Duration::ZERO);
                }
            }
            "launch-until" => until_exists(text, || gpu.launch(Duration::from_micros(100))),
            "spin-until" => {
                while !Path::new(text).exists() {
                    gpu.launch(Duration::ZERO);
                    let next_ns = activity::now() + 1_000_000;
                    while activity::now() < next_ns {}
                }
            }
            "sites" => (0..number::<u64>(text)).for_each(|_| sites::launch_from_both()),
            "sites-until" => until_exists(text, sites::launch_from_both),
            "keep" => sites::keep(number(text)),
            "borrow" => sites::borrow(number(text)),
            "compute" => sites::compute_for(milliseconds(text)),
            "contend" => sites::wait_for_mutex(milliseconds(text)),
            "run" => gpu.launch(Duration::from_micros(number(text))),
            "replay" => replay::once(text, gpu.device),
            "loop" => replay::in_a_loop(text, gpu.device),
            "kernel" => gpu.kernel = Some(gpu::intern(text)),
            "unsampled-thread" => gpu.is_thread_unsampled = true,
            "vary-grid" => gpu.varies_grid = true,
            "device" => gpu.device = number(text),
            "correlation" => gpu.correlation = number(text),
            "call" => gpu.call(gpu::intern(text), activity::now(), 0),
            "fail" => gpu.call(c"cuStreamSynchronize", activity::now(), number(text)),
            "profiler-start" => gpu::start_profiler(),
            "hang" => gpu.launch_endless(),
            "untimed" => gpu.launch_untimed(),
            "bare" => gpu.launch_bare(number(text)),
            "dropped" => gpu::tell_cupti(ActivityKind::Dropped, number(text)),
            "take-over" => gpu::tell_cupti(ActivityKind::TakeOver, 0),
            "block" => gpu.long_call(c"cuStreamSynchronize", milliseconds(text), None),
            "stall" => gpu.stall(milliseconds(text)),
            "queued" => gpu.launch_queued(milliseconds(text), None),
            "host-function" => {
                gpu.launch_queued(milliseconds(text), Some(ActivityKind::HostFunction))
            }
            "graph" => gpu.launch_odd(ActivityKind::Kernel, 0, Duration::ZERO),
            "early" => gpu.launch_odd(ActivityKind::Kernel, 0, milliseconds(text)),
            "child-kernel" => gpu.launch_odd(ActivityKind::ChildKernel, 0, Duration::ZERO),
            "host-graph" => {
                gpu.launch_odd(ActivityKind::WholeGraph, i32::MAX as u32, Duration::ZERO)
            }
            "context" => gpu.make_context(),
            "join-streams" => gpu.join_streams(number(text)),
            "long" => gpu.launch_long(milliseconds(text)),
            "busy-call" => gpu.busy_call(milliseconds(text)),
            "crowd" => crowd::start(),
            "say-traced" => println!("{}traced", if gpu::is_traced() { "" } else { "un" }),
            "say-profiler" => gpu::say_profiler(),
            "push" => nvtx::push(text),
            "pop" => nvtx::pop(),
            "mark" => nvtx::mark(text),
            "ranges" => {
                for index in 0..number::<u64>(text) {
                    nvtx::push(&format!("Frame={index}"));
                    nvtx::pop();
                }
            }
            "noise" => {
                for _ in 0..number::<u64>(text) {
                    nvtx::mark(&noise());
                }
            }
            "noisy-kernels" => {
                for _ in 0..number::<u64>(text) {
                    gpu.kernel = Some(gpu::intern(&noise()));
                    gpu.launch(Duration::ZERO);
                }
            }
            "nvtx-tour" => nvtx::tour(),
            "payloads" => payloads::run(text),
            "fork" => {
                if fork_and_wait() {
                    // The child has taken the steps up to there.
                    steps.find(|step| step == "join");
                }
            }
            "join" => std::process::exit(0),
            "exec" => panic!(
                "{}",
                Command::new(std::env::current_exe().expect("a path"))
                    .args(&mut steps)
                    .exec()
            ),
            "say" => println!("{text}"),
            "touch" => {
                std::fs::write(text, std::process::id().to_string()).expect("the file can be made")
            }
            "wait" => until_exists(text, || {}),
            "sleep" => std::thread::sleep(milliseconds(text)),
            "flush" => gpu::wait_for_flush(),
            "reuse-descriptors" => reuse_descriptors(text),
            "exit-inside" => exit_inside(text),
            "cancel-threads" => rough::cancel_threads(),
            "fork-inside-nvtx" => rough::fork_inside_nvtx(),
            "raw-fork" => rough::raw_fork(),
            "hold" => hold::until_signal(text),
            "load-driver" => gpu::load_driver(),
            "driver-thread" => hold::start_polling_thread(),
            "undumpable" => defences::become_undumpable(),
            "forbid" => defences::forbid(number(text)),
            "debugger" => defences::trace(number(text)),
            "exit" => std::process::exit(number(text)),
            // SAFETY: ending the process is always sound.
            "_exit" => unsafe { libc::_exit(number(text)) },
            "raise" => {
                // SAFETY: this program has no signal handlers.
                unsafe { libc::raise(number(text)) };
            }
            _ => panic!("unknown step {step}"),
        }
    }
}

fn number<T: std::str::FromStr>(text: &str) -> T {
    text.parse()
        .unwrap_or_else(|_| panic!("a step needs a number, and not {text:?}"))
}

fn milliseconds(text: &str) -> Duration {
    Duration::from_millis(number(text))
}

/// Exits from a signal handler, inside a call of `library`.
///
/// The call is given a text that cannot be read, so the signal comes at the very moment at which it
/// holds its locks.
fn exit_inside(library: &str) {
    extern "C" fn handler(_: i32) {
        nvtx::pop();
        std::process::exit(0);
    }
    let unreadable = std::ptr::dangling();
    // SAFETY: not sound, on purpose: real programs do this.
    unsafe { libc::signal(libc::SIGSEGV, handler as *const () as libc::sighandler_t) };
    match library {
        "nvtx" => nvtx::push_pointer(unreadable),
        _ => gpu::call_pointer(unreadable),
    }
    panic!("the text was not read");
}

/// 32 KB of random letters. They are made eight at a time, since tests build this without
/// optimisation.
fn noise() -> String {
    let mut state = activity::now();
    let mut bytes = Vec::with_capacity(32_000);
    while bytes.len() < 32_000 {
        state = (state ^ state >> 29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            .wrapping_add(1);
        bytes.extend_from_slice(
            &(state & 0x3f3f_3f3f_3f3f_3f3f | 0x4040_4040_4040_4040).to_ne_bytes(),
        );
    }
    String::from_utf8(bytes).expect("ASCII")
}

fn until_exists(file: &str, meanwhile: impl FnMut()) {
    waiting::until(file, || Path::new(file).exists(), meanwhile);
}

/// Forks. It returns `false` in the child, and `true` in the parent once the child has succeeded.
fn fork_and_wait() -> bool {
    // SAFETY: the child goes on as forked workers of real programs do, which glibc's allocator
    // allows.
    let child = unsafe { libc::fork() };
    if child != 0 {
        waiting::for_success_of(child);
    }
    child != 0
}

fn reuse_descriptors(file: &str) {
    const DESCRIPTORS: std::ops::Range<i32> = 3..1000;
    for descriptor in DESCRIPTORS {
        // SAFETY: this program holds no descriptor that it will use again.
        unsafe { libc::close(descriptor) };
    }
    let file = std::fs::File::create(file)
        .expect("the file can be made")
        .into_raw_fd();
    for descriptor in DESCRIPTORS {
        // SAFETY: each of these numbers was closed just now, so nothing else owns it.
        unsafe { libc::dup2(file, descriptor) };
    }
}
