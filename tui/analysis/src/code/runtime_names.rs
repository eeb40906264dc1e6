//! Names a CUDA call as the program's author knows it. The probe records the driver's calls, and
//! most programs make those through the runtime.

use trace::Stack;
use wire::stack::EntryKind;

/// The runtime's function for the driver's calls whose names start in each way. The first row that
/// fits counts.
const RUNTIME_NAMES: [(&str, &str); 29] = [
    ("cuCtxSynchronize", "cudaDeviceSynchronize"),
    ("cuStreamSynchronize", "cudaStreamSynchronize"),
    ("cuEventSynchronize", "cudaEventSynchronize"),
    ("cuStreamWaitEvent", "cudaStreamWaitEvent"),
    ("cuStreamAddCallback", "cudaStreamAddCallback"),
    ("cuLaunchHostFunc", "cudaLaunchHostFunc"),
    ("cuLaunchKernel", "cudaLaunchKernel"),
    ("cuGraphLaunch", "cudaGraphLaunch"),
    ("cuGraphInstantiate", "cudaGraphInstantiate"),
    ("cuMemAllocAsync", "cudaMallocAsync"),
    ("cuMemAllocFromPoolAsync", "cudaMallocFromPoolAsync"),
    ("cuMemAllocManaged", "cudaMallocManaged"),
    ("cuMemAllocPitch", "cudaMallocPitch"),
    ("cuMemAllocHost", "cudaMallocHost"),
    ("cuMemAlloc", "cudaMalloc"),
    ("cuMemFreeAsync", "cudaFreeAsync"),
    ("cuMemFreeHost", "cudaFreeHost"),
    ("cuMemFree", "cudaFree"),
    ("cuMemHostAlloc", "cudaHostAlloc"),
    ("cuMemHostRegister", "cudaHostRegister"),
    ("cuMemHostUnregister", "cudaHostUnregister"),
    ("cuMemPrefetchAsync", "cudaMemPrefetchAsync"),
    ("cuEventRecord", "cudaEventRecord"),
    ("cuMemcpy2D", "cudaMemcpy2D"),
    ("cuMemcpy3D", "cudaMemcpy3D"),
    ("cuMemcpyPeer", "cudaMemcpyPeer"),
    ("cuMemsetD2D", "cudaMemset2D"),
    ("cuMemcpy", "cudaMemcpy"),
    ("cuMemset", "cudaMemset"),
];

/// Names a call that was recorded as `name`. Without a stack, nothing says which of the two
/// interfaces the program used, so both are named.
pub fn call_name(name: &str, stack: Option<&Stack>) -> String {
    let Some(runtime) = runtime_name(name) else {
        return name.to_owned();
    };
    match stack {
        Some(stack) if calls_driver(stack) => name.to_owned(),
        Some(_) => runtime,
        None => format!("{name} (the runtime's {runtime})"),
    }
}

/// Like [`call_name`] where room is short: without a stack, the call keeps its recorded name.
pub fn short_call_name(name: &str, stack: Option<&Stack>) -> String {
    match stack {
        Some(_) => call_name(name, stack),
        None => name.to_owned(),
    }
}

fn runtime_name(name: &str) -> Option<String> {
    let (_, runtime) = RUNTIME_NAMES
        .iter()
        .find(|(driver, _)| name.starts_with(driver))?;
    if name.contains("Async") && !runtime.ends_with("Async") {
        Some(format!("{runtime}Async"))
    } else {
        Some((*runtime).to_owned())
    }
}

/// Whether the user's own compiled code called the driver. A stack ends where the driver begins,
/// so the runtime would be its last entries.
fn calls_driver(stack: &Stack) -> bool {
    let innermost = stack.entries().last();
    innermost.is_some_and(|entry| entry.kind == EntryKind::NATIVE && entry.is_own)
}
