//! What it takes to finalize CUPTI in a program that runs on, and where that is known to be safe.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use crate::calls::{DRIVER_DOMAIN, RUNTIME_DOMAIN};
use crate::error::Error;
use crate::library::call;
use crate::tracing::Tracing;
use crate::version::Release;

/// The releases that have been finalized under stress on a real GPU.
const TRIED_RELEASES: [Release; 3] = [Release(12, 6), Release(13, 0), Release(13, 5)];

/// What CUPTI costs a program in which it stays, as the end of a sentence.
pub const COST_OF_STAYING: &str = "a program that launches many short kernels runs 15 to 30% \
    slower until it is restarted";

/// Says why this release must stay in a program after a recording, in words that follow "because".
pub fn reason_to_stay(release: Release) -> Option<String> {
    if !cfg!(target_arch = "x86_64") {
        return Some("taking it out has not been shown to be safe on Arm".to_owned());
    }
    if !TRIED_RELEASES.contains(&release) {
        return Some(format!(
            "taking release {release} out has not been shown to be safe"
        ));
    }
    None
}

/// Is told of every call of the driver and the runtime, on the calling thread.
pub trait CallObserver: Sync {
    fn call_begins(&self);

    /// This is the only place inside a call at which a thread may wait while CUPTI is finalized.
    fn call_ends(&self);
}

/// A subscription to all calls. It ends when this is dropped, or when CUPTI is finalized.
pub struct CallWatch {
    tracing: &'static Tracing,
    subscriber: *mut c_void,
}

impl CallWatch {
    pub fn new<O: CallObserver>(
        tracing: &'static Tracing,
        observer: &'static O,
    ) -> Result<Self, Error> {
        let mut subscriber = null_mut();
        // SAFETY: the types are those of cupti_callbacks.h, and the callback and its observer live
        // for ever.
        unsafe {
            call!(tracing.cupti, cuptiSubscribe(
                &mut subscriber => *mut *mut c_void,
                report::<O> => Callback<O>,
                observer => *const O
            ))
        }?;
        let watch = CallWatch {
            tracing,
            subscriber,
        };
        for domain in [RUNTIME_DOMAIN, DRIVER_DOMAIN] {
            // SAFETY: the types are those of cupti_callbacks.h, and the handle is alive.
            unsafe {
                call!(tracing.cupti, cuptiEnableDomain(1 => u32, subscriber => *mut c_void, domain => u32))
            }?;
        }
        Ok(watch)
    }

    /// Looks up the functions that finalizing needs. That takes the loader's lock, which a thread
    /// that is held later may have.
    pub fn finalizer(self) -> Result<Finalizer, Error> {
        // SAFETY: this is the signature in cupti_activity.h.
        let flush_all = unsafe { self.tracing.cupti.function(c"cuptiActivityFlushAll") }?;
        // SAFETY: this is the signature in cupti_activity.h.
        let finalize = unsafe { self.tracing.cupti.function(c"cuptiFinalize") }?;
        Ok(Finalizer {
            watch: self,
            flush_all,
            finalize,
        })
    }
}

impl Drop for CallWatch {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again.
        let _ =
            unsafe { call!(self.tracing.cupti, cuptiUnsubscribe(self.subscriber => *mut c_void)) };
    }
}

/// A [`CallWatch`] that is ready to finalize CUPTI.
pub struct Finalizer {
    watch: CallWatch,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    finalize: unsafe extern "C" fn() -> u32,
}

impl Finalizer {
    /// Takes CUPTI out of the program. All traced work must have ended, and no other thread may be
    /// inside a call or begin one, except to wait in [`CallObserver::call_ends`].
    ///
    /// No kind of record is turned off first, since graphs would then fault.
    pub fn run(self) {
        const FORCED: u32 = 1;
        // SAFETY: both functions have these signatures, and take no pointers.
        let status = unsafe {
            (self.flush_all)(FORCED);
            (self.finalize)()
        };
        if status == 0 {
            self.watch.tracing.note_finalized();
            // The subscription has gone with the rest.
            std::mem::forget(self.watch);
        }
    }
}

type Callback<O> = unsafe extern "C" fn(*const O, u32, u32, *const u32);

/// The callback for a call. `CUpti_CallbackData` begins with whether this is the entry or the exit.
unsafe extern "C" fn report<O: CallObserver>(
    observer: *const O,
    _domain: u32,
    _id: u32,
    site: *const u32,
) {
    const API_ENTER: u32 = 0;
    // SAFETY: this is the static observer that was subscribed.
    let observer = unsafe { &*observer };
    // SAFETY: only the two domains of calls are enabled, and CUPTI passes their data.
    let is_entry = unsafe { *site } == API_ENTER;
    let _ = catch_unwind(AssertUnwindSafe(|| {
        if is_entry {
            observer.call_begins()
        } else {
            observer.call_ends()
        }
    }));
}
