// Uses CUDA in the ways that make it hard to take CUPTI out, until the file `end` appears. Every kernel counts itself.
//
// Usage: restless crowd    old, new and rarely used graphs; threads that come and go; captures that stay open
//        restless deep     a queue that is always full, long kernels and waits for them, and allocations
//        restless direct   threads that call the driver itself, and never sleep
//        restless endless  a kernel that never ends, beside short ones; it prints each pause of over 5 ms
//        restless ranges   a graph's steps, and every few seconds a capture range of both kinds
//        restless crowded-ranges   the same, beside other threads
//        restless steady   one short kernel after another; it prints each pause of over 5 ms
#include <cuda.h>
#include <cuda_profiler_api.h>
#include <execinfo.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                        \
  if (cudaError_t error = (call)) {                                        \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    _exit(3);                                                              \
  }

using Clock = std::chrono::steady_clock;

constexpr int GRAPH_KERNELS = 100;

static unsigned long long *counted;
static char *scratch;
static std::atomic<unsigned long long> launched;
static std::atomic<bool> has_ended;

__global__ void count(unsigned long long *total, unsigned long long busy_ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < busy_ns);
  atomicAdd(total, 1);
}

__global__ void inside_range() {}

__global__ void wait_for(volatile int *flag) {
  while (!*flag);
}

static double milliseconds_since(Clock::time_point began) {
  return std::chrono::duration<double, std::milli>(Clock::now() - began).count();
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void launch(cudaStream_t stream, int kernels, unsigned long long busy_ns = 0) {
  for (int index = 0; index < kernels; index++) count<<<1, 1, 0, stream>>>(counted, busy_ns);
  CHECK(cudaGetLastError());
  launched += kernels;
}

// The capture stays open for `open_us`.
static cudaGraphExec_t make_graph(cudaStream_t stream, int open_us = 0) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  CHECK(cudaMemsetAsync(scratch, 1, 64, stream));
  usleep(open_us);
  for (int index = 0; index < GRAPH_KERNELS; index++) count<<<1, 1, 0, stream>>>(counted, 0);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
  CHECK(cudaGraphDestroy(graph));
  return runnable;
}

static void run(cudaGraphExec_t graph, cudaStream_t stream) {
  CHECK(cudaGraphLaunch(graph, stream));
  launched += GRAPH_KERNELS;
  CHECK(cudaStreamSynchronize(stream));
}

// A signal or a debugger would cut this wait short.
static void sleep_without_retrying() {
  constexpr int MILLISECONDS = 50;
  int poller = epoll_create1(0);
  while (!has_ended) {
    epoll_event event;
    auto began = Clock::now();
    if (epoll_wait(poller, &event, 1, MILLISECONDS) || Clock::now() - began < std::chrono::milliseconds(MILLISECONDS)) {
      fputs("a wait was cut short\n", stderr);
      _exit(4);
    }
  }
}

static void run_old_and_rare_graphs() {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t old = make_graph(stream), rare = make_graph(stream);
  for (int round = 0; !has_ended; round++) {
    run(round % 97 ? old : rare, stream);
    launch(stream, 50);
  }
}

static void come_and_go() {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t graph = make_graph(stream);
  while (!has_ended) {
    usleep(rand() % 12000);
    std::thread(run, graph, stream).join();
  }
}

static void capture_new_graphs() {
  cudaStream_t stream = new_stream();
  while (!has_ended) {
    usleep(rand() % 400000);
    cudaGraphExec_t fresh = make_graph(stream, rand() % 40000);
    run(fresh, stream);
    CHECK(cudaGraphExecDestroy(fresh));
  }
}

static void keep_the_queue_full() {
  cudaStream_t stream = new_stream();
  while (!has_ended) launch(stream, 100, 2000);
}

static void run_long_kernels() {
  cudaStream_t stream = new_stream();
  while (!has_ended) {
    usleep(rand() % 600000);
    launch(stream, 1, 30000000);
    if (rand() % 2) CHECK(cudaStreamSynchronize(stream));
  }
}

static void allocate() {
  while (!has_ended) {
    usleep(rand() % 100000);
    void *on_device, *pinned;
    CHECK(cudaMalloc(&on_device, 8 << 20));
    CHECK(cudaMallocHost(&pinned, 8 << 20));
    CHECK(cudaFreeHost(pinned));
    CHECK(cudaFree(on_device));
  }
}

static void report_pauses() {
  cudaStream_t stream = new_stream();
  while (!has_ended) {
    auto began = Clock::now();
    launch(stream, 1);
    CHECK(cudaStreamSynchronize(stream));
    double milliseconds = milliseconds_since(began);
    if (milliseconds > 5) printf("pause=%.1f\n", milliseconds);
  }
}

