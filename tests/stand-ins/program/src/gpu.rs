//! GPU work, as the stand-in driver takes it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use crate::activity::{self, Activity, Report, What, now};

const STREAM: u32 = 7;

pub static DRIVER: LazyLock<Report> = LazyLock::new(|| {
    // SAFETY: these are the signatures in the stand-in driver.
    let (init, report): (Option<extern "C" fn(u32) -> u32>, _) = unsafe {
        (activity::function(c"libcuda.so.1", c"cuInit"), activity::function(c"libcuda.so.1", c"standInReport"))
    };
    assert_eq!(init.expect("the stand-in driver is on LD_LIBRARY_PATH")(0), 0);
    report.expect("the driver is the stand-in")
});

/// The same text gives the same address, which also serves as a kernel's handle.
pub fn forever(text: &str) -> &'static CStr {
    static KNOWN: Mutex<BTreeMap<String, &CStr>> = Mutex::new(BTreeMap::new());
    let leak = || &*Box::leak(CString::new(text).expect("no zero byte").into_boxed_c_str());
    KNOWN.lock().expect("no panic gets this far").entry(text.to_owned()).or_insert_with(leak)
}

pub fn say_profiler() {
    // SAFETY: this is the signature in the stand-in CUPTI.
    let is_awake: Option<extern "C" fn() -> bool> =
        unsafe { activity::function(c"libcupti.so.13", c"standInIsProfilerAwake") };
    println!("{}", if is_awake.expect("the stand-in CUPTI")() { "awake" } else { "asleep" });
}

#[derive(Default)]
pub struct Gpu {
    pub kernel: Option<&'static CStr>,
    pub device: u32,
    /// Of the next call.
    pub correlation: u32,
    /// Whether the width of each grid is one more than its launch's correlation id, so that no two are alike.
    pub varies_grid: bool,
}

impl Gpu {
    /// A kernel that starts as its call returns, and a wait for it unless it takes no time to speak of.
    pub fn launch(&mut self, duration: Duration) {
        LazyLock::force(&DRIVER);
        let (called, start) = (now(), now() + 1);
        self.start_kernel_after(called, start, start + (duration.as_nanos() as u64).max(20));
        if !duration.is_zero() {
            let waiting = now();
            std::thread::sleep(duration);
            self.call(c"cuStreamSynchronize", waiting, 0);
        }
    }

    pub fn start_kernel(&mut self, start: u64, end: u64) {
        LazyLock::force(&DRIVER);
        let called = now();
        self.start_kernel_after(called, if start == 0 { 0 } else { called }, end);
    }

    /// CUPTI writes the kernel's record before that of its call.
    fn start_kernel_after(&mut self, called: u64, start: u64, end: u64) {
        let (name, device, correlation) = (self.kernel.unwrap_or(c"_Z4tinyPf").as_ptr(), self.device, self.correlation);
        let grid = [if self.varies_grid { correlation + 1 } else { 4 }, 1, 1];
        let shape = Activity { name, grid, block: [32, 1, 1], registers: 16, ..Activity::default() };
        DRIVER(&Activity { what: What::Kernel, start, end, device, lane: STREAM, correlation, ..shape });
        self.report_call(c"cuLaunchKernel", called, if start == 0 { now() } else { start }, 0);
    }

    /// Odd work with its call. It has just ended, unless it is `early_ns` before its time.
    pub fn launch_odd(&mut self, what: What, device: u32, early_ns: u64) {
        LazyLock::force(&DRIVER);
        let called = now();
        let (start, name, correlation) = (called - early_ns, c"odd".as_ptr(), self.correlation);
        let work = Activity { what, start, end: start + 1, device, lane: STREAM, correlation, ..Activity::default() };
        DRIVER(&Activity { name, grid: [3, 1, 1], amount: 1, ..work });
        self.call(if what == What::ChildKernel { c"cuLaunchKernel" } else { c"cuGraphLaunch" }, called, 0);
    }

    /// A call that takes this long. With `inside`, that is what CUPTI reports of this time.
    pub fn long_call(&mut self, name: &'static CStr, duration: Duration, inside: Option<(What, u64)>) {
        LazyLock::force(&DRIVER);
        let start = now();
        std::thread::sleep(duration);
        if let Some((what, amount)) = inside {
            DRIVER(&Activity { what, amount, start, end: now(), lane: activity::thread_id(), ..Activity::default() });
        }
        self.call(name, start, 0);
    }

    /// A kernel that starts this long after its call has returned, and a wait for it.
    pub fn launch_queued(&mut self, delay: Duration, meanwhile: Option<What>) {
        let (called, correlation) = (now(), self.correlation);
        self.call(c"cuLaunchKernel", called, 0);
        self.long_call(c"cuStreamSynchronize", delay, meanwhile.map(|what| (what, 0)));
        let (start, name) = (now() - 2, c"queued".as_ptr());
        DRIVER(&Activity { start, end: start + 1, lane: STREAM, correlation, name, ..Activity::default() });
    }

    pub fn call(&mut self, name: &'static CStr, start: u64, status: u64) {
        self.report_call(name, start, now(), status);
    }

    fn report_call(&mut self, name: &'static CStr, start: u64, end: u64, amount: u64) {
        let (name, lane, correlation) = (name.as_ptr(), activity::thread_id(), self.correlation);
        DRIVER(&Activity { what: What::Call, start, end, lane, correlation, name, amount, ..Activity::default() });
        self.correlation = correlation.wrapping_add(1);
    }

    pub fn call_pointer(&self, name: *const std::ffi::c_char) {
        DRIVER(&Activity { what: What::RuntimeCall, name, ..Activity::default() });
    }

    pub fn tell(&self, what: What, amount: u64) {
        DRIVER(&Activity { what, amount, ..Activity::default() });
    }
}
