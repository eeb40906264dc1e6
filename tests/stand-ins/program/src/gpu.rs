//! GPU work, as the stand-in driver takes it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use activity::{Activity, ActivityKind, Report, now};

const STREAM: u32 = 7;

/// A thread id above any that Linux gives out.
const ABSENT_THREAD: u32 = 1 << 30;

/// The way to tell the driver of an activity. Its first use starts CUDA, which loads the probe.
pub static DRIVER: LazyLock<Report> = LazyLock::new(|| {
    // SAFETY: this is the signature in the stand-in driver.
    let init: extern "C" fn(u32) -> u32 = unsafe { activity::driver_function(c"cuInit") };
    assert_eq!(init(0), 0);
    // SAFETY: this is the signature in the stand-in driver.
    unsafe { activity::driver_function(c"standInReport") }
});

/// Starts CUDA unless it runs already. That takes a while, so it comes before any time is read.
pub fn start_cuda() {
    LazyLock::force(&DRIVER);
}

/// Loads the driver, as importing a framework does, without starting CUDA.
pub fn load_driver() {
    // SAFETY: this is the signature in the stand-in driver.
    let _: extern "C" fn(u32) -> u32 = unsafe { activity::driver_function(c"cuInit") };
}

/// A C string that lives for ever. The same text gives the same address, which also serves as a
/// kernel's handle.
pub fn intern(text: &str) -> &'static CStr {
    static KNOWN: Mutex<BTreeMap<String, &CStr>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().expect("no panic gets this far");
    known
        .entry(text.to_owned())
        .or_insert_with(|| Box::leak(CString::new(text).expect("no zero byte").into()))
}

pub fn start_profiler() {
    start_cuda();
    // SAFETY: this is the signature in the stand-in driver.
    let start: extern "C" fn() -> u32 = unsafe { activity::driver_function(c"cuProfilerStart") };
    start();
}

pub fn say_profiler() {
    // SAFETY: this is the signature in the stand-in CUPTI.
    let is_awake: Option<extern "C" fn() -> bool> =
        unsafe { activity::function(c"libcupti.so.13", c"standInIsProfilerAwake") };
    let is_awake = is_awake.expect("the stand-in CUPTI");
    if is_awake() {
        println!("awake");
    } else {
        println!("asleep");
    }
}

/// Waits until the probe has made a whole round of flushing that began after now.
pub fn wait_for_flush() {
    // A round calls CUPTI's flush once or twice. So the round that is under way and the next take
    // four calls at most, and the fifth shows that both are over.
    const CALLS: u64 = 5;
    // SAFETY: this is the signature in the stand-in driver.
    let flushes: extern "C" fn() -> u64 = unsafe { activity::driver_function(c"standInFlushes") };
    let wanted = flushes() + CALLS;
    crate::waiting::until("a flush", || flushes() >= wanted, || {});
}

/// Makes a call whose name is at this address, which need not be readable.
pub fn call_pointer(name: *const std::ffi::c_char) {
    DRIVER(&Activity {
        kind: ActivityKind::RuntimeCall,
        name,
        ..Activity::default()
    });
}

/// Brings about something inside CUPTI that is no work of the program's.
pub fn tell_cupti(kind: ActivityKind, amount: u64) {
    DRIVER(&Activity {
        kind,
        amount,
        ..Activity::default()
    });
}

/// What the program's next launches and calls are like.
#[derive(Default)]
pub struct Gpu {
    pub kernel: Option<&'static CStr>,
    pub device: u32,
    /// The correlation id of the next call.
    pub correlation: u32,
    /// Whether the width of each grid is one more than its launch's correlation id, so that no two
    /// are alike.
    pub varies_grid: bool,
    /// Whether calls seem to come from [`ABSENT_THREAD`].
    pub is_thread_unsampled: bool,
}

impl Gpu {
    /// Launches a kernel that starts as its call returns, and waits for it unless it takes no time
    /// to speak of.
    pub fn launch(&mut self, duration: Duration) {
        start_cuda();
        let called = now();
        let start = now() + 1;
        self.report_launch(called, start, start + (duration.as_nanos() as u64).max(20));
        if !duration.is_zero() {
            let waiting = now();
            std::thread::sleep(duration);
            self.call(c"cuStreamSynchronize", waiting, 0);
        }
    }

    /// Launches a kernel that never ends.
    pub fn launch_endless(&mut self) {
        start_cuda();
        let called = now();
        self.report_launch(called, called, u64::MAX >> 2);
    }

    /// Launches a kernel for which CUPTI has no times.
    pub fn launch_untimed(&mut self) {
        start_cuda();
        self.report_launch(now(), 0, 0);
    }

    /// Reports kernels with neither times nor calls, which the probe counts and does not send.
    pub fn launch_bare(&mut self, count: u64) {
        start_cuda();
        let kernel = Activity {
            kind: ActivityKind::Kernel,
            name: c"bare".as_ptr(),
            ..Activity::default()
        };
        for _ in 0..count {
            DRIVER(&kernel);
        }
    }

