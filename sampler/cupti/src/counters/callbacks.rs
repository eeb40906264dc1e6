//! Has CUPTI call a [`Listener`] before and after each launch, on the launching thread, and as
//! modules and contexts come and go.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::calls::{Api, CALLBACK_IDS, DRIVER_DOMAIN};
use crate::driver::Context;
use crate::error::Error;
use crate::subscriber::Subscriber;
use crate::tracing::Tracing;

/// The domain of the callbacks about contexts, streams and modules.
const RESOURCE_DOMAIN: u32 = 3;
/// The callback in that domain which comes before a context is destroyed.
const CONTEXT_IS_ENDING: u32 = 2;
/// The callback in that domain which comes after a module has been loaded.
const MODULE_IS_LOADED: u32 = 6;
/// The handle that stands for the calling thread's own default stream.
const PER_THREAD_STREAM: usize = 2;

/// The arguments of a call that launches one kernel.
pub struct Launch<'a> {
    /// The kernel's mangled name, which is empty if CUPTI does not say.
    pub name: &'a CStr,
    /// The driver's handle of the kernel.
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub stream: usize,
}

/// What a call to the driver does.
pub enum Purpose<'a> {
    Launch(Launch<'a>),
    /// It launches the executable graph with this handle, whose kernels cannot be measured one by
    /// one.
    LaunchGraph(usize),
    /// It destroys such a graph, whose handle may be given to the next.
    DestroyGraph(usize),
    /// It starts kernels in one of the ways that are no longer used.
    OtherLaunch,
    /// It begins to capture a graph on this stream. A per-thread stream is given as a number of
    /// that thread's own.
    BeginCapture(usize),
    /// It ends the capture on this stream, which is given in the same way.
    EndCapture(usize),
}

/// A call to the driver that a [`Listener`] is told of.
pub struct Call<'a> {
    pub purpose: Purpose<'a>,
    pub context: Context,
    pub correlation: u32,
}

/// Receives the callbacks of a [`Subscription`], on the program's threads.
pub trait Listener: Sync {
    /// Runs before the call. The token that it returns is handed to [`leave`](Self::leave).
    fn enter(&self, call: &Call<'_>) -> u64;
    /// Runs after the call. `status` is CUDA's result.
    fn leave(&self, call: &Call<'_>, token: u64, status: u32);
    /// Runs before the driver destroys `context`.
    fn context_is_ending(&self, context: Context);
    /// Runs after the driver has loaded a module, whose image is an ELF file.
    fn module_is_loaded(&self, image: &[u8]);
}

/// What a [`Listener`] is told of, beside the ends of contexts.
#[derive(Clone, Copy)]
pub struct Topics {
    /// Launches and graph captures.
    pub launches: bool,
    pub modules: bool,
}

/// `CUpti_ResourceData`.
#[repr(C)]
struct ResourceData {
    context: usize,
    stream: usize,
    descriptor: *const c_void,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
struct ModuleData {
    id: u32,
    image_bytes: usize,
    image: *const u8,
}

/// The layout of a driver function's parameters.
#[derive(Clone, Copy)]
enum Signature {
    Kernel,
    KernelWithConfig,
    LaunchGraph,
    DestroyGraph,
    OtherLaunch,
    BeginCapture,
    EndCapture,
}

impl Signature {
    /// The signature of the function with this name, or `None` if its calls are of no interest.
    fn of(name: &str) -> Option<Self> {
        Some(
            match name.trim_end_matches("_ptsz").trim_end_matches("_v2") {
                "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Signature::Kernel,
                "cuLaunchKernelEx" => Signature::KernelWithConfig,
                "cuGraphLaunch" => Signature::LaunchGraph,
                "cuGraphExecDestroy" => Signature::DestroyGraph,
                "cuLaunch"
                | "cuLaunchGrid"
                | "cuLaunchGridAsync"
                | "cuLaunchCooperativeKernelMultiDevice" => Signature::OtherLaunch,
                "cuStreamEndCapture" => Signature::EndCapture,
                name if name.starts_with("cuStreamBegin") && name.contains("apture") => {
                    Signature::BeginCapture
                }
                _ => return None,
            },
        )
    }
}

/// The start of `CUpti_CallbackData`, which describes a call to the driver.
#[repr(C)]
struct CallData {
    is_exit: u32,
    function_name: *const c_char,
    parameters: *const c_void,
    status: *const u32,
    symbol: *const c_char,
    context: usize,
    context_id: u32,
    token: *mut u64,
    correlation: u32,
}

/// The start of `CUlaunchConfig`. The same fields follow the function among the parameters of
/// `cuLaunchKernel`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Geometry {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    stream: usize,
}

/// The first parameters of `cuLaunchKernel` and `cuLaunchCooperativeKernel`.
#[repr(C)]
struct KernelParameters {
    function: usize,
    geometry: Geometry,
}

/// The first parameters of `cuLaunchKernelEx`.
#[repr(C)]
struct ConfigParameters<'a> {
    /// The program's own pointer, which may be null.
    config: Option<&'a Geometry>,
    function: usize,
}

/// A function of the driver whose calls the listener is told of.
#[derive(Clone, Copy)]
struct WatchedFunction {
    signature: Signature,
    /// Whether a null stream means the calling thread's own default stream.
    is_per_thread: bool,
}

impl WatchedFunction {
    fn named(name: &str) -> Option<Self> {
        let signature = Signature::of(name)?;
        Some(WatchedFunction {
            signature,
            is_per_thread: name.ends_with("_ptsz"),
        })
    }

