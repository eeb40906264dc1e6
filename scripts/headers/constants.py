"""The numbers that the code has copied from NVIDIA's enumerations."""

import re
from collections.abc import Iterator

from .releases import ROOT, Mismatch, source

CUPTI = "sampler/cupti/src/"

# By file: our name for each, and NVIDIA's.
NAMED = {
    CUPTI + "error.rs": {
        "NOT_IMPLEMENTED": "CUPTI_ERROR_API_NOT_IMPLEMENTED",
        "INSUFFICIENT_PRIVILEGES": "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",
        "NOT_COMPATIBLE": "CUPTI_ERROR_NOT_COMPATIBLE",
        "MULTIPLE_SUBSCRIBERS": "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED",
        "OUT_OF_MEMORY": "CUPTI_ERROR_OUT_OF_MEMORY",
        "INVALID_DEVICE": "CUPTI_ERROR_INVALID_DEVICE",
        "NOT_INITIALIZED": "CUPTI_ERROR_NOT_INITIALIZED",
        "VIRTUAL_GPU": "CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED",
        "VIRTUAL_GPU_PRIVILEGES": "CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES",
        "CONFIDENTIAL_COMPUTING": "CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED",
    },
    CUPTI + "records/overhead.rs": {"THREAD_OBJECT": "CUPTI_ACTIVITY_OBJECT_THREAD"},
    CUPTI + "records/memory.rs": {
        "ALLOCATION": "CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION",
        "LOCAL_POOL": "CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL",
        "IMPORTED_POOL": "CUPTI_ACTIVITY_MEMORY_POOL_TYPE_IMPORTED",
        "POOL_DESTROYED": "CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED",
        "POOL_TRIMMED": "CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_TRIMMED",
    },
    CUPTI + "records/paging.rs": {
        "ALL_DEVICES": "CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES",
        "REQUESTED_BY_USER": "CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_USER",
    },
    CUPTI + "calls.rs": {
        "DRIVER_DOMAIN": "CUPTI_CB_DOMAIN_DRIVER_API",
        "RUNTIME_DOMAIN": "CUPTI_CB_DOMAIN_RUNTIME_API",
    },
    CUPTI + "tracing/mod.rs": {"SYSTEM_THREAD_IDS": "CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM"},
    CUPTI + "counters/callbacks.rs": {
        "RESOURCE_DOMAIN": "CUPTI_CB_DOMAIN_RESOURCE",
        "CONTEXT_IS_ENDING": "CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING",
        "MODULE_IS_LOADED": "CUPTI_CBID_RESOURCE_MODULE_LOADED",
    },
    CUPTI + "counters/pc_sampling.rs": {"CONTINUOUS": "CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS"},
    CUPTI + "driver/api.rs": {
        "NO_DEVICE": "CUDA_ERROR_NO_DEVICE",
        "SM_COUNT": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
        "INTEGRATED": "CU_DEVICE_ATTRIBUTE_INTEGRATED",
        "MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
        "MINOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    },
    CUPTI + "counters/host.rs": {
        "Exact": "CUPTI_PROFILER_TYPE_RANGE_PROFILER",
        "Sampled": "CUPTI_PROFILER_TYPE_PM_SAMPLING",
    },
    CUPTI + "counters/older_host.rs": {
        "REQUEST_BYTES": "NVPW_MetricEvalRequest_STRUCT_SIZE",
        "COUNTER_TYPE": "NVPW_METRIC_TYPE_COUNTER",
        "FOR_THE_PROFILER": "NVPA_ACTIVITY_KIND_PROFILER",
    },
    CUPTI + "counters/session.rs": {
        "RANGE_FOR_EACH_KERNEL": "CUPTI_AutoRange",
        "REPLAY_BY_RERUN": "CUPTI_ApplicationReplay",
        "REPLAY_BY_CALLER": "CUPTI_UserReplay",
    },
    CUPTI + "counters/profiler.rs": {"INVALID_OPERATION": "CUPTI_ERROR_INVALID_OPERATION"},
    CUPTI + "counters/refusal.rs": {
        "HARDWARE_BUSY": "CUPTI_ERROR_HARDWARE_BUSY",
        "OLD_PROFILER_IS_IN_USE": "CUPTI_ERROR_OLD_PROFILER_API_INITIALIZED",
        "UNKNOWN": "CUPTI_ERROR_UNKNOWN",
    },
    CUPTI + "counters/sampling.rs": {
        "BY_CYCLES": "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL",
        "BY_TIME": "CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL",
        "IMAGE_IS_FULL": "CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL",
        "OVERFLOW": "CUPTI_ERROR_OUT_OF_MEMORY",
    },
}

# Where a whole group has NVIDIA's names after a prefix: the file, the text that opens the group, and the prefix.
GROUPS = [
    *(
        (str(path.relative_to(ROOT)), "mod kind {", "CUPTI_ACTIVITY_KIND_")
        for path in sorted(ROOT.glob(CUPTI + "records/*.rs"))
        if "mod kind {" in path.read_text()
    ),
    (CUPTI + "records/paging.rs", "mod counter {", "CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_"),
    (CUPTI + "tracing/mod.rs", "mod attribute {", "CUPTI_ACTIVITY_ATTR_"),
    (CUPTI + "counters/pc_sampling.rs", "mod attribute {", "CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_"),
    ("wire/src/codes.rs", "Memory(u8) {", "CUPTI_ACTIVITY_MEMORY_KIND_"),
]

CONSTANT = r"\b(\w+)(?:: \w+)? = (\d+)\b"


def group(path: str, opening: str) -> list[tuple[str, str]]:
    return re.findall(CONSTANT, source(path).split(opening)[1].split("}")[0])


def pairs() -> Iterator[tuple[str, str]]:
    """NVIDIA's name, and our value."""
    for path, names in NAMED.items():
        values = dict(re.findall(CONSTANT, source(path)))
        if missing := names.keys() - values.keys():
            raise Mismatch(f"{path} has no {', '.join(missing)}")
        yield from ((theirs, values[ours]) for ours, theirs in names.items())
    for path, opening, prefix in GROUPS:
        yield from ((prefix + name, value) for name, value in group(path, opening))
    for name, value in group("wire/src/codes.rs", "Direction(u8) {"):
        origin, destination = name.split("_TO_")
        yield f"CUPTI_ACTIVITY_MEMCPY_KIND_{origin[0]}TO{destination[0]}", value
