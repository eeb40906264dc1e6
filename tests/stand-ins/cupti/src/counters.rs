//! Launch callbacks, the Range Profiler and PM sampling.
//!
//! A measured kernel counts 1,000 for each letter of its name in every `.sum`, 85% of DRAM's peak
//! and 10% of any other. As on real chips, each L2 sector counter needs a pass of its own. With
//! `STAND_IN_COUNTERS_ERROR`, taking the counters fails with that code, and with
//! `STAND_IN_ONLY_RANGE_PROFILER` the older kind of session is refused. With
//! `STAND_IN_BANK_CONFLICTS` the chip also counts those, in a pass of their own, and a kernel with
//! over ten letters keeps L1 busy.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, MutexGuard};

use crate::{layout, pc_sampling};
use activity::{Activity, ActivityKind};

/// The handle of the program's one stream.
const STREAM: usize = 7;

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

/// The domain and the id of the callback for a module that has been loaded.
const RESOURCE_DOMAIN: u32 = 3;
const MODULE_IS_LOADED: u32 = 6;

const L1_METRIC: &str = "l1tex__data_pipe_lsu_wavefronts";
const CONFLICT_METRIC: &str = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld";

/// What CUPTI calls a configuration image: how a list of metrics is to be counted.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Config {
    passes: usize,
    names_hash: usize,
}

/// What CUPTI calls a counter data image, for one kernel.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelImage {
    counted: usize,
    /// A bit for each pass that has been made.
    passes_made: usize,
    /// The hash of the [`Config`] that was counted.
    names_hash: usize,
}

/// A counter data image for samples. Its first two fields are those of a [`KernelImage`], so one
/// function reads both.
#[repr(C)]
#[derive(Clone, Copy)]
struct SampleImage {
    counted: usize,
    passes_made: usize,
    first_start_ns: u64,
    samples: u64,
}

/// What a subscriber is told before and after a call, as `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    is_exit: usize,
    function_name: *const c_char,
    parameters: *const [usize; 6],
    status: *const u32,
    symbol_name: *const c_char,
    context: usize,
    context_id: usize,
    /// A word in which the subscriber may keep something from the entry to the exit.
    correlation_data: *mut u64,
    correlation: usize,
}

/// A subscriber's function. It takes the subscriber's data, the domain and the callback id.
pub type Callback = extern "C" fn(usize, u32, u32, *const CallbackData);

#[derive(Clone, Copy)]
pub struct Subscriber {
    pub callback: Callback,
    pub data: usize,
}

/// How far the current pass has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    NotBegun,
    AwaitingKernel,
    /// Its first kernel has counted this much.
    Counted(usize),
}

struct Profiler {
    subscriber: Option<Subscriber>,
    /// The driver's functions that the subscriber is told of.
    callbacks: BTreeSet<u32>,
    wants_modules: bool,
    is_capturing: bool,
    is_awake: bool,
    /// The address of the session's [`KernelImage`].
    image: usize,
    /// A Range Profiler keeps its first configuration, and goes through its passes by itself.
    config: Option<Config>,
    pass_index: usize,
    /// An older session begins at pass 0, whatever it is told, unless it replays by running the
    /// program again.
    is_rerun: bool,
    pass: Pass,
    sample_interval_ns: u64,
    /// The end of the last sample that was decoded.
    sampled_until_ns: u64,
}

fn profiler() -> MutexGuard<'static, Profiler> {
    static PROFILER: Mutex<Profiler> = Mutex::new(Profiler {
        subscriber: None,
        callbacks: BTreeSet::new(),
        wants_modules: false,
        is_capturing: false,
        is_awake: false,
        image: 0,
        config: None,
        pass_index: 0,
        is_rerun: false,
        pass: Pass::NotBegun,
        sample_interval_ns: 0,
        sampled_until_ns: 0,
    });
    PROFILER.lock().expect("no panic gets this far")
}

