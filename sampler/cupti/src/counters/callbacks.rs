//! Being called before and after each launch, on the launching thread.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use crate::calls::{CALLBACK_IDS, DRIVER_DOMAIN};
use crate::driver::Context;
use crate::library::call;
use crate::{Api, Error, Tracing};

const RESOURCE_DOMAIN: u32 = 3;
const CONTEXT_IS_ENDING: u32 = 2;
/// The handle that stands for the calling thread's own default stream.
const PER_THREAD_STREAM: usize = 2;

pub struct Launch<'a> {
    /// Mangled. Empty if CUPTI does not say.
    pub name: &'a CStr,
    /// The driver's handle.
    pub function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub stream: usize,
}

pub enum Purpose<'a> {
    Launch(Launch<'a>),
    /// Starts kernels that cannot be measured one by one, as a graph does.
    OtherLaunch,
    /// With the stream, or for a per-thread stream a number of that thread's own.
    BeginCapture(usize),
    EndCapture(usize),
}

pub struct Call<'a> {
    pub purpose: Purpose<'a>,
    pub context: Context,
    pub correlation: u32,
}

pub trait Listener: Sync {
    /// What it returns is handed to [`leave`](Self::leave).
    fn enter(&self, call: &Call<'_>) -> u64;
    /// `status` is CUDA's result.
    fn leave(&self, call: &Call<'_>, token: u64, status: u32);
    fn context_is_ending(&self, context: Context);
}

/// The layout of a driver function's parameters.
#[derive(Clone, Copy)]
enum Signature {
    Kernel,
    KernelWithConfig,
    OtherLaunch,
    BeginCapture,
    EndCapture,
}

impl Signature {
    fn of(name: &str) -> Option<Self> {
        Some(match name.trim_end_matches("_ptsz").trim_end_matches("_v2") {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Signature::Kernel,
            "cuLaunchKernelEx" => Signature::KernelWithConfig,
            "cuGraphLaunch"
            | "cuLaunch"
            | "cuLaunchGrid"
            | "cuLaunchGridAsync"
            | "cuLaunchCooperativeKernelMultiDevice" => Signature::OtherLaunch,
            "cuStreamEndCapture" => Signature::EndCapture,
            name if name.starts_with("cuStreamBegin") && name.contains("apture") => Signature::BeginCapture,
            _ => return None,
        })
    }
}

/// `CUpti_CallbackData`.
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

/// The start of `CUlaunchConfig`, and what follows the function among the parameters of `cuLaunchKernel`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Geometry {
    grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    stream: usize,
}

#[repr(C)]
struct Pair<A, B>(A, B);

struct Route {
    listener: &'static dyn Listener,
    /// By callback id, with whether a null stream means the thread's own.
    signatures: Vec<Option<(Signature, bool)>>,
}

/// CUPTI has one subscriber in a process. Dropping this makes room for another.
pub struct Subscription {
    tracing: &'static Tracing,
    handle: usize,
}

impl Subscription {
    pub fn new(tracing: &'static Tracing, listener: &'static dyn Listener) -> Result<Self, Error> {
        type Callback = unsafe extern "C" fn(*const Route, u32, u32, *const c_void);
        let signature = |name: &str| Signature::of(name).map(|signature| (signature, name.ends_with("_ptsz")));
        let signatures = (0..CALLBACK_IDS).map(|id| signature(tracing.calls.name(Api::Driver, id))).collect();
        // A callback may still be running when the subscription ends.
        let route: &Route = Box::leak(Box::new(Route { listener, signatures }));
        let mut handle = null_mut();
        // SAFETY: the types are those of cupti_callbacks.h, and the callback and its route live for ever.
        unsafe {
            call!(tracing.cupti, cuptiSubscribe(&mut handle => *mut *mut c_void, dispatch => Callback, route => *const Route))
        }?;
        let subscription = Subscription { tracing, handle: handle as usize };
        subscription.enable(RESOURCE_DOMAIN, CONTEXT_IS_ENDING)?;
        for (id, _) in (0..).zip(&route.signatures).filter(|(_, signature)| signature.is_some()) {
            subscription.enable(DRIVER_DOMAIN, id)?;
        }
        Ok(subscription)
    }

    fn enable(&self, domain: u32, id: u32) -> Result<(), Error> {
        // SAFETY: the types are those of cupti_callbacks.h, and the handle is alive.
        unsafe {
            call!(self.tracing.cupti, cuptiEnableCallback(1 => u32, self.handle => usize, domain => u32, id => u32))
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        let _ = unsafe { call!(self.tracing.cupti, cuptiUnsubscribe(self.handle => usize)) };
    }
}

unsafe extern "C" fn dispatch(route: *const Route, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: `route` is the one that was leaked, and `data` has the type of its domain, which for resources begins
    // with the context. CUPTI keeps all that it points to valid during the callback.
    let _ = catch_unwind(AssertUnwindSafe(|| unsafe {
        let Route { listener, signatures } = &*route;
        match (domain, signatures.get(id as usize)) {
            (RESOURCE_DOMAIN, _) if id == CONTEXT_IS_ENDING => listener.context_is_ending(Context(*data.cast())),
            (DRIVER_DOMAIN, Some(&Some((signature, is_per_thread)))) => {
                let data = &*data.cast::<CallData>();
                let purpose = purpose(data, signature, is_per_thread);
                let call = Call { purpose, context: Context(data.context), correlation: data.correlation };
                match data.token.as_mut() {
                    Some(token) if data.is_exit == 0 => *token = listener.enter(&call),
                    Some(token) => listener.leave(&call, *token, data.status.as_ref().copied().unwrap_or(0)),
                    None => {}
                }
            }
            _ => {}
        }
    }));
}

/// # Safety
/// The call's parameters must have the layout of `signature`.
unsafe fn purpose(data: &CallData, signature: Signature, is_per_thread: bool) -> Purpose<'_> {
    let resolve = |stream| if stream == 0 && is_per_thread { PER_THREAD_STREAM } else { stream };
    // SAFETY: the caller vouches for the layout. The program's own pointer to a configuration may be null.
    unsafe {
        let captured = || match resolve(*data.parameters.cast()) {
            PER_THREAD_STREAM => libc::pthread_self() as usize,
            stream => stream,
        };
        let (function, geometry) = match signature {
            Signature::OtherLaunch => return Purpose::OtherLaunch,
            Signature::BeginCapture => return Purpose::BeginCapture(captured()),
            Signature::EndCapture => return Purpose::EndCapture(captured()),
            Signature::Kernel => {
                let &Pair(function, geometry) = &*data.parameters.cast::<Pair<usize, Geometry>>();
                (function, geometry)
            }
            Signature::KernelWithConfig => match *data.parameters.cast::<Pair<Option<&Geometry>, usize>>() {
                Pair(Some(geometry), function) => (function, *geometry),
                Pair(None, _) => return Purpose::OtherLaunch,
            },
        };
        let name = if data.symbol.is_null() { c"" } else { CStr::from_ptr(data.symbol) };
        let Geometry { grid, block, dynamic_shared_bytes, stream } = geometry;
        Purpose::Launch(Launch { name, function, grid, block, dynamic_shared_bytes, stream: resolve(stream) })
    }
}
