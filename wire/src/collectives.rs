//! Tells the kernels that communicate between GPUs by their names.

/// Words in the names of such kernels.
const COLLECTIVES: [&str; 15] = [
    "nccl",
    "nvshmem",
    // The operations, as vLLM, TensorRT-LLM and PyTorch's symmetric memory spell them.
    "cross_device_reduce",
    "allreduce",
    "all_reduce",
    "allgather",
    "all_gather",
    "reducescatter",
    "reduce_scatter",
    "alltoall",
    "all_to_all",
    "all2all",
    "multimem_",
    "symmetric_memory",
    "symm_mem",
];

/// Work within one GPU, whose names hold one of those words too.
const LOCAL_WORK: [&str; 8] = [
    "blockallreduce",
    "block_all_reduce",
    "warpallreduce",
    "warp_all_reduce",
    "smallreduce",
    "small_reduce",
    "smallgather",
    "small_gather",
];

/// The inner namespaces of those of DeepEP's kernels that communicate.
const DEEP_EP_WORDS: [&str; 2] = ["internode", "intranode"];

/// The namespace of DeepEP, and that of its predecessor, plain and mangled.
const DEEP_EP: [&str; 3] = ["deep_ep", "dpsk::ep::", "4dpsk2ep"];

/// Whether the kernel of this name, mangled or not, waits for its peers on other GPUs.
///
/// Such a kernel must never be held up to measure it, and its duration says nothing about its own
/// speed.
pub fn is_collective(name: &str) -> bool {
    let mut name = name.to_ascii_lowercase();
    for local in LOCAL_WORK {
        name = name.replace(local, " ");
    }
    let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
    has_any(&COLLECTIVES) || (has_any(&DEEP_EP) && has_any(&DEEP_EP_WORDS))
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
            "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
            "c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int)",
            "nvshmemi_proxy_rma_entrypoint",
            "void deep_ep::internode_ll::dispatch<true, 3, 10, 7168>(void*)",
            "_ZN7deep_ep9intranode7combineI13__nv_bfloat16Li8ELi768EEEvPT_",
            "void dpsk::ep::internode::cached_notify<false>(int)",
        ] {
            assert!(is_collective(name), "{name}");
        }
        for name in [
            "reduce_kernel",
            "block_all_reduce_sum_f32",
            "WarpAllReduce",
            "small_gather_kernel",
            "sum_internode_forces",
            "void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)",
        ] {
            assert!(!is_collective(name), "{name}");
        }
    }
}