pub fn subscribe(subscriber: Option<Subscriber>) {
    let mut profiler = profiler();
    profiler.subscriber = subscriber;
    profiler.callbacks.clear();
    profiler.wants_modules = false;
}

pub fn is_capturing() -> bool {
    profiler().is_capturing
}

/// Whether exact counters have the GPU.
pub fn has_session() -> bool {
    profiler().config.is_some()
}

fn announce_module(image: &[u8]) {
    let profiler = profiler();
    let Some(subscriber) = profiler.subscriber.filter(|_| profiler.wants_modules) else {
        return;
    };
    drop(profiler);
    let module = [1, image.len(), image.as_ptr().expose_provenance()];
    let resource = [1, 0, module.as_ptr().expose_provenance()];
    (subscriber.callback)(
        subscriber.data,
        RESOURCE_DOMAIN,
        MODULE_IS_LOADED,
        resource.as_ptr().cast(),
    );
}

pub fn has_subscriber() -> bool {
    profiler().subscriber.is_some()
}

/// The arguments of `cuLaunchKernel`, as words: the function, the grid and the block, the shared
/// memory, the stream.
fn launch_parameters(kernel: &Activity) -> [usize; 6] {
    let [grid_x, grid_y, grid_z] = kernel.grid.map(|size| size as usize);
    let [block_x, block_y, block_z] = kernel.block.map(|size| size as usize);
    [
        kernel.name.addr(),
        grid_x | grid_y << 32,
        grid_z | block_x << 32,
        block_y | block_z << 32,
        0,
        STREAM,
    ]
}

/// Takes a kernel or a call through the callbacks, and samples a kernel. Returns whether a launch
/// was measured.
pub fn call_back(activity: &Activity) -> bool {
    if activity.kind != ActivityKind::Kernel {
        return call_around(activity);
    }
    // SAFETY: kernels have names that live for ever.
    let name = unsafe { CStr::from_ptr(activity.name) };
    if let Some(image) = pc_sampling::load_module(name) {
        announce_module(image);
    }
    let was_measured = call_around(activity);
    pc_sampling::run_kernel(name);
    was_measured
}

/// Calls the subscriber before and after a launch or a capture call.
fn call_around(activity: &Activity) -> bool {
    let is_launch = activity.kind == ActivityKind::Kernel;
    if !is_launch && activity.kind != ActivityKind::Call {
        return false;
    }
    let Some(subscriber) = profiler().subscriber else {
        return false;
    };
    // SAFETY: kernels and calls have names that live for ever.
    let name = unsafe { CStr::from_ptr(activity.name) };
    let is_capture_call = name == c"cuStreamBeginCapture_v2" || name == c"cuStreamEndCapture";
    if !is_launch && !is_capture_call && name != c"cuProfilerStart" {
        return false;
    }
    let function = if is_launch { c"cuLaunchKernel" } else { name };
    let id = layout::callback_id(&Activity {
        name: function.as_ptr(),
        ..*activity
    });
    if !profiler().callbacks.contains(&id) {
        return false;
    }
    let parameters = if is_launch {
        launch_parameters(activity)
    } else {
        [STREAM; 6]
    };
    let mut correlation_data = 0;
    let entry = CallbackData {
        is_exit: 0,
        function_name: std::ptr::null(),
        parameters: &parameters,
        status: &0,
        symbol_name: name.as_ptr(),
        context: 1,
        context_id: 1,
        correlation_data: &mut correlation_data,
        correlation: activity.correlation as usize,
    };
    (subscriber.callback)(subscriber.data, layout::DRIVER_DOMAIN, id, &entry);
    let mut profiler = profiler();
    if is_capture_call {
        profiler.is_capturing = name != c"cuStreamEndCapture";
    } else if is_launch && profiler.pass == Pass::AwaitingKernel {
        profiler.pass = Pass::Counted(1000 * name.count_bytes());
    }
    let was_measured = profiler.pass != Pass::NotBegun;
    drop(profiler);
    (subscriber.callback)(
        subscriber.data,
        layout::DRIVER_DOMAIN,
        id,
        &CallbackData {
            is_exit: 1,
            ..entry
        },
    );
    was_measured
}

