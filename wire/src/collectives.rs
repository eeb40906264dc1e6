//! Tells the kernels that communicate between GPUs by their names.

/// Words in the names of such kernels: NCCL's, NVSHMEM's, vLLM's, and those of TensorRT-LLM and
/// PyTorch.
const COLLECTIVES: [&str; 5] = [
    "nccl",
    "nvshmem",
    "cross_device_reduce",
    "allreduce",
    "all_reduce",
];

/// Reductions within one GPU, whose names hold one of those words too.
const LOCAL_REDUCTIONS: [&str; 4] = [
    "blockallreduce",
    "block_all_reduce",
    "warpallreduce",
    "warp_all_reduce",
];

/// Whether the kernel of this name, mangled or not, waits for its peers on other GPUs.
///
/// Such a kernel must never be held up to measure it, and its duration says nothing about its own
/// speed.
pub fn is_collective(name: &str) -> bool {
    let mut name = name.to_ascii_lowercase();
    for local in LOCAL_REDUCTIONS {
        name = name.replace(local, " ");
    }
    COLLECTIVES.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collectives_of_every_library_are_known_and_local_reductions_are_not() {
        for name in [
            "ncclDevKernel_AllGather",
            "_ZN4vllm26cross_device_reduce_1stageIfLi8EEEv",
            "oneShotAllReduceKernel",
        ] {
            assert!(is_collective(name), "{name}");
        }
        for name in ["reduce_kernel", "block_all_reduce_sum_f32", "WarpAllReduce"] {
            assert!(!is_collective(name), "{name}");
        }
    }
}
