// Stands in for PyTorch's libc10_cuda.so: an allocator that keeps each freed block for a request of the same size.
#include <dlfcn.h>
#include <string.h>

#include "c10.h"

static const c10::Device GPU = {1, 0};
static Tensor cached[64];
static int cached_count;
static unsigned long allocated, reserved;

static unsigned long take_block(unsigned long bytes) {
    for (int index = 0; index < cached_count; index++) {
        if (cached[index].bytes != bytes) continue;
        unsigned long address = cached[index].address;
        cached[index] = cached[--cached_count];
        return address;
    }
    unsigned long address = standInAllocate(DEVICE, bytes);
    if (!address) {
        empty_cache();
        address = standInAllocate(DEVICE, bytes);
    }
    if (address) reserved += bytes;
    return address;
}

Tensor make_tensor(unsigned long bytes) {
    unsigned long address = take_block(bytes);
    if (address) {
        allocated += bytes;
        c10::reportMemoryUsageToProfiler((void*)address, bytes, allocated, reserved, GPU);
    } else {
        c10::reportOutOfMemoryToProfiler(bytes, allocated, reserved, GPU);
    }
    return {address, bytes};
}

void free_tensor(Tensor tensor) {
    allocated -= tensor.bytes;
    cached[cached_count++] = tensor;
    c10::reportMemoryUsageToProfiler((void*)tensor.address, -tensor.bytes, allocated, reserved, GPU);
}

// As in PyTorch, this reports nothing.
void empty_cache() {
    while (cached_count) {
        Tensor block = cached[--cached_count];
        standInFree(DEVICE, block.address, block.bytes);
        reserved -= block.bytes;
    }
}

bool is_hooked() {
    Dl_info target;
    dladdr((void*)c10::reportOutOfMemoryToProfiler, &target);
    return !strstr(target.dli_fname, "libc10.so");
}
