//! Threads, forks and exits in a process that is not ours.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

/// Runs `work`, and gives `fallback` if it panics.
///
/// A `pthread_cancel` waits until afterwards. Acted on inside, as in a sleep, it would abort the process.
pub fn guarded<T>(fallback: T, work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    }
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut previous = 0;
    // SAFETY: the pointer is valid for the call, which changes only this thread's state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
    let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or(fallback);
    // SAFETY: likewise. The call is no cancellation point.
    unsafe { pthread_setcancelstate(previous, &mut previous) };
    result
}

/// After a panic the data may be incomplete, which is better than panicking on every later call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], for a lock whose holder may never let go. While it waits, it asks `give_up`, with the time so far.
pub fn lock_unless<T>(mutex: &Mutex<T>, give_up: impl Fn(Duration) -> bool) -> Option<MutexGuard<'_, T>> {
    const SPINS: u32 = 200;
    const PAUSE: Duration = Duration::from_micros(20);
    let mut spins = 0;
    let mut waiting_since = None;
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) if spins < SPINS => {
                spins += 1;
                std::hint::spin_loop();
            }
            Err(TryLockError::WouldBlock) if give_up(waiting_since.get_or_insert_with(Instant::now).elapsed()) => {
                return None;
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
        }
    }
}

/// A value that a forked child does not inherit, since its threads and the holders of its locks stay behind.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Sync> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(AtomicPtr::new(null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: it is null, or a box that `set_if_empty` leaked.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Also says whether `value` was the one that got in.
    pub fn set_if_empty(&self, value: T) -> (&'static T, bool) {
        let fresh: &'static T = Box::leak(Box::new(value));
        let swap =
            self.0.compare_exchange(null_mut(), (&raw const *fresh).cast_mut(), Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: a failed exchange gives the non-null pointer that another thread leaked here.
        swap.map_or_else(|other| (unsafe { &*other }, false), |_| (fresh, true))
    }

    pub fn forget(&self) {
        self.0.store(null_mut(), Ordering::Release);
    }
}

/// Has `in_child` run after every fork, and silences panic messages. Only the first call counts.
pub fn prepare_process(in_child: extern "C" fn()) {
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, Ordering::AcqRel) {
        // The hook belongs to this library's own copy of std, so a Rust program keeps its own.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler stays mapped, because the library is linked with -z nodelete.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Handlers run last-in first-out, so call this again after loading a library whose teardown must come later.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler stays mapped, because the library is linked with -z nodelete.
    unsafe { libc::atexit(handler) };
}

/// Starts a detached thread that receives no signals, and says whether it could.
///
/// Not `std::thread`, whose start-up can need the loader's lock: a library that starts CUDA while it is being loaded
/// holds that lock as it waits for us.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> bool {
    type Job = (&'static CStr, Box<dyn FnOnce() + Send>);
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave this thread the only pointer to the box.
        let (name, work) = *unsafe { Box::from_raw(job.cast::<Job>()) };
        let _ = rustix::thread::set_name(name);
        guarded((), work);
        null_mut()
    }
    let job: *mut Job = Box::into_raw(Box::new((name, Box::new(work))));
    let mut thread = MaybeUninit::uninit();
    // SAFETY: each pointer is valid, and `thread` is only read once it has been written.
    without_signals(|| unsafe {
        libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), run, job.cast()) == 0
            && libc::pthread_detach(thread.assume_init()) == 0
    })
}

/// Runs `work` with all signals blocked in this thread. Those that come meanwhile are handled afterwards.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the pointer is valid for the call.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
        }
    }
    // SAFETY: all zeros are a valid set, and each pointer is valid for its call.
    let _restore = unsafe {
        let mut all = std::mem::zeroed();
        let mut previous = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        Restore(previous)
    };
    work()
}

/// Gives the calling thread an empty descriptor table of its own, and says whether that worked.
///
/// Then a program that closes or reuses descriptors cannot cross ours, and its children do not inherit them.
pub fn detach_descriptors() -> bool {
    const CLOSE_RANGE_UNSHARE: u32 = 2;
    // SAFETY: both calls affect only this thread's table, in which this thread owns no descriptor yet.
    // The program's threads keep the original, and with it their files and locks.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0u32, u32::MAX, CLOSE_RANGE_UNSHARE) == 0 {
            return true;
        }
        // Before Linux 5.9. Copies left open would keep the program's pipes from ever ending.
        const OWN_TABLE: &str = "/proc/thread-self/fd";
        if !std::path::Path::new(OWN_TABLE).exists() || libc::unshare(libc::CLONE_FILES) != 0 {
            return false;
        }
        // Frees a number for the listing, in case the program has used them all.
        libc::close(0);
        let entries = std::fs::read_dir(OWN_TABLE).into_iter().flatten().flatten();
        let copies: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for copy in copies {
            libc::close(copy);
        }
        true
    }
}
