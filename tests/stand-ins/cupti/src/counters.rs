//! Launch callbacks, the Range Profiler and PM sampling. Parameter structs are taken as words, after their two first.
//!
//! A measured kernel counts 1,000 for each letter of its name in every `.sum`, 85% of DRAM's peak and 10% of any other.
//! As on real chips, each L2 sector counter needs a pass of its own. With `STAND_IN_COUNTERS_ERROR`, taking the
//! counters fails with that code, and with `STAND_IN_ONLY_RANGE_PROFILER` the older kind of session is refused.

use std::ffi::{CStr, c_char};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, MutexGuard};

use crate::activity::{self, Activity, What};
use crate::layout;

const METRICS: [&CStr; 11] = [
    c"sm__inst_executed",
    c"sm__issue_active",
    c"sm__cycles_active",
    c"sm__warps_active",
    c"dram__bytes_read",
    c"dram__bytes_write",
    c"dram__throughput",
    c"lts__t_sectors",
    c"lts__t_sectors_lookup_miss",
    c"lts__t_sectors_lookup_hit",
    c"lts__t_sector_hit_rate",
];

/// The number of passes, and a hash of the names.
type Config = [usize; 2];

pub type Callback = extern "C" fn(usize, u32, u32, *const [usize; 9]);

struct Profiler {
    subscriber: Option<(Callback, usize)>,
    is_capturing: bool,
    is_awake: bool,
    /// The address of the image, whose words are what was counted, a bit for each pass, and the configuration.
    image: usize,
    /// A Range Profiler keeps its first one, and goes through its passes by itself.
    config: Option<Config>,
    pass: usize,
    /// An older session begins at pass 0, whatever it is told, unless it replays by running the program again.
    is_rerun: bool,
    /// From the start of a pass: what its first kernel counted.
    counted: Option<Option<usize>>,
    /// The interval, and the end of the last sample.
    sampling: (u64, u64),
}

fn profiler() -> MutexGuard<'static, Profiler> {
    static PROFILER: Mutex<Profiler> = Mutex::new(Profiler {
        subscriber: None,
        is_capturing: false,
        is_awake: false,
        image: 0,
        config: None,
        pass: 0,
        is_rerun: false,
        counted: None,
        sampling: (0, 0),
    });
    PROFILER.lock().expect("no panic gets this far")
}

pub fn subscribe(subscriber: Option<(Callback, usize)>) {
    profiler().subscriber = subscriber;
}

/// Calls the subscriber before and after a launch or a capture call. Returns whether a launch was measured.
pub fn call_back(activity: &Activity) -> bool {
    // SAFETY: kernels and calls have names that live for ever.
    let name = matches!(activity.what, What::Kernel | What::Call).then(|| unsafe { CStr::from_ptr(activity.name) });
    let Some((name, (callback, data))) = name.zip(profiler().subscriber) else { return false };
    let ([x, y, z], [a, b, c]) = (activity.grid.map(|size| size as usize), activity.block.map(|size| size as usize));
    let (function, parameters) = match name.to_bytes() {
        _ if activity.what == What::Kernel => {
            (c"cuLaunchKernel", [name.as_ptr().addr(), x | y << 32, z | a << 32, b | c << 32, 0, 7])
        }
        b"cuStreamBeginCapture_v2" | b"cuStreamEndCapture" => (name, [7; 6]),
        _ => return false,
    };
    let id = layout::callback_id(&Activity { name: function.as_ptr(), ..*activity });
    let (status, mut token) = (0u32, 0u64);
    let [parameters, status, token] =
        [(&raw const parameters) as usize, (&raw const status) as usize, (&raw mut token) as usize];
    let site =
        |is_exit| [is_exit, 0, parameters, status, name.as_ptr() as usize, 1, 1, token, activity.correlation as usize];
    callback(data, 1, id, &site(0));
    match &mut *profiler() {
        profiler if activity.what == What::Call => profiler.is_capturing = name != c"cuStreamEndCapture",
        Profiler { counted: Some(counted @ None), .. } => *counted = Some(1000 * name.count_bytes()),
        _ => {}
    }
    let was_measured = profiler().counted.is_some();
    callback(data, 1, id, &site(1));
    was_measured
}

