//! What a CUDA call does, judged by its name. This is derived, and never travels.

use crate::codes::codes;

codes! {
    /// What the time in a call is spent on.
    CallClass(u8) {
        OTHER = 0 "other",
        LAUNCH = 1 "launching",
        COPY = 2 "copying",
        WAIT = 3 "waiting",
        ALLOCATE = 4 "allocating",
        LOAD = 5 "loading a module",
        /// With a camera, a codec or a display, through EGL or OpenGL.
        INTEROP = 6 "exchanging images",
    }
}

impl CallClass {
    /// Classifies a driver or runtime function such as `cuLaunchKernel` or `cudaMemcpyAsync`.
    pub fn of(name: &str) -> Self {
        const PREFIXES: [(CallClass, &str); 6] = [
            (CallClass::LAUNCH, "Launch GraphLaunch"),
            (CallClass::COPY, "Memcpy Memset MemPrefetch MemDiscard MemBatchDecompress"),
            (
                CallClass::WAIT,
                "CtxSynchronize StreamSynchronize EventSynchronize DeviceSynchronize ThreadSynchronize \
                 ExecutionCtxSynchronize",
            ),
            (
                CallClass::ALLOCATE,
                "MemAlloc MemFree MemHostAlloc MemHostRegister MemHostUnregister MemCreate MemRelease MemMap MemUnmap \
                 MemSetAccess ArrayCreate Array3DCreate ArrayDestroy MipmappedArrayCreate MipmappedArrayDestroy \
                 Malloc Free HostAlloc HostRegister HostUnregister",
            ),
            (
                CallClass::LOAD,
                "ModuleLoad LibraryLoad FuncLoad LinkComplete GraphInstantiate GraphUpload GraphExecUpdate",
            ),
            (
                CallClass::INTEROP,
                "EGLStream GraphicsEGL GraphicsGL GraphicsVDPAU GraphicsMap GraphicsUnmap GraphicsUnregister",
            ),
        ];
        first_match(name, &PREFIXES).unwrap_or(Self::OTHER)
    }
}

/// What a call says about the GPU work that should follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallRole {
    /// It gives the GPU work, unless a graph is being captured.
    Launch,
    GraphLaunch,
    /// It returns once earlier work has ended.
    Wait,
    BlockingCopy,
    BeginCapture,
    EndCapture,
    /// The program is making a graph with conditional nodes.
    MakeCondition,
    /// A graph must be uploaded before the device can launch it.
    UploadGraph,
    /// Later work in the stream waits for something outside the GPU: a host function, the DLA, a video engine.
    HoldStream,
    /// Later work in the stream waits for another stream.
    JoinStream,
}

impl CallRole {
    /// What stands for a launch that the driver makes outside any public call.
    pub const INTERNAL_LAUNCH: &str = "cuLaunchInternal";

    pub fn of(name: &str) -> Option<Self> {
        const PREFIXES: [(CallRole, &str); 8] = [
            (CallRole::HoldStream, "LaunchHostFunc StreamAddCallback WaitExternalSemaphores StreamWaitValue"),
            (CallRole::JoinStream, "StreamWaitEvent"),
            (CallRole::Launch, "Launch MemBatchDecompress"),
            (CallRole::GraphLaunch, "GraphLaunch"),
            (CallRole::BeginCapture, "StreamBeginCapture StreamBeginRecapture"),
            (CallRole::EndCapture, "StreamEndCapture"),
            (CallRole::MakeCondition, "GraphConditionalHandleCreate"),
            (CallRole::UploadGraph, "GraphUpload"),
        ];
        // A copy between two places on the device returns at once.
        let is_blocking_copy = name.contains("Memcpy") && !name.contains("Async") && !name.contains("DtoD");
        match CallClass::of(name) {
            _ if name == Self::INTERNAL_LAUNCH => None,
            CallClass::WAIT => Some(CallRole::Wait),
            CallClass::COPY if is_blocking_copy => Some(CallRole::BlockingCopy),
            _ => first_match(name, &PREFIXES),
        }
    }
}

/// The first entry that lists a start of the name, after its `cu` or `cuda`.
fn first_match<T: Copy>(name: &str, prefixes: &[(T, &str)]) -> Option<T> {
    let verb = name.strip_prefix("cuda").or_else(|| name.strip_prefix("cu")).unwrap_or(name);
    let entry = prefixes.iter().find(|(_, listed)| listed.split(' ').any(|prefix| verb.starts_with(prefix)));
    entry.map(|&(meaning, _)| meaning)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_take_time_are_not_left_to_the_programs_own_code() {
        let classes = [
            (CallClass::ALLOCATE, "cuArrayCreate_v2 cuArray3DCreate_v2 cuArrayDestroy cuMemSetAccess cudaMallocArray"),
            (CallClass::LOAD, "cuGraphUpload cuGraphExecUpdate_v2"),
            (CallClass::COPY, "cuMemBatchDecompressAsync cuMemDiscardAndPrefetchBatchAsync cuMemsetD8_v2"),
            (CallClass::WAIT, "cudaThreadSynchronize cudaExecutionCtxSynchronize"),
            (CallClass::INTEROP, "cuEGLStreamConsumerAcquireFrame cuGraphicsEGLRegisterImage cudaGraphicsMapResources"),
            (CallClass::OTHER, "cuArrayGetDescriptor cuGraphicsResourceGetMappedEglFrame cudaGetDevice"),
        ];
        for (class, names) in classes {
            names.split(' ').for_each(|name| assert_eq!(CallClass::of(name), class, "{name}"));
        }
    }

    #[test]
    fn only_some_launches_promise_work_and_only_some_copies_wait() {
        assert_eq!(CallRole::of("cudaLaunchKernelExC"), Some(CallRole::Launch));
        assert_eq!(CallRole::of("cuLaunchHostFunc"), Some(CallRole::HoldStream));
        assert_eq!(CallRole::of("cuMemcpyDtoH_v2"), Some(CallRole::BlockingCopy));
        assert_eq!(["cuMemcpyDtoHAsync_v2", "cuMemsetD8_v2", CallRole::INTERNAL_LAUNCH].map(CallRole::of), [None; 3]);
    }
}