#define DRIVER(name, ...)                                                     \
  {                                                                           \
    static auto function = (decltype(&name))driver_function(#name);           \
    CHECK((cudaError_t)function(__VA_ARGS__));                                \
  }

static void *driver_function(const char *name) {
  void *function;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  return function;
}

static void call_the_driver() {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t graph = make_graph(stream);
  cudaEvent_t event;
  cudaFunction_t kernel;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CHECK(cudaGetFuncBySymbol(&kernel, (void *)count));
  unsigned long long busy_ns = 0;
  void *arguments[] = {&counted, &busy_ns};
  while (!has_ended) {
    DRIVER(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
    DRIVER(cuGraphLaunch, graph, stream);
    launched += 1 + GRAPH_KERNELS;
    DRIVER(cuMemsetD8Async, (CUdeviceptr)scratch, 1, 64, stream);
    DRIVER(cuEventRecord, event, stream);
    DRIVER(cuEventSynchronize, event);
    DRIVER(cuStreamSynchronize, stream);
  }
}

static void run_endless_kernel() {
  int *flag;
  CHECK(cudaHostAlloc(&flag, sizeof *flag, cudaHostAllocMapped));
  *flag = 0;
  wait_for<<<1, 1, 0, new_stream()>>>(flag);
  fclose(fopen("endless", "w"));
  report_pauses();
  *flag = 1;
}

// Runs the graph for this long, and gives the median of its last steps.
static double step_us(cudaGraphExec_t graph, cudaStream_t stream, int milliseconds) {
  constexpr size_t LAST_STEPS = 501;
  std::vector<double> steps;
  auto began = Clock::now();
  while (milliseconds_since(began) < milliseconds || steps.size() < LAST_STEPS) {
    auto step_began = Clock::now();
    run(graph, stream);
    steps.push_back(1000 * milliseconds_since(step_began));
  }
  std::sort(steps.end() - LAST_STEPS, steps.end());
  return steps.end()[-1 - (int)LAST_STEPS / 2];
}

static void open_ranges() {
  constexpr int KERNELS = 300;
  cudaStream_t stream = new_stream();
  cudaGraphExec_t graph = make_graph(stream);
  while (!has_ended) {
    printf("outside_us=%.1f\n", step_us(graph, stream, 3600));
    auto began = Clock::now();
    nvtxRangePushA("window");
    CHECK(cudaProfilerStart());
    printf("pause=%.1f\n", milliseconds_since(began));
    for (int index = 0; index < KERNELS; index++) inside_range<<<1, 1, 0, stream>>>();
    printf("inside_us=%.1f\n", step_us(graph, stream, 30));
    CHECK(cudaProfilerStop());
    nvtxRangePop();
  }
}

static void print_stack(int number) {
  void *entries[24];
  backtrace_symbols_fd(entries, backtrace(entries, 24), STDERR_FILENO);
  _exit(128 + number);
}

int main(int, char **arguments) {
  // The first walk loads the unwinder, which a crashed process may not manage.
  void *entry;
  backtrace(&entry, 1);
  signal(SIGSEGV, print_stack);
  signal(SIGABRT, print_stack);

  CHECK(cudaMalloc(&counted, sizeof *counted));
  CHECK(cudaMalloc(&scratch, 64));
  CHECK(cudaMemset(counted, 0, sizeof *counted));
  launch(nullptr, 1);
  CHECK(cudaDeviceSynchronize());

  std::string way = arguments[1];
  std::vector<void (*)()> jobs = {report_pauses};
  if (way == "crowd") jobs = {run_old_and_rare_graphs, come_and_go, capture_new_graphs};
  if (way == "deep") jobs = {keep_the_queue_full, run_long_kernels, allocate};
  if (way == "direct") jobs = {call_the_driver, call_the_driver, come_and_go};
  if (way == "endless") jobs = {run_endless_kernel};
  if (way == "ranges") jobs = {open_ranges};
  if (way == "crowded-ranges") jobs = {open_ranges, call_the_driver, come_and_go, capture_new_graphs};
  std::vector<std::thread> threads(jobs.begin(), jobs.end());
  threads.emplace_back(sleep_without_retrying);

  fclose(fopen("pid", "w"));
  while (access("end", F_OK)) usleep(20000);
  has_ended = true;
  for (auto &thread : threads) thread.join();

  unsigned long long total;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&total, counted, sizeof total, cudaMemcpyDeviceToHost));
  printf("result=%s kernels=%llu\n", total == launched ? "right" : "wrong", total);
}