/// # Safety
/// `count` C strings must be listed at `address`.
unsafe fn names(address: usize, count: usize) -> Vec<String> {
    // SAFETY: passed on from the caller.
    let name = |index| unsafe { CStr::from_ptr(*(address as *const *const c_char).add(index)) };
    (0..count).map(|index| name(index).to_string_lossy().into_owned()).collect()
}

fn passes(names: &[String]) -> usize {
    let mut in_l2: Vec<_> = names.iter().filter_map(|name| name.split('.').next()?.strip_prefix("lts__")).collect();
    in_l2.sort_unstable();
    in_l2.dedup();
    in_l2.iter().map(|counter| 1 + usize::from(counter.ends_with("rate"))).sum::<usize>().max(1)
}

fn config(names: &[String]) -> Config {
    [passes(names), BuildHasherDefault::<DefaultHasher>::default().hash_one(names) as usize]
}

fn begin_pass() {
    assert!(profiler().is_awake, "the profiler is not initialised");
    assert!(!profiler().is_capturing, "this breaks the program's capture");
    assert!(profiler().counted.replace(None).is_none(), "a pass is under way");
}

/// # Safety
/// The session's image must be alive.
unsafe fn end_pass() {
    let mut profiler = profiler();
    // Without a subscriber the launch went unseen, as in the doctor's trial.
    let (image, counted) = (profiler.image as *mut [usize; 3], profiler.counted.take().flatten().unwrap_or(1));
    let [passes, names] = profiler.config.expect("a configuration");
    // SAFETY: passed on from the caller.
    unsafe { image.write_unaligned([counted, image.read_unaligned()[1] | 1 << profiler.pass, names]) };
    profiler.pass = (profiler.pass + 1) % passes;
}

fn take_counters() -> u32 {
    std::env::var("STAND_IN_COUNTERS_ERROR").map_or(0, |code| code.parse().expect("a number"))
}

/// Each body sees its struct's fields as the words `p`, and returns 0 unless it says otherwise.
macro_rules! functions {
    ($($($name:ident)+: |$p:ident| $body:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unreachable_code, unused_variables, clippy::no_effect)]
        pub unsafe extern "C" fn $name(params: *mut usize) -> u32 {
            // SAFETY: the caller passes the function's struct, whose pointers are valid for what the body does.
            unsafe {
                let $p = std::slice::from_raw_parts_mut(params.add(2), params.read().div_ceil(8) - 2);
                $body;
            }
            0
        }
    )+)*};
}