/// Reads a list of metrics' names.
///
/// # Safety
/// `count` C strings must be listed at `address`.
unsafe fn read_names(address: usize, count: usize) -> Vec<String> {
    let mut names = Vec::new();
    for index in 0..count {
        // SAFETY: passed on from the caller.
        let name = unsafe { CStr::from_ptr(*(address as *const *const c_char).add(index)) };
        names.push(name.to_string_lossy().into_owned());
    }
    names
}

fn is_known(name: &str) -> bool {
    name.split_once('.').is_some_and(|(base, _)| {
        if base == L1_METRIC || base == CONFLICT_METRIC {
            return std::env::var_os("STAND_IN_BANK_CONFLICTS").is_some();
        }
        METRICS
            .iter()
            .any(|known| known.to_bytes() == base.as_bytes())
    })
}

impl Config {
    fn of(names: &[String]) -> Config {
        let in_l2: BTreeSet<_> = names
            .iter()
            .filter_map(|name| name.split('.').next()?.strip_prefix("lts__"))
            .collect();
        // A rate is made of two counters.
        let passes: usize = in_l2
            .iter()
            .map(|counter| if counter.ends_with("rate") { 2 } else { 1 })
            .sum();
        let passes = passes
            + names
                .iter()
                .filter(|name| name.starts_with(CONFLICT_METRIC))
                .count();
        let names_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(names) as usize;
        Config {
            passes: passes.max(1),
            names_hash,
        }
    }
}

/// The value of a metric for a kernel or a sample that has counted this much.
fn value_of(name: &str, counted: usize) -> f64 {
    if name.ends_with("miss.sum") {
        counted as f64 / 4.0
    } else if name.ends_with(".sum") {
        counted as f64
    } else if name.starts_with("dram") {
        85.0
    } else if name.starts_with(L1_METRIC) && counted > 10_000 {
        50.0
    } else {
        10.0
    }
}

fn begin_pass() {
    assert!(
        !pc_sampling::is_enabled(),
        "a pass crashes while stalls are sampled"
    );
    let mut profiler = profiler();
    assert!(profiler.is_awake, "the profiler is not initialised");
    assert!(!profiler.is_capturing, "this breaks the program's capture");
    assert!(profiler.pass == Pass::NotBegun, "a pass is under way");
    profiler.pass = Pass::AwaitingKernel;
}

/// # Safety
/// The session's image must be alive.
unsafe fn end_pass() {
    let mut profiler = profiler();
    let counted = match profiler.pass {
        Pass::Counted(counted) => counted,
        // Without a subscriber the launch went unseen, as in the doctor's trial.
        Pass::NotBegun | Pass::AwaitingKernel => 1,
    };
    let config = profiler.config.expect("a configuration");
    let image = profiler.image as *mut KernelImage;
    // SAFETY: passed on from the caller.
    unsafe {
        let passes_made = image.read_unaligned().passes_made | 1 << profiler.pass_index;
        image.write_unaligned(KernelImage {
            counted,
            passes_made,
            names_hash: config.names_hash,
        });
    }
    profiler.pass = Pass::NotBegun;
    profiler.pass_index = (profiler.pass_index + 1) % config.passes;
}

/// The result of a call that claims the GPU's counters.
pub fn claim_counters() -> u32 {
    std::env::var("STAND_IN_COUNTERS_ERROR").map_or(0, |code| code.parse().expect("a number"))
}

/// A word of a parameter struct, counted from the end of the two with which every such struct
/// begins.
///
/// # Safety
/// `params` must point to a struct that begins with its size, and nothing else may use that word
/// meanwhile.
pub unsafe fn field<'a>(params: *mut usize, index: usize) -> &'a mut usize {
    // SAFETY: passed on from the caller, and the word lies within the size.
    unsafe {
        assert!(
            2 + index < params.read().div_ceil(8),
            "the struct is too short"
        );
        &mut *params.add(2 + index)
    }
}

