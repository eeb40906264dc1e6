//! Launches a kernel that needs no compiler, to try tracing and counters on. Nothing is freed,
//! because a process that does this soon ends.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use super::api::{Driver, DriverError, Gpu};
use super::context::Context;
use crate::library::call;
use crate::search::Places;
use crate::version::NamedRelease;

type Handle = *mut c_void;
type Result<T> = std::result::Result<T, DriverError>;

const BLOCK_THREADS: u32 = 256;
const BLOCKS_PER_SM: u32 = 4;

/// A context on one GPU in which to launch the kernel. It has a number for each thread of a launch,
/// on the device and on the host.
pub struct Launcher {
    driver: Driver,
    blocks: u32,
    device_values: u64,
    host_values: Vec<f32>,
}

/// A kernel made from `kernel.ptx`.
pub struct Kernel(Handle);

/// CUDA's runtime library, of which one function is used.
#[derive(Clone, Copy)]
pub struct Runtime {
    launch_graph: unsafe extern "C" fn(Handle, Handle) -> u32,
}

impl Runtime {
    /// Loads the first runtime in these places that is not too new for the driver.
    pub fn load(driver: Driver, places: &Places) -> Option<Runtime> {
        let newest_major = driver.release()?.0;
        for path in places.runtimes() {
            if NamedRelease::of(&path).is_some_and(|named| named.major <= newest_major)
                && let Some(runtime) = Runtime::open(&path)
            {
                return Some(runtime);
            }
        }
        None
    }

    fn open(path: &Path) -> Option<Runtime> {
        // SAFETY: the runtime does nothing until it is called, the type is that of
        // cuda_runtime_api.h, and the library stays loaded for ever.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path).ok()?));
            Some(Runtime {
                launch_graph: *library.get(b"cudaGraphLaunch\0").ok()?,
            })
        }
    }
}

impl Launcher {
    /// Makes the GPU's primary context current. The work grows with the GPU, so that a kernel takes
    /// about as long on a Nano as on a server.
    pub fn new(driver: Driver, gpu: &Gpu) -> Result<Launcher> {
        let blocks = gpu.sm_count.max(1) * BLOCKS_PER_SM;
        let host_values = vec![0_f32; (blocks * BLOCK_THREADS) as usize];
        let bytes = size_of_val(&host_values[..]);
        let mut context = 0;
        let mut device_values = 0;
        // SAFETY: the types are those of cuda.h, and the pointers are valid for the calls.
        unsafe {
            call!(driver, cuDevicePrimaryCtxRetain(
                &mut context => *mut usize,
                gpu.ordinal as c_int => c_int
            ))?;
            driver.make_current(Context(context))?;
            call!(driver, cuMemAlloc_v2(&mut device_values => *mut u64, bytes => usize))?;
        }
        Ok(Launcher {
            driver,
            blocks,
            device_values,
            host_values,
        })
    }

    /// Has the driver compile the kernel under this name. Every driver since CUDA 9 knows this
    /// dialect of PTX.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let body = include_str!("kernel.ptx").replace("KERNEL", name);
        let text = format!(".version 6.0\n.target sm_50\n.address_size 64\n{body}\0");
        let name = format!("{name}\0");
        let mut module = null_mut();
        let mut function = null_mut();
        // SAFETY: the types are those of cuda.h, the strings end in a zero, and the pointers are
        // valid.
        unsafe {
            call!(self.driver, cuModuleLoadData(
                &mut module => *mut Handle,
                text.as_ptr().cast() => *const c_char
            ))?;
            call!(self.driver, cuModuleGetFunction(
                &mut function => *mut Handle,
                module => Handle,
                name.as_ptr().cast() => *const c_char
            ))?;
        }
        Ok(Kernel(function))
    }

    /// Launches the kernel on the default stream. Its time grows with `rounds`.
    pub fn launch(&self, kernel: &Kernel, rounds: u32) -> Result<()> {
        self.launch_on(null_mut(), kernel, rounds)
    }

    /// Runs the kernel once through CUDA's runtime, as most programs do. The runtime launches only
    /// kernels that nvcc has registered with it, but takes any graph.
    pub fn launch_through(&self, runtime: Runtime, kernel: &Kernel) -> Result<()> {
        type Instantiate =
            unsafe extern "C" fn(*mut Handle, Handle, *mut Handle, *mut c_char, usize) -> u32;
        let mut stream = null_mut();
        let mut graph = null_mut();
        let mut runnable = null_mut();
        // SAFETY: the types are those of cuda.h, and the pointers are valid. Every driver keeps the
        // first form of `cuGraphInstantiate` under that name.
        unsafe {
            call!(self.driver, cuStreamCreate(&mut stream => *mut Handle, 0 => u32))?;
            call!(self.driver, cuStreamBeginCapture_v2(stream => Handle, 0 => u32))?;
            self.launch_on(stream, kernel, 1)?;
            call!(self.driver, cuStreamEndCapture(stream => Handle, &mut graph => *mut Handle))?;
            let instantiate = self.driver.function::<Instantiate>(c"cuGraphInstantiate")?;
            let status = instantiate(&mut runnable, graph, null_mut(), null_mut(), 0);
            self.driver.check("cuGraphInstantiate", status)?;
            self.driver
                .check("cudaGraphLaunch", (runtime.launch_graph)(runnable, stream))
        }
    }

    fn launch_on(&self, stream: Handle, kernel: &Kernel, mut rounds: u32) -> Result<()> {
        let mut values = self.device_values;
        let mut arguments: [Handle; 2] = [(&raw mut values).cast(), (&raw mut rounds).cast()];
        // SAFETY: the types are those of cuda.h, the arguments are the kernel's, and each thread
        // has its value.
        unsafe {
            call!(self.driver, cuLaunchKernel(
                kernel.0 => Handle,
                self.blocks => u32, 1 => u32, 1 => u32,
                BLOCK_THREADS => u32, 1 => u32, 1 => u32,
                0 => u32,
                stream => Handle,
                arguments.as_mut_ptr() => *mut Handle,
                null_mut() => *mut Handle
            ))
        }
    }

    /// Copies the numbers from the host to the device.
    pub fn copy_in(&self) -> Result<()> {
        let bytes = size_of_val(&self.host_values[..]);
        // SAFETY: the types are those of cuda.h, and both buffers have `bytes` bytes.
        unsafe {
            call!(self.driver, cuMemcpyHtoD_v2(
                self.device_values => u64,
                self.host_values.as_ptr() => *const f32,
                bytes => usize
            ))
        }
    }

    /// Waits for the kernels, and copies the numbers back to the host.
    pub fn copy_out(&mut self) -> Result<()> {
        self.driver.synchronize()?;
        let bytes = size_of_val(&self.host_values[..]);
        // SAFETY: the types are those of cuda.h, and both buffers have `bytes` bytes.
        unsafe {
            call!(self.driver, cuMemcpyDtoH_v2(
                self.host_values.as_mut_ptr() => *mut f32,
                self.device_values => u64,
                bytes => usize
            ))
        }
    }
}
