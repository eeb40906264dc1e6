//! Tells what the host was doing, from a thread's state and from the libraries in its stack.

use rustc_hash::FxHashMap;
use trace::{Doing, HostCall, IdleShare, Names, Role, Stack, StackEntry, StackId};
use wire::codes::CallClass;
use wire::stack::ThreadState;

/// Parts of the paths of packages that compile kernels as a program runs.
const COMPILER_PATHS: [&str; 11] = [
    "torch/_dynamo/",
    "torch/_inductor/",
    "torch/_functorch/",
    "torch/utils/cpp_extension",
    "triton/",
    "cupy/",
    "numba/",
    "pycuda/",
    "jax/",
    "warp/",
    "cuda/core/",
];

/// Parts of the names of the libraries that compile them.
const COMPILER_LIBRARIES: [&str; 3] = ["libnvrtc", "libnvJitLink", "ptxjitcompiler"];

/// Parts of the paths of code that reads or writes large files. Such a thread mostly runs, as it
/// packs the data and fills the page cache.
const FILE_FORMAT_PATHS: [&str; 5] = [
    "torch/serialization.py",
    "torch/distributed/checkpoint/",
    "safetensors/",
    "numpy/lib/_npyio_impl.py",
    "numpy/lib/npyio.py",
];

const DATA_LOADER_PATH: &str = "torch/utils/data/";

/// What the host spent some time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    /// Launch calls, and the short stretches of code between them.
    Launching,
    /// Longer stretches of code, which nothing more is known about.
    HostCode,
    CollectingGarbage,
    /// Running a data loader, or waiting for one.
    LoadingData,
    /// Waiting for the program's worker processes.
    InWorkers,
    /// Waiting at a queue for another thread, whose stack this is.
    InProducer,
    WaitingForGil,
    /// Being blocked in this way.
    Blocked(ThreadState),
    /// Saving or loading a checkpoint or an array.
    SavingFiles,
    /// Compiling kernels, or loading them.
    Compiling,
    Allocating,
    /// Sleeping until a set time.
    KeepingPace,
    /// Waiting for a request to serve.
    AwaitingRequest,
}

/// Finds activities. It looks through each stack once.
pub(super) struct Classifier<'a> {
    pub names: &'a Names,
    by_stack: FxHashMap<StackId, Option<Activity>>,
}

impl<'a> Classifier<'a> {
    pub fn new(names: &'a Names) -> Self {
        Classifier {
            names,
            by_stack: FxHashMap::default(),
        }
    }

    /// The activity that all which happens under a stack is part of, if there is one.
    pub fn of_stack(&mut self, stack: Option<StackId>) -> Option<Activity> {
        let id = stack?;
        let names = self.names;
        *self
            .by_stack
            .entry(id)
            .or_insert_with(|| purpose(names.stack(id)))
    }

    /// What the time in a call is spent on, apart from its wait for the GPU.
    pub fn of_call(&mut self, call: &HostCall) -> Activity {
        match (self.of_stack(call.stack), call.class) {
            (Some(task @ (Activity::Compiling | Activity::SavingFiles)), _) => task,
            (_, CallClass::ALLOCATE) => Activity::Allocating,
            (_, CallClass::LOAD) if self.loads_code(call) => Activity::Compiling,
            _ => Activity::Launching,
        }
    }

    /// Whether a call hands the driver compiled code. Making a graph ready is of the same class.
    pub fn loads_code(&self, call: &HostCall) -> bool {
        call.class == CallClass::LOAD && !self.names.raw(call.name).contains("Graph")
    }

    pub fn of_sample(&mut self, share: &IdleShare) -> Activity {
        let Doing::Sampled(sampled) = share.doing else {
            return Activity::Launching;
        };
        let purpose = self.of_stack(share.stack);
        let keeps_pace = share
            .stack
            .is_some_and(|stack| self.names.stack(stack).keeps_pace());
        if purpose == Some(Activity::Compiling) {
            Activity::Compiling
        } else if share.role == Role::Worker {
            Activity::InWorkers
        } else if sampled.is_collecting {
            Activity::CollectingGarbage
        } else if share.role == Role::GilHolder || sampled.state == ThreadState::GIL {
            Activity::WaitingForGil
        } else if let Some(purpose) = purpose {
            purpose
        } else if keeps_pace {
            Activity::KeepingPace
        } else if share.role == Role::Producer {
            Activity::InProducer
        } else if is_blocked(sampled.state) {
            Activity::Blocked(sampled.state)
        } else {
            Activity::HostCode
        }
    }
}

fn is_blocked(state: ThreadState) -> bool {
    matches!(
        state,
        ThreadState::FILE
            | ThreadState::SOCKET
            | ThreadState::LOCK
            | ThreadState::SLEEP
            | ThreadState::BLOCKED
    )
}

fn purpose(stack: &Stack) -> Option<Activity> {
    let libraries = || stack.entries().iter().filter(|entry| !entry.is_own);
    if libraries().any(|entry| compiles(entry)) {
        Some(Activity::Compiling)
    } else if libraries().any(|entry| entry.file.contains(DATA_LOADER_PATH)) {
        Some(Activity::LoadingData)
    } else if libraries().any(|entry| contains_any(&entry.file, &FILE_FORMAT_PATHS)) {
        Some(Activity::SavingFiles)
    } else if awaits_request(stack) {
        Some(Activity::AwaitingRequest)
    } else {
        None
    }
}

/// Whether an entry is of a compiler at work. Compiled code runs under the same packages, in
/// functions that are named for what is `compiled`, or that wrap it.
fn compiles(entry: &StackEntry) -> bool {
    if contains_any(&entry.file, &COMPILER_LIBRARIES) || entry.function.starts_with("nvrtc") {
        return true;
    }
    if !contains_any(&entry.file, &COMPILER_PATHS) {
        return false;
    }
    let function = entry.function.rsplit('.').next().unwrap_or_default();
    let mut words = function.split('_');
    words.any(|word| matches!(word, "compile" | "autotune")) && !function.contains("wrap")
}

/// Whether a server waits for its next connection.
fn awaits_request(stack: &Stack) -> bool {
    let innermost = stack.entries().iter().rev().take(2);
    innermost.filter(|entry| !entry.is_own).any(|entry| {
        let function = entry.function.rsplit('.').next().unwrap_or_default();
        let function = function.trim_start_matches("__libc_");
        matches!(function, "accept" | "accept4" | "serve_forever")
    })
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}
