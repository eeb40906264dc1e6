//! Functions whose names tests look for in stacks.

use std::ffi::{CStr, c_char};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Calls the driver's own function, in which CUPTI reads its clock as the real one does.
fn launch(kernel: &'static CStr) {
    type Launch = extern "C" fn(*const c_char, u32, u32, u32, u32) -> u32;
    crate::gpu::start_cuda();
    // SAFETY: this is the signature in the stand-in driver.
    let launch: Launch = unsafe { activity::driver_function(c"cuLaunchKernel") };
    assert_eq!(launch(kernel.as_ptr(), 1, 1, 1, 1), 0);
}

#[inline(never)]
fn left() {
    launch(c"left");
}

#[inline(never)]
fn right() {
    launch(c"right");
}

pub fn launch_from_both() {
    left();
    right();
}

/// CUPTI's number for the GPU's own memory.
const DEVICE_MEMORY: u8 = 3;

fn allocate(bytes: u64) -> u64 {
    crate::gpu::start_cuda();
    // SAFETY: this is the signature in the stand-in driver.
    let allocate: extern "C" fn(u8, u64) -> u64 =
        unsafe { activity::driver_function(c"standInAllocate") };
    allocate(DEVICE_MEMORY, bytes)
}

#[inline(never)]
pub fn keep(mebibytes: u64) {
    allocate(mebibytes << 20);
}

#[inline(never)]
pub fn borrow(mebibytes: u64) {
    let bytes = mebibytes << 20;
    let address = allocate(bytes);
    // SAFETY: this is the signature in the stand-in driver.
    let free: extern "C" fn(u8, u64, u64) = unsafe { activity::driver_function(c"standInFree") };
    free(DEVICE_MEMORY, address, bytes);
}

static mut MUTEX: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

fn with_mutex(work: impl FnOnce()) {
    // SAFETY: the mutex is only used here, and is unlocked by the thread that has locked it.
    unsafe { libc::pthread_mutex_lock(&raw mut MUTEX) };
    work();
    // SAFETY: as above.
    unsafe { libc::pthread_mutex_unlock(&raw mut MUTEX) };
}

#[inline(never)]
pub fn wait_for_mutex(duration: Duration) {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || hold_mutex(&sender, duration));
    receiver.recv().expect("the other thread has the mutex");
    with_mutex(|| {});
}

#[inline(never)]
fn hold_mutex(has_mutex: &mpsc::Sender<()>, duration: Duration) {
    with_mutex(|| {
        has_mutex.send(()).expect("the other thread waits");
        std::thread::sleep(duration);
    });
}

/// Keeps a CPU busy in a function of its own.
#[inline(never)]
pub fn compute_for(duration: Duration) {
    let began = Instant::now();
    while began.elapsed() < duration {
        add_up();
    }
}

#[inline(never)]
fn add_up() {
    std::hint::black_box((0..100_000u64).map(std::hint::black_box).sum::<u64>());
}
