//! Threads, locks, signals and exits in a process that is not ours.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use wire::ThreadId;

/// Runs `work`, and gives `fallback` if it panics.
///
/// A `pthread_cancel` waits until afterwards. Acted on inside, as in a sleep, it would abort the
/// process.
pub fn guarded<T>(fallback: T, work: impl FnOnce() -> T) -> T {
    without_cancelling(|| unless_panicking(fallback, work))
}

/// Like [`guarded`] but cheaper, for work that reaches no cancellation point.
#[inline]
pub fn unless_panicking<T>(fallback: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(fallback)
}

fn without_cancelling<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    }
    const PTHREAD_CANCEL_DISABLE: c_int = 1;

    let mut previous = 0;
    // SAFETY: the pointer is valid for the call, which changes only this thread's state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous) };
    let result = work();
    // SAFETY: the pointer is valid for the call, which is no cancellation point.
    unsafe { pthread_setcancelstate(previous, &mut previous) };
    result
}

/// Locks a mutex even if it is poisoned. After a panic the data may be incomplete, which is better
/// than panicking on every later call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], but gives `None` in place of waiting.
#[inline]
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Has the processor fetch the memory of a value that is soon to be written.
#[inline]
pub fn prefetch_for_writing<T>(place: *const T) {
    const CACHE_LINE_BYTES: usize = 64;
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE_BYTES) {
        let address = place.addr() + offset;
        // SAFETY: a prefetch changes nothing, and does not fault at any address.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        }
    }
}

/// Like [`lock`], for a lock whose holder may never let go. While it waits, it keeps asking
/// `should_give_up`, with the time that it has waited so far. It is no cancellation point.
#[inline]
pub fn lock_unless<T>(
    mutex: &Mutex<T>,
    should_give_up: impl Fn(Duration) -> bool,
) -> Option<MutexGuard<'_, T>> {
    try_lock(mutex).or_else(|| wait_for_lock(mutex, &should_give_up))
}

#[cold]
fn wait_for_lock<'a, T>(
    mutex: &'a Mutex<T>,
    should_give_up: &dyn Fn(Duration) -> bool,
) -> Option<MutexGuard<'a, T>> {
    const SPINS: u32 = 200;
    const PAUSE: Duration = Duration::from_micros(20);

    for _ in 0..SPINS {
        if let Some(guard) = try_lock(mutex) {
            return Some(guard);
        }
        std::hint::spin_loop();
    }

    let waiting_since = Instant::now();
    loop {
        if let Some(guard) = try_lock(mutex) {
            return Some(guard);
        }
        if should_give_up(waiting_since.elapsed()) {
            return None;
        }
        without_cancelling(|| std::thread::sleep(PAUSE));
    }
}

/// A value behind a lock, whose changes threads can wait for.
#[derive(Default)]
pub struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    /// Locks the value. A change that is made this way wakes nobody.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock(&self.value)
    }

    /// Whether the lock can be had within `timeout`.
    pub fn is_lockable_within(&self, timeout: Duration) -> bool {
        lock_unless(&self.value, |waited| waited > timeout).is_some()
    }

    /// Changes the value, and wakes the threads that wait.
    pub fn change<R>(&self, edit: impl FnOnce(&mut T) -> R) -> R {
        let result = edit(&mut self.lock());
        self.notify();
        result
    }

    pub fn notify(&self) {
        self.changed.notify_all();
    }

    /// Waits for as long as `must_wait` holds, and gives the locked value.
    pub fn wait_while(&self, must_wait: impl FnMut(&mut T) -> bool) -> MutexGuard<'_, T> {
        self.changed
            .wait_while(self.lock(), must_wait)
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Like [`wait_while`](Self::wait_while), but for no longer than `timeout`.
    pub fn wait_timeout_while(
        &self,
        timeout: Duration,
        must_wait: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'_, T> {
        let outcome = self
            .changed
            .wait_timeout_while(self.lock(), timeout, must_wait);
        outcome.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// The id that Linux gives the calling thread.
pub fn current_thread() -> ThreadId {
    ThreadId(rustix::thread::gettid().as_raw_nonzero().get() as u32)
}

/// Whether a thread of this process still exists. In doubt, it does.
pub fn is_alive(thread: ThreadId) -> bool {
    // SAFETY: the signal 0 is never sent, and the call takes no pointers.
    let status = unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread.0, 0) };
    status == 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH)
}

