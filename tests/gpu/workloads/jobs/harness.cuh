// What the C++ jobs share: waiting for their turn on the GPU, timing their loop, and kernels of a known length.
// To run a job by hand: touch go && ./JOB [mended]
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(call)                                                                  \
  do {                                                                               \
    if (cudaError_t error = (call)) {                                                \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(error)); \
      exit(3);                                                                       \
    }                                                                                \
  } while (false)

using Clock = std::chrono::steady_clock;

// The grid reaches every SM of an H100, and two such grids fit it at once. So a kernel takes the time that it is given.
constexpr int BLOCKS = 528;
constexpr int THREADS = 128;
constexpr int WARM_UP_STEPS = 2;

__device__ inline void spin(int microseconds) {
  if (threadIdx.x == 0) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < microseconds * 1000ull);
  }
  __syncthreads();
}

__global__ void extract(int microseconds) { spin(microseconds); }

__global__ void classify(int microseconds) { spin(microseconds); }

__global__ void refine(int microseconds) { spin(microseconds); }

// Launches 6 ms of work, in which no kernel dominates.
inline void detect(cudaStream_t stream) {
  extract<<<BLOCKS, THREADS, 0, stream>>>(2000);
  classify<<<BLOCKS, THREADS, 0, stream>>>(2000);
  refine<<<BLOCKS, THREADS, 0, stream>>>(2000);
}

inline cudaStream_t create_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline bool asks_for_twin(int argc, char** argv) { return argc > 1 && strcmp(argv[1], "mended") == 0; }

inline double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

// A job must not touch CUDA before this returns, since another job is being measured until then.
inline void wait_for_turn() {
  while (access("go", F_OK) != 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

template <typename Step>
void measure(int steps, Step step) {
  for (int index = 0; index < WARM_UP_STEPS; index++) step(index);
  CHECK(cudaDeviceSynchronize());

  Clock::time_point began = Clock::now();
  for (int index = 0; index < steps; index++) step(index);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGetLastError());
  printf("loop_s=%.4f\n", seconds_since(began));
}
