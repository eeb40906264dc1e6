//! What a CUDA call does, judged by its name. This is derived, and never travels.

use crate::open_enum::codes;

codes! {
    /// What the time in a call is spent on.
    CallClass(u8) {
        OTHER = 0 "other",
        LAUNCH = 1 "launching",
        COPY = 2 "copying",
        WAIT = 3 "waiting",
        ALLOCATE = 4 "allocating",
        LOAD = 5 "loading a module",
        /// Exchanging images with a camera, a codec or a display, through EGL or OpenGL.
        INTEROP = 6 "exchanging images",
    }
}

impl CallClass {
    /// Classifies a driver or runtime function such as `cuLaunchKernel` or `cudaMemcpyAsync`.
    pub fn of(name: &str) -> Self {
        first_match(name, CLASSES).unwrap_or(Self::OTHER)
    }
}

/// What a call says about the GPU work that should follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallRole {
    /// The call gives the GPU work, unless a graph is being captured.
    Launch,
    GraphLaunch,
    /// The call returns once earlier work has ended.
    Wait,
    BlockingCopy,
    BeginCapture,
    EndCapture,
    /// The program is making a graph with conditional nodes.
    MakeCondition,
    /// The call uploads a graph, which must happen before the device can launch it.
    UploadGraph,
    /// Later work in the stream waits for something outside the GPU: a host function, the DLA, a
    /// video engine.
    HoldStream,
    /// Later work in the stream waits for another stream.
    JoinStream,
}

impl CallRole {
    /// The name that stands for a launch which the driver makes outside any public call.
    pub const INTERNAL_LAUNCH: &str = "cuLaunchInternal";

    /// The role of a driver or runtime function, if it has one.
    pub fn of(name: &str) -> Option<Self> {
        if name == Self::INTERNAL_LAUNCH {
            return None;
        }
        // A copy between two places on the device returns at once.
        let is_blocking_copy =
            name.contains("Memcpy") && !name.contains("Async") && !name.contains("DtoD");
        match CallClass::of(name) {
            CallClass::WAIT => Some(CallRole::Wait),
            CallClass::COPY if is_blocking_copy => Some(CallRole::BlockingCopy),
            _ => first_match(name, ROLES),
        }
    }
}

/// The meaning of the calls whose names, after `cu` or `cuda`, start with one of these prefixes.
struct Prefixes<T> {
    meaning: T,
    prefixes: &'static [&'static str],
}

const CLASSES: &[Prefixes<CallClass>] = &[
    Prefixes {
        meaning: CallClass::LAUNCH,
        prefixes: &["Launch", "GraphLaunch"],
    },
    Prefixes {
        meaning: CallClass::COPY,
        prefixes: &[
            "Memcpy",
            "Memset",
            "MemPrefetch",
            "MemDiscard",
            "MemBatchDecompress",
        ],
    },
    Prefixes {
        meaning: CallClass::WAIT,
        prefixes: &[
            "CtxSynchronize",
            "StreamSynchronize",
            "EventSynchronize",
            "DeviceSynchronize",
            "ThreadSynchronize",
            "ExecutionCtxSynchronize",
        ],
    },
    Prefixes {
        meaning: CallClass::ALLOCATE,
        prefixes: &[
            "MemAlloc",
            "MemFree",
            "MemHostAlloc",
            "MemHostRegister",
            "MemHostUnregister",
            "MemCreate",
            "MemRelease",
            "MemMap",
            "MemUnmap",
            "MemSetAccess",
            "ArrayCreate",
            "Array3DCreate",
            "ArrayDestroy",
            "MipmappedArrayCreate",
            "MipmappedArrayDestroy",
            "Malloc",
            "Free",
            "HostAlloc",
            "HostRegister",
            "HostUnregister",
            "CtxDestroy",
            "DevicePrimaryCtxReset",
            "DeviceReset",
        ],
    },
    Prefixes {
        meaning: CallClass::LOAD,
        prefixes: &[
            "ModuleLoad",
            "LibraryLoad",
            "FuncLoad",
            "LinkComplete",
            "GraphInstantiate",
            "GraphUpload",
            "GraphExecUpdate",
        ],
    },
    Prefixes {
        meaning: CallClass::INTEROP,
        prefixes: &[
            "EGLStream",
            "GraphicsEGL",
            "GraphicsGL",
            "GraphicsVDPAU",
            "GraphicsMap",
            "GraphicsUnmap",
            "GraphicsUnregister",
        ],
    },
];