functions! {
    cuptiProfilerInitialize: |p| profiler().is_awake = true;
    cuptiProfilerDeInitialize: |p| assert!(std::mem::take(&mut profiler().is_awake), "a second call crashes");
    cuptiRangeProfilerDecodeData cuptiPmSamplingStop
        cuptiPmSamplingDisable cuptiPmSamplingGetCounterAvailability cuptiPmSamplingCounterDataImageInitialize
        cuptiRangeProfilerCounterDataImageInitialize cuptiProfilerHostGetMetricProperties
        cuptiProfilerCounterDataImageCalculateScratchBufferSize cuptiProfilerCounterDataImageInitializeScratchBuffer
        cuptiProfilerEnableProfiling cuptiProfilerDisableProfiling cuptiProfilerFlushCounterData
        cuptiProfilerEndSession: |p| ();
    cuptiDeviceGetChipName: |p| p[1] = c"GH100".as_ptr() as usize;
    // A host object is the configuration of its metrics.
    cuptiProfilerHostInitialize: |p| p[3] = Box::into_raw(Box::new(Config::default())) as usize;
    cuptiProfilerHostDeinitialize: |p| drop(Box::from_raw(p[0] as *mut Config));
    cuptiProfilerHostConfigAddMetrics: |p| {
        let names = names(p[1], p[2]);
        let is_known = |name: &String| name.split_once('.').is_some_and(|(base, _)| METRICS.iter().any(|known| known.to_bytes() == base.as_bytes()));
        *(p[0] as *mut Config) = config(&names);
        return u32::from(!names.iter().all(is_known));
    };
    cuptiProfilerHostGetConfigImageSize: |p| p[1] = size_of::<Config>();
    cuptiProfilerHostGetConfigImage: |p| (p[2] as *mut Config).write_unaligned(*(p[0] as *const Config));
    cuptiProfilerHostGetNumOfPasses: |p| p[2] = (p[1] as *const usize).read_unaligned();
    cuptiProfilerHostGetBaseMetrics: |p| if p[1] as u32 == 0 {
        (p[2], p[3]) = (Vec::leak(METRICS.map(CStr::as_ptr).to_vec()).as_ptr() as usize, METRICS.len());
    };
    cuptiProfilerHostEvaluateToGpuValues: |p| {
        let [counted, collected, configured] = (p[1] as *const [usize; 3]).read_unaligned();
        let names = names(p[4], p[5]);
        let is_other = p[2] == size_of::<[usize; 3]>() && configured != config(&names)[1];
        for (index, name) in names.iter().enumerate() {
            *(p[6] as *mut f64).add(index) = match () {
                () if is_other || (collected.trailing_ones() as usize) < passes(&names) => f64::NAN,
                () if name.ends_with("miss.sum") => counted as f64 / 4.0,
                () if name.ends_with(".sum") => counted as f64,
                () if name.starts_with("dram") => 85.0,
                () => 10.0,
            };
        }
    };
    cuptiRangeProfilerEnable cuptiPmSamplingEnable: |p| return take_counters();
    cuptiRangeProfilerGetCounterDataSize: |p| p[5] = size_of::<[usize; 3]>();
    cuptiRangeProfilerSetConfig: |p| if let profiler @ Profiler { config: None, .. } = &mut *profiler() {
        (profiler.config, profiler.image, profiler.pass) = (Some((p[2] as *const Config).read_unaligned()), p[4], p[8]);
    };
    cuptiProfilerBeginSession: |p| {
        profiler().image = p[2];
        profiler().is_rerun = p[7] >> 32 == 1;
        return if std::env::var_os("STAND_IN_ONLY_RANGE_PROFILER").is_some() { 27 } else { take_counters() };
    };
    cuptiProfilerSetConfig: |p| {
        let mut profiler = profiler();
        (profiler.config, profiler.pass) = (Some((p[1] as *const Config).read_unaligned()), if profiler.is_rerun { p[4] } else { 0 });
    };
    cuptiRangeProfilerDisable cuptiProfilerUnsetConfig: |p| profiler().config = None;
    cuptiRangeProfilerStart cuptiProfilerBeginPass: |p| begin_pass();
    cuptiRangeProfilerStop cuptiProfilerEndPass: |p| end_pass();
    cuptiPmSamplingSetConfig: |p| profiler().sampling = (p[4] as u64, activity::now());
    cuptiPmSamplingStart: |p| profiler().sampling.1 = activity::now();
    cuptiPmSamplingGetCounterDataSize: |p| p[4] = 32;
    // After what was counted and its pass, this image has the first sample's start and the number of samples.
    cuptiPmSamplingDecodeData: |p| {
        let (interval, start) = profiler().sampling;
        let count = (activity::now() - start) / interval;
        profiler().sampling.1 += count * interval;
        (p[1] as *mut [u64; 4]).write_unaligned([1000, 1, start, count]);
    };
    cuptiPmSamplingGetCounterDataInfo: |p| p[4] = (p[0] as *const [usize; 4]).read_unaligned()[3];
    cuptiPmSamplingCounterDataGetSampleInfo: |p| {
        let (interval, offset) = (profiler().sampling.0, crate::state().clock_offset.unwrap_or(0));
        let start = ((p[1] as *const [u64; 4]).read_unaligned()[2] + p[3] as u64 * interval).wrapping_add(offset);
        (p[4], p[5]) = (start as usize, (start + interval) as usize);
    };
}

/// Then the driver would load modules whole.
#[unsafe(no_mangle)]
pub extern "C" fn standInIsProfilerAwake() -> bool {
    profiler().is_awake
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiEnableCallback() -> u32 {
    0
}