/// Exports functions that take a parameter struct. Those in one pair of brackets share a body.
/// `name @ index` makes a [`field`] of it known to the body.
/// A function returns 0 unless its body says otherwise.
macro_rules! functions {
    ($([$($name:ident),+] $fields:tt $body:block)*) => {$($(
        functions!(@one $name $fields $body);
    )+)*};
    (@one $name:ident ($($field:ident @ $index:literal),*) $body:block) => {
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unreachable_code, unused_variables)]
        pub unsafe extern "C" fn $name(params: *mut usize) -> u32 {
            // SAFETY: the caller passes the function's struct, whose pointers are valid for what
            // the body does.
            unsafe {
                $(let $field = field(params, $index);)*
                $body
            }
            0
        }
    };
}
pub(crate) use functions;

functions! {
    [cuptiRangeProfilerDecodeData,
        cuptiRangeProfilerCounterDataImageInitialize,
        cuptiPmSamplingStop,
        cuptiPmSamplingDisable,
        cuptiPmSamplingCounterDataImageInitialize,
        cuptiProfilerHostGetMetricProperties,
        cuptiProfilerCounterDataImageCalculateScratchBufferSize,
        cuptiProfilerCounterDataImageInitializeScratchBuffer,
        cuptiProfilerEnableProfiling,
        cuptiProfilerDisableProfiling,
        cuptiProfilerFlushCounterData,
        cuptiProfilerEndSession]() {}

    [cuptiProfilerInitialize]() {
        profiler().is_awake = true;
    }
    [cuptiProfilerDeInitialize]() {
        assert!(profiler().is_awake, "a second call crashes");
        profiler().is_awake = false;
    }
    [cuptiDeviceGetChipName](chip_name @ 1) {
        *chip_name = c"GH100".as_ptr() as usize;
    }

    // A host object is the configuration of its metrics.
    [cuptiProfilerHostInitialize](host @ 3) {
        *host = Box::into_raw(Box::new(Config::default())) as usize;
    }
    [cuptiProfilerHostDeinitialize](host @ 0) {
        drop(Box::from_raw(*host as *mut Config));
    }
    [cuptiProfilerHostConfigAddMetrics](host @ 0, names @ 1, count @ 2) {
        let names = read_names(*names, *count);
        *(*host as *mut Config) = Config::of(&names);
        if !names.iter().all(|name| is_known(name)) {
            return crate::INVALID_PARAMETER;
        }
    }
    [cuptiProfilerHostGetConfigImageSize](size @ 1) {
        *size = size_of::<Config>();
    }
    [cuptiProfilerHostGetConfigImage](host @ 0, config @ 2) {
        (*config as *mut Config).write_unaligned(*(*host as *const Config));
    }
    [cuptiProfilerHostGetNumOfPasses](config @ 1, passes @ 2) {
        *passes = (*config as *const Config).read_unaligned().passes;
    }
    [cuptiProfilerHostGetBaseMetrics](metric_type @ 1, names @ 2, count @ 3) {
        if *metric_type as u32 == 0 {
            *names = Vec::leak(METRICS.map(CStr::as_ptr).to_vec()).as_ptr() as usize;
            *count = METRICS.len();
        }
    }
    [cuptiProfilerHostEvaluateToGpuValues](image @ 1, image_size @ 2, names @ 4, count @ 5, values @ 6) {
        let image = (*image as *const KernelImage).read_unaligned();
        let names = read_names(*names, *count);
        let config = Config::of(&names);
        let has_other_metrics = *image_size == size_of::<KernelImage>() && image.names_hash != config.names_hash;
        let is_valid = !has_other_metrics && image.passes_made.trailing_ones() as usize >= config.passes;
        for (index, name) in names.iter().enumerate() {
            *(*values as *mut f64).add(index) = if is_valid { value_of(name, image.counted) } else { f64::NAN };
        }
    }

    [cuptiRangeProfilerEnable, cuptiPmSamplingEnable]() {
        return claim_counters();
    }
    [cuptiRangeProfilerGetCounterDataSize](size @ 5) {
        *size = size_of::<KernelImage>();
    }
    [cuptiRangeProfilerSetConfig](config @ 2, image @ 4, pass_index @ 8) {
        let mut profiler = profiler();
        if profiler.config.is_none() {
            profiler.config = Some((*config as *const Config).read_unaligned());
            profiler.image = *image;
            profiler.pass_index = *pass_index;
        }
    }
    [cuptiProfilerBeginSession](image @ 2, range_and_replay_mode @ 7) {
        const APPLICATION_REPLAY: usize = 1;
        const NOT_SUPPORTED: u32 = 27;
        profiler().image = *image;
        profiler().is_rerun = *range_and_replay_mode >> 32 == APPLICATION_REPLAY;
        if std::env::var_os("STAND_IN_ONLY_RANGE_PROFILER").is_some() {
            return NOT_SUPPORTED;
        }
        return claim_counters();
    }
    [cuptiProfilerSetConfig](config @ 1, pass_index @ 4) {
        let mut profiler = profiler();
        profiler.config = Some((*config as *const Config).read_unaligned());
        profiler.pass_index = if profiler.is_rerun { *pass_index } else { 0 };
    }
    [cuptiRangeProfilerDisable, cuptiProfilerUnsetConfig]() {
        profiler().config = None;
    }
    [cuptiRangeProfilerStart, cuptiProfilerBeginPass]() {
        begin_pass();
    }
    [cuptiRangeProfilerStop, cuptiProfilerEndPass]() {
        end_pass();
    }

    [cuptiPmSamplingSetConfig](interval_ns @ 4) {
        profiler().sample_interval_ns = *interval_ns as u64;
        profiler().sampled_until_ns = activity::now();
    }
    [cuptiPmSamplingStart]() {
        profiler().sampled_until_ns = activity::now();
    }
    [cuptiPmSamplingGetCounterDataSize](size @ 4) {
        *size = size_of::<SampleImage>();
    }
    [cuptiPmSamplingDecodeData](image @ 1) {
        let mut profiler = profiler();
        let first_start_ns = profiler.sampled_until_ns;
        let samples = (activity::now() - first_start_ns) / profiler.sample_interval_ns;
        profiler.sampled_until_ns += samples * profiler.sample_interval_ns;
        let decoded = SampleImage { counted: 1000, passes_made: 1, first_start_ns, samples };
        (*image as *mut SampleImage).write_unaligned(decoded);
    }
    [cuptiPmSamplingGetCounterDataInfo](image @ 0, samples @ 4) {
        *samples = (*image as *const SampleImage).read_unaligned().samples as usize;
    }
    [cuptiPmSamplingCounterDataGetSampleInfo](image @ 1, index @ 3, start @ 4, end @ 5) {
        let interval_ns = profiler().sample_interval_ns;
        let clock_offset = crate::tracing().clock_offset.unwrap_or(0);
        let first_start_ns = (*image as *const SampleImage).read_unaligned().first_start_ns;
        let start_ns = (first_start_ns + *index as u64 * interval_ns).wrapping_add(clock_offset);
        *start = start_ns as usize;
        *end = (start_ns + interval_ns) as usize;
    }
}

/// Whether the profiler is initialised, in which state the real driver would load modules whole.
#[unsafe(no_mangle)]
pub extern "C" fn standInIsProfilerAwake() -> bool {
    profiler().is_awake
}

#[unsafe(no_mangle)]
pub extern "C" fn cuptiEnableCallback(_on: u32, _subscriber: usize, domain: u32, id: u32) -> u32 {
    if domain == layout::DRIVER_DOMAIN {
        profiler().callbacks.insert(id);
    } else if domain == RESOURCE_DOMAIN && id == MODULE_IS_LOADED {
        profiler().wants_modules = true;
    }
    0
}