const ROLES: &[Prefixes<CallRole>] = &[
    Prefixes {
        meaning: CallRole::HoldStream,
        prefixes: &[
            "LaunchHostFunc",
            "StreamAddCallback",
            "WaitExternalSemaphores",
            "StreamWaitValue",
        ],
    },
    Prefixes {
        meaning: CallRole::JoinStream,
        prefixes: &["StreamWaitEvent"],
    },
    Prefixes {
        meaning: CallRole::Launch,
        prefixes: &["Launch", "MemBatchDecompress"],
    },
    Prefixes {
        meaning: CallRole::GraphLaunch,
        prefixes: &["GraphLaunch"],
    },
    Prefixes {
        meaning: CallRole::BeginCapture,
        prefixes: &["StreamBeginCapture", "StreamBeginRecapture"],
    },
    Prefixes {
        meaning: CallRole::EndCapture,
        prefixes: &["StreamEndCapture"],
    },
    Prefixes {
        meaning: CallRole::MakeCondition,
        prefixes: &["GraphConditionalHandleCreate"],
    },
    Prefixes {
        meaning: CallRole::UploadGraph,
        prefixes: &["GraphUpload"],
    },
];

/// The meaning in the first row that matches the name.
fn first_match<T: Copy>(name: &str, table: &[Prefixes<T>]) -> Option<T> {
    let verb = name
        .strip_prefix("cuda")
        .or_else(|| name.strip_prefix("cu"))
        .unwrap_or(name);
    let row = table
        .iter()
        .find(|row| row.prefixes.iter().any(|prefix| verb.starts_with(prefix)))?;
    Some(row.meaning)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_take_time_are_not_left_to_the_programs_own_code() {
        let classes = [
            (
                CallClass::ALLOCATE,
                "cuArrayCreate_v2 cuArray3DCreate_v2 cuArrayDestroy cuMemSetAccess cudaMallocArray",
            ),
            (CallClass::LOAD, "cuGraphUpload cuGraphExecUpdate_v2"),
            (
                CallClass::COPY,
                "cuMemBatchDecompressAsync cuMemDiscardAndPrefetchBatchAsync cuMemsetD8_v2",
            ),
            (
                CallClass::WAIT,
                "cudaThreadSynchronize cudaExecutionCtxSynchronize",
            ),
            (
                CallClass::INTEROP,
                "cuEGLStreamConsumerAcquireFrame cuGraphicsEGLRegisterImage \
                    cudaGraphicsMapResources",
            ),
            (
                CallClass::OTHER,
                "cuArrayGetDescriptor cuGraphicsResourceGetMappedEglFrame cudaGetDevice",
            ),
        ];
        for (class, names) in classes {
            for name in names.split(' ') {
                assert_eq!(CallClass::of(name), class, "{name}");
            }
        }
    }

    #[test]
    fn only_some_launches_promise_work_and_only_some_copies_wait() {
        assert_eq!(CallRole::of("cudaLaunchKernelExC"), Some(CallRole::Launch));
        assert_eq!(CallRole::of("cuLaunchHostFunc"), Some(CallRole::HoldStream));
        assert_eq!(
            CallRole::of("cuMemcpyDtoH_v2"),
            Some(CallRole::BlockingCopy)
        );
        assert_eq!(
            [
                "cuMemcpyDtoHAsync_v2",
                "cuMemsetD8_v2",
                CallRole::INTERNAL_LAUNCH
            ]
            .map(CallRole::of),
            [None; 3]
        );
    }
}