    /// The handle of the stream that this function means by the argument `stream`.
    fn resolve(self, stream: usize) -> usize {
        if stream == 0 && self.is_per_thread {
            PER_THREAD_STREAM
        } else {
            stream
        }
    }
}

/// What CUPTI hands to each callback of a subscription.
struct Route {
    listener: &'static dyn Listener,
    /// The driver's functions by callback id, with `None` for those that are not watched.
    functions: Vec<Option<WatchedFunction>>,
}

/// A listener's claim on CUPTI's callbacks. CUPTI has one subscriber in a process, and dropping
/// this frees the place for another.
pub struct Subscription {
    _subscriber: Subscriber<'static>,
}

impl Subscription {
    /// Has `listener` called from now on.
    pub fn new(
        tracing: &'static Tracing,
        listener: &'static dyn Listener,
        topics: Topics,
    ) -> Result<Self, Error> {
        let names = (0..CALLBACK_IDS).map(|id| tracing.calls.name(Api::Driver, id));
        let functions = names.map(WatchedFunction::named).collect();
        let route: &Route = Box::leak(Box::new(Route {
            listener,
            functions,
        }));

        let subscriber = Subscriber::new(&tracing.cupti, dispatch, route)?;
        subscriber.enable(RESOURCE_DOMAIN, CONTEXT_IS_ENDING)?;
        if topics.modules {
            subscriber.enable(RESOURCE_DOMAIN, MODULE_IS_LOADED)?;
        }
        for (id, function) in (0..).zip(&route.functions) {
            if topics.launches && function.is_some() {
                subscriber.enable(DRIVER_DOMAIN, id)?;
            }
        }
        Ok(Subscription {
            _subscriber: subscriber,
        })
    }
}

/// The callback that CUPTI is given. No panic leaves it.
///
/// # Safety
/// `route` must be that of a subscription, and `data` what CUPTI passes for `domain` and `id`.
unsafe extern "C" fn dispatch(route: *const Route, domain: u32, id: u32, data: *const c_void) {
    let _ = catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: a subscription's route is never freed.
        let route = unsafe { &*route };
        if domain == RESOURCE_DOMAIN && id == CONTEXT_IS_ENDING {
            // SAFETY: the data of this domain are a `ResourceData`.
            let resource: &ResourceData = unsafe { &*data.cast() };
            route.listener.context_is_ending(Context(resource.context));
        } else if domain == RESOURCE_DOMAIN && id == MODULE_IS_LOADED {
            // SAFETY: the data of this domain are a `ResourceData`, and `id` tells the resource.
            unsafe { report_module(route.listener, &*data.cast()) };
        } else if domain == DRIVER_DOMAIN
            && let Some(&Some(function)) = route.functions.get(id as usize)
        {
            // SAFETY: the data of this domain are a `CallData`, and `id` tells the function.
            unsafe { report_call(route.listener, &*data.cast(), function) };
        }
    }));
}

