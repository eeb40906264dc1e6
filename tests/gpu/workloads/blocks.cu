// C++ programs whose use of memory is known.
//
// Usage: blocks count    takes every kind of memory from the driver, and prints what it still has of each
//        blocks tracker  leaks 2 MiB a frame, and shares managed memory between a kernel and the host
#include <cuda.h>

#include "jobs/harness.cuh"

constexpr size_t MIB = 1 << 20;

// The driver's own functions, without a link to its library.
#define DRIVER(name, ...)                                                              \
  do {                                                                                 \
    void* function;                                                                    \
    CHECK(cudaGetDriverEntryPointByVersion(#name, &function, 11000, cudaEnableDefault)); \
    CHECK(cudaError_t(reinterpret_cast<decltype(&name)>(function)(__VA_ARGS__)));        \
  } while (false)

void map_virtual_memory(size_t bytes) {
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr address;
  CUmemGenericAllocationHandle handle;
  DRIVER(cuMemAddressReserve, &address, 16 * bytes, 0, 0, 0);
  DRIVER(cuMemCreate, &handle, bytes, &properties, 0);
  DRIVER(cuMemMap, address, bytes, 0, handle, 0);
  DRIVER(cuMemSetAccess, address, bytes, &access, 1);
}

void count() {
  size_t device = 0, pinned = 0, managed = 0, pool = 0;
  for (int index = 1; index <= 30; index++) {
    size_t bytes = index * 100'003;
    void* blocks[4];
    CHECK(cudaMalloc(&blocks[0], 3 * bytes));
    CHECK(cudaMallocHost(&blocks[1], bytes));
    CHECK(cudaMallocManaged(&blocks[2], bytes / 8));
    CHECK(cudaMallocAsync(&blocks[3], 2 * bytes, 0));
    if (index % 3) {
      device += 3 * bytes;
      pinned += bytes;
      managed += bytes / 8;
      pool += 2 * bytes;
      continue;
    }
    CHECK(cudaFree(blocks[0]));
    CHECK(cudaFreeHost(blocks[1]));
    CHECK(cudaFree(blocks[2]));
    CHECK(cudaFreeAsync(blocks[3], 0));
  }
  map_virtual_memory(6 * MIB);
  extract<<<1, 1>>>(1);
  CHECK(cudaDeviceSynchronize());

  void* too_much;
  CHECK(cudaError_t(cudaMalloc(&too_much, 1ull << 40) != cudaErrorMemoryAllocation));  // line: too much

  cudaMemPool_t default_pool;
  size_t reserved;
  CHECK(cudaDeviceGetDefaultMemPool(&default_pool, 0));
  CHECK(cudaMemPoolGetAttribute(default_pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
  printf(R"({"device": %zu, "pinned": %zu, "managed": %zu, "pool": %zu, "pool reserved": %zu, "virtual": %zu})",
         device, pinned, managed, pool, reserved, 6 * MIB);
  std::this_thread::sleep_for(std::chrono::seconds(2));
}

__global__ void age_tracks(int* ages) { ages[blockIdx.x * blockDim.x + threadIdx.x]++; }

void tracker() {
  constexpr int TRACKS = 4 << 20;
  int* ages;
  CHECK(cudaMallocManaged(&ages, TRACKS * sizeof *ages));
  Clock::time_point due = Clock::now();
  for (int frame = 0; frame < 200; frame++) {
    void* scratch;
    CHECK(cudaMalloc(&scratch, 2 * MIB));  // line: leak
    classify<<<BLOCKS, THREADS>>>(3000);
    age_tracks<<<TRACKS / 256, 256>>>(ages);  // line: faults
    CHECK(cudaDeviceSynchronize());
    for (int track = 0; track < TRACKS; track += 1024) ages[track] = 0;
    std::this_thread::sleep_until(due += std::chrono::milliseconds(25));
  }
}

int main(int, char** arguments) { strcmp(arguments[1], "count") ? tracker() : count(); }