/// Has `in_child` run after every fork, and silences panic messages. Only the first call counts.
pub fn prepare_process(in_child: extern "C" fn()) {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if IS_PREPARED.swap(true, Ordering::AcqRel) {
        return;
    }
    // The hook belongs to this library's own copy of std, so a Rust program keeps its own.
    std::panic::set_hook(Box::new(|_| {}));
    // SAFETY: the handler stays mapped, because the library is linked with -z nodelete.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Has `handler` run at the exit. Handlers run last-in first-out, so call this again after loading
/// a library whose teardown must come later.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler stays mapped, because the library is linked with -z nodelete.
    unsafe { libc::atexit(handler) };
}

/// Starts a detached thread that receives no signals, and says whether it could.
///
/// It does not use `std::thread`, whose start-up can need the loader's lock: a library that starts
/// CUDA while it is being loaded holds that lock as it waits for us.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> bool {
    struct Job {
        name: &'static CStr,
        work: Box<dyn FnOnce() + Send>,
    }
    extern "C" fn run(job: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave this thread the only pointer to the box.
        let job = unsafe { Box::from_raw(job.cast::<Job>()) };
        let _ = rustix::thread::set_name(job.name);
        guarded((), job.work);
        null_mut()
    }

    let job = Box::into_raw(Box::new(Job {
        name,
        work: Box::new(work),
    }));
    let mut thread = MaybeUninit::uninit();
    // SAFETY: each pointer is valid, and `thread` is only read once it has been written.
    without_signals(|| unsafe {
        libc::pthread_create(thread.as_mut_ptr(), std::ptr::null(), run, job.cast()) == 0
            && libc::pthread_detach(thread.assume_init()) == 0
    })
}

#[cfg(test)]
thread_local! {
    pub static TIMES_WITHOUT_SIGNALS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// Runs `work` with all signals blocked in this thread. Those that come meanwhile are handled
/// afterwards.
///
/// A thread of the program may do this only now and then. Linux gives the process's signals to
/// another thread meanwhile, in which a handler that calls `exit` can hang.
pub fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(test)]
    TIMES_WITHOUT_SIGNALS.set(TIMES_WITHOUT_SIGNALS.get() + 1);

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
/// Then a program that closes or reuses descriptors cannot cross ours, and its children do not
/// inherit them. The program's threads keep the original table, and with it their files and locks.
pub fn detach_descriptors() -> bool {
    const CLOSE_RANGE_UNSHARE: u32 = 2;
    // SAFETY: the call affects only this thread's table, in which this thread owns no descriptor.
    let status =
        unsafe { libc::syscall(libc::SYS_close_range, 0u32, u32::MAX, CLOSE_RANGE_UNSHARE) };
    status == 0 || detach_descriptors_one_by_one()
}

/// Does what [`detach_descriptors`] does, for a Linux before 5.9.
fn detach_descriptors_one_by_one() -> bool {
    const OWN_TABLE: &str = "/proc/thread-self/fd";
    // Copies that cannot be listed would stay open, and keep the program's pipes from ever ending.
    if !std::path::Path::new(OWN_TABLE).exists() {
        return false;
    }
    // SAFETY: the call only gives this thread a copy of the table.
    if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
        return false;
    }

    // This frees a number for the listing, in case the program has used them all.
    // SAFETY: the descriptor is a copy in this thread's own table, which nothing here owns.
    unsafe { libc::close(0) };
    let entries = std::fs::read_dir(OWN_TABLE).into_iter().flatten().flatten();
    let copies: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for copy in copies {
        // SAFETY: this too is a copy that nothing here owns.
        unsafe { libc::close(copy) };
    }
    true
}