/// Tells the listener of a module.
///
/// # Safety
/// `resource` must be what CUPTI has passed to the running callback, for a module.
unsafe fn report_module(listener: &dyn Listener, resource: &ResourceData) {
    // SAFETY: the descriptor is null or a module's, and CUPTI keeps its image valid during the
    // callback.
    unsafe {
        if let Some(module) = resource.descriptor.cast::<ModuleData>().as_ref()
            && !module.image.is_null()
        {
            listener.module_is_loaded(std::slice::from_raw_parts(module.image, module.image_bytes));
        }
    }
}

/// Tells the listener that a call begins or has ended.
///
/// # Safety
/// `data` must be what CUPTI has passed to the running callback, for a call of `function`.
unsafe fn report_call(listener: &dyn Listener, data: &CallData, function: WatchedFunction) {
    // SAFETY: the contract is the same.
    let purpose = unsafe { purpose(data, function) };
    let call = Call {
        purpose,
        context: Context(data.context),
        correlation: data.correlation,
    };
    // SAFETY: the pointer is null, or leads to a place that CUPTI keeps for us during the call.
    let Some(token) = (unsafe { data.token.as_mut() }) else {
        return;
    };
    if data.is_exit == 0 {
        *token = listener.enter(&call);
    } else {
        // SAFETY: after a call the pointer is null, or leads to the call's result.
        let status = unsafe { data.status.as_ref() };
        listener.leave(&call, *token, status.copied().unwrap_or(0));
    }
}

/// Reads a call's parameters.
///
/// # Safety
/// `data` must be what CUPTI has passed to the running callback, for a call of `function`.
unsafe fn purpose(data: &CallData, function: WatchedFunction) -> Purpose<'_> {
    // SAFETY: the parameters have the layout of the function's signature, and the name is null or
    // a C string. CUPTI keeps both valid during the callback.
    unsafe {
        let KernelParameters {
            function: kernel,
            geometry,
        } = match function.signature {
            Signature::LaunchGraph => return Purpose::LaunchGraph(*data.parameters.cast()),
            Signature::DestroyGraph => return Purpose::DestroyGraph(*data.parameters.cast()),
            Signature::OtherLaunch => return Purpose::OtherLaunch,
            Signature::BeginCapture => {
                return Purpose::BeginCapture(captured_stream(data, function));
            }
            Signature::EndCapture => return Purpose::EndCapture(captured_stream(data, function)),
            Signature::Kernel => data.parameters.cast::<KernelParameters>().read(),
            Signature::KernelWithConfig => {
                let parameters = &*data.parameters.cast::<ConfigParameters>();
                let Some(&geometry) = parameters.config else {
                    return Purpose::OtherLaunch;
                };
                KernelParameters {
                    function: parameters.function,
                    geometry,
                }
            }
        };
        let name = if data.symbol.is_null() {
            c""
        } else {
            CStr::from_ptr(data.symbol)
        };
        Purpose::Launch(Launch {
            name,
            function: kernel,
            grid: geometry.grid,
            block: geometry.block,
            dynamic_shared_bytes: geometry.dynamic_shared_bytes,
            stream: function.resolve(geometry.stream),
        })
    }
}

/// The stream on which a capture begins or ends. Per-thread streams all have one handle, so the
/// thread's id stands for them.
///
/// # Safety
/// The call's first parameter must be a stream.
unsafe fn captured_stream(data: &CallData, function: WatchedFunction) -> usize {
    // SAFETY: the caller vouches for the parameter.
    let stream = function.resolve(unsafe { *data.parameters.cast() });
    if stream == PER_THREAD_STREAM {
        // SAFETY: `pthread_self` has no preconditions.
        return unsafe { libc::pthread_self() } as usize;
    }
    stream
}