    /// Reports a kernel and then its call, which is the order in which CUPTI writes their records.
    fn report_launch(&mut self, called: u64, start: u64, end: u64) {
        let grid_width = if self.varies_grid {
            self.correlation + 1
        } else {
            4
        };
        DRIVER(&Activity {
            kind: ActivityKind::Kernel,
            start,
            end,
            device: self.device,
            lane: STREAM,
            correlation: self.correlation,
            name: self.kernel.unwrap_or(c"_Z4tinyPf").as_ptr(),
            grid: [grid_width, 1, 1],
            block: [32, 1, 1],
            registers: 16,
            ..Activity::default()
        });
        let returned = if start == 0 { now() } else { start };
        self.report_call(c"cuLaunchKernel", called, returned, 0);
    }

    /// Launches work named `odd` as part of a graph, or as a child kernel. It seems to start
    /// `early` before its call.
    pub fn launch_odd(&mut self, kind: ActivityKind, device: u32, early: Duration) {
        start_cuda();
        let called = now();
        let start = called - early.as_nanos() as u64;
        DRIVER(&Activity {
            kind,
            start,
            end: start + 1,
            device,
            lane: STREAM,
            correlation: self.correlation,
            name: c"odd".as_ptr(),
            grid: [3, 1, 1],
            amount: 1,
            ..Activity::default()
        });
        let call = if kind == ActivityKind::ChildKernel {
            c"cuLaunchKernel"
        } else {
            c"cuGraphLaunch"
        };
        self.call(call, called, 0);
    }

    /// Makes a call that takes this long. CUPTI reports `inside`, if given, for the same time and
    /// thread.
    pub fn long_call(&mut self, name: &'static CStr, duration: Duration, inside: Option<Activity>) {
        start_cuda();
        let start = now();
        std::thread::sleep(duration);
        if let Some(inside) = inside {
            DRIVER(&Activity {
                start,
                end: now(),
                lane: activity::thread_id(),
                ..inside
            });
        }
        self.call(name, start, 0);
    }

    /// Makes a call that the profiler holds up for this long.
    pub fn stall(&mut self, duration: Duration) {
        const INSTRUMENTATION: u64 = 2 << 16;
        let overhead = Activity {
            kind: ActivityKind::Overhead,
            amount: INSTRUMENTATION,
            ..Activity::default()
        };
        self.long_call(c"cuModuleLoadData", duration, Some(overhead));
    }

    /// Launches a kernel that starts this long after its call has returned, and waits for it.
    pub fn launch_queued(&mut self, delay: Duration, meanwhile: Option<ActivityKind>) {
        let correlation = self.correlation;
        self.call(c"cuLaunchKernel", now(), 0);
        self.long_call(
            c"cuStreamSynchronize",
            delay,
            meanwhile.map(|kind| Activity {
                kind,
                ..Activity::default()
            }),
        );
        let start = now() - 2;
        let name = c"queued".as_ptr();
        DRIVER(&Activity {
            start,
            end: start + 1,
            lane: STREAM,
            correlation,
            name,
            ..Activity::default()
        });
    }

    /// Has the usual stream record a CUDA event, and the next stream wait for it. The host then
    /// asks after the event in vain.
    pub fn join_streams(&mut self, event: u64) {
        start_cuda();
        let used = Activity {
            device: self.device,
            amount: event,
            ..Activity::default()
        };
        for (kind, lane, call) in [
            (ActivityKind::EventRecord, STREAM, c"cuEventRecord"),
            (ActivityKind::StreamWait, STREAM + 1, c"cuStreamWaitEvent"),
        ] {
            let start = now();
            DRIVER(&Activity {
                kind,
                lane,
                correlation: self.correlation,
                ..used
            });
            self.call(call, start, 0);
        }
        DRIVER(&Activity {
            kind: ActivityKind::EventQuery,
            correlation: self.correlation,
            ..used
        });
    }

    /// Makes a call that keeps this thread busy inside CUDA for this long.
    pub fn busy_call(&mut self, duration: Duration) {
        start_cuda();
        let start = now();
        DRIVER(&Activity {
            kind: ActivityKind::LongCall,
            start,
            end: start + duration.as_nanos() as u64,
            lane: activity::thread_id(),
            name: c"cuModuleLoadData".as_ptr(),
            ..Activity::default()
        });
    }

    /// Launches a kernel that takes this long, and does not wait for it.
    pub fn launch_long(&mut self, duration: Duration) {
        start_cuda();
        let called = now();
        self.report_launch(called, called, called + duration.as_nanos() as u64);
    }

    /// Makes the context of the current device.
    pub fn make_context(&self) {
        DRIVER(&Activity {
            kind: ActivityKind::Context,
            device: self.device,
            ..Activity::default()
        });
    }

    /// Reports a call that began at `start` and returns now.
    pub fn call(&mut self, name: &'static CStr, start: u64, status: u64) {
        self.report_call(name, start, now(), status);
    }

    fn report_call(&mut self, name: &'static CStr, start: u64, end: u64, status: u64) {
        let thread = if self.is_thread_unsampled {
            ABSENT_THREAD
        } else {
            activity::thread_id()
        };
        DRIVER(&Activity {
            kind: ActivityKind::Call,
            start,
            end,
            lane: thread,
            correlation: self.correlation,
            name: name.as_ptr(),
            amount: status,
            ..Activity::default()
        });
        self.correlation = self.correlation.wrapping_add(1);
    }
}

/// Whether CUPTI is hooked into the driver.
pub fn is_traced() -> bool {
    // SAFETY: this is the signature in the stand-in driver.
    let is_traced: extern "C" fn() -> bool =
        unsafe { activity::driver_function(c"standInIsTraced") };
    is_traced()
}
