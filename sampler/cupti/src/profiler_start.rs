//! Notices `cuProfilerStart`, which `cudaProfilerStart` calls too, while no calls are recorded.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::calls::{Api, DRIVER_DOMAIN};
use crate::driver::Driver;
use crate::error::Error;
use crate::subscriber::Subscriber;
use crate::tracing::Tracing;

/// `CUPTI_API_EXIT`.
const EXIT: u32 = 1;

/// Is told of each call, on the calling thread.
pub trait StartListener: Sync {
    fn profiler_starts(&self);
}

/// Has a listener told until it is dropped. Meanwhile no other tool can subscribe to CUPTI.
pub struct StartWatch {
    _subscriber: Subscriber<'static>,
}

impl StartWatch {
    pub fn new<L: StartListener>(
        tracing: &'static Tracing,
        listener: &'static L,
    ) -> Result<Self, Error> {
        let subscriber = Subscriber::new(&tracing.cupti, tell::<L>, listener)?;
        for id in tracing
            .calls
            .ids(Api::Driver, |name| name == "cuProfilerStart")
        {
            subscriber.enable(DRIVER_DOMAIN, id)?;
        }
        Ok(StartWatch {
            _subscriber: subscriber,
        })
    }
}

/// The addresses of the function's code, by which a stack shows that a thread is in it.
pub fn addresses(driver: Driver) -> Option<Range<usize>> {
    driver.addresses_of(c"cuProfilerStart")
}

/// The callback that CUPTI is given. No panic leaves it.
///
/// # Safety
/// `listener` must be that of a watch, and `data` what CUPTI passes for a call of the driver.
unsafe extern "C" fn tell<L: StartListener>(
    listener: *const L,
    _domain: u32,
    _id: u32,
    data: *const c_void,
) {
    // SAFETY: a `CUpti_CallbackData` begins with this word, and the listener lives for ever.
    let (site, listener) = unsafe { (*data.cast::<u32>(), &*listener) };
    if site == EXIT {
        let _ = catch_unwind(AssertUnwindSafe(|| listener.profiler_starts()));
    }
}
