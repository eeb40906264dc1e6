// Workloads whose right answer is known. See `main` for the arguments.
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                        \
  if (cudaError_t error = (call)) {                                        \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    exit(3);                                                               \
  }

constexpr int GRAPH_NODES = 200, SCRATCH_BYTES = 1 << 20;

__global__ void increment(int *count) {
  if (threadIdx.x == 0 && blockIdx.x == 0) atomicAdd(count, 1);
}

__global__ void timed(unsigned long long *log, int duration_ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < duration_ns);
  log[0] = start, log[1] = now;
}

static long long now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

static size_t rss_mib() {
  size_t pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  if (fscanf(file, "%*u %zu", &pages) != 1) exit(3);
  fclose(file);
  return pages * getpagesize() >> 20;
}

struct Gpu {
  int *count;
  cudaStream_t stream;

  Gpu() {
    CHECK(cudaMalloc(&count, sizeof *count));
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMemset(count, 0, sizeof *count));
    CHECK(cudaDeviceSynchronize());
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d", getpid());
    fclose(file);
  }

  void launch(int blocks = 1) { increment<<<blocks, 32, 0, stream>>>(count); }
  void wait() { CHECK(cudaStreamSynchronize(stream)); }

  cudaGraphExec_t graph(char *scratch = nullptr) {
    cudaGraph_t captured;
    cudaGraphExec_t runnable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < GRAPH_NODES; node++) launch();
    if (scratch) {
      CHECK(cudaMemsetAsync(scratch, 0, SCRATCH_BYTES, stream));
      CHECK(cudaMemcpyAsync(scratch, count, sizeof *count, cudaMemcpyDeviceToDevice, stream));
    }
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&runnable, captured));
    return runnable;
  }

  void expect(long long launches) {
    int counted;
    CHECK(cudaMemcpy(&counted, count, sizeof counted, cudaMemcpyDeviceToHost));
    printf("result=%s kernels=%lld\n", counted == launches ? "right" : "WRONG", launches);
  }
};

// Empty launches, as fast as one thread can.
static void storm() {
  Gpu gpu;
  std::vector<double> rounds;
  for (int round = 0; round < 5; round++) {
    auto start = now_ns();
    for (int i = 0; i < 30000; i++) gpu.launch();
    gpu.wait();
    rounds.push_back((now_ns() - start) / 30e6);
  }
  printf("us_per_launch=%.3f\n", median(rounds));
}

// Launches at an even rate, in several shapes.
static void paced(double seconds, double per_second) {
  Gpu gpu;
  long long launches = 0;
  for (auto start = now_ns(); now_ns() - start < seconds * 1e9; launches++) {
    while (now_ns() - start < launches * 1e9 / per_second) continue;
    gpu.launch(1 + launches % 50);
  }
  gpu.wait();
  gpu.expect(launches);
}

// A graph of empty kernels, replayed without a pause.
static void graph(double seconds) {
  Gpu gpu;
  auto runnable = gpu.graph();
  long long launches = 0;
  size_t early_rss = 0;
  for (auto start = now_ns(); now_ns() - start < seconds * 1e9; launches += 150 * GRAPH_NODES) {
    for (int i = 0; i < 150; i++) CHECK(cudaGraphLaunch(runnable, gpu.stream));
    gpu.wait();
    if (now_ns() - start < seconds * 1e9 / 4) early_rss = std::max(early_rss, rss_mib());
  }
  gpu.expect(launches);
  printf("early_rss_mib=%zu late_rss_mib=%zu finished_ns=%lld\n", early_rss, rss_mib(), now_ns());
}

// 50 us kernels that time themselves: 2,000 on a period of 200 us, then 2,000 queued.
static void gaps(const char *truth) {
  constexpr int HALF = 2000;
  Gpu gpu;
  unsigned long long *log;
  std::vector<unsigned long long> times(4 * HALF);
  CHECK(cudaMalloc(&log, 8 * times.size()));
  timed<<<1, 1, 0, gpu.stream>>>(log, 1000);
  gpu.wait();
  auto start = now_ns();
  for (int i = 0; i < 2 * HALF; i++) {
    while (i < HALF && now_ns() - start < i * 200000LL) continue;
    timed<<<1, 1, 0, gpu.stream>>>(log + 2 * i, 50000);
  }
  CHECK(cudaMemcpy(times.data(), log, 8 * times.size(), cudaMemcpyDeviceToHost));
  std::vector<double> paced;
  for (int i = 1; i < HALF; i++) paced.push_back((times[2 * i] - times[2 * i - 1]) / 1e3);
  printf("paced_gap_us=%.2f\n", median(paced));
  if (FILE *file = truth ? fopen(truth, "w") : nullptr) {
    for (int i = 0; i < 2 * HALF; i++) fprintf(file, "%llu\n", times[2 * i]);
    fclose(file);
  }
}

// A forked child and its parent each run three threads and a graph, with every kind of NVTX text.
static void mixed() {
  auto started = nvtxRangeStartA("started");
  pid_t child = fork();
  if (child) waitpid(child, nullptr, 0);
  Gpu gpu;
  auto domain = nvtxDomainCreateA("vision");
  nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  std::vector<std::thread> threads;
  for (int lane = 0; lane < 3; lane++) {
    threads.emplace_back([&, lane] {
      nvtxNameOsThreadA(syscall(SYS_gettid), ("lane " + std::to_string(lane)).c_str());
      nvtxDomainRangePushEx(domain, &attributes);
      for (int i = 0; i < 100; i++) gpu.launch(2 + lane);
      nvtxDomainRangePop(domain);
    });
  }
  for (auto &thread : threads) thread.join();
  nvtxRangePushW(L"wide");
  auto runnable = gpu.graph();
  for (int i = 0; i < 10; i++) CHECK(cudaGraphLaunch(runnable, gpu.stream));
  gpu.wait();
  nvtxRangePop();
  // An idle program must not be taken for one whose records go to another profiler.
  usleep(350000);
  gpu.launch();
  gpu.expect(3 * 100 + 10 * GRAPH_NODES + 1);
  nvtxRangeEnd(started);
  nvtxMarkA("done");
  if (child) CHECK(cudaDeviceReset());
}

// Takes all but 64 MiB of the GPU's memory first.
static void tight() {
  Gpu gpu;
  size_t free, total;
  void *hoard;
  CHECK(cudaMemGetInfo(&free, &total));
  CHECK(cudaMalloc(&hoard, free - (64 << 20)));
  auto runnable = gpu.graph();
  for (int i = 0; i < 50000; i++) gpu.launch();
  for (int i = 0; i < 1000; i++) CHECK(cudaGraphLaunch(runnable, gpu.stream));
  gpu.expect(50000 + 1000 * GRAPH_NODES);
}

// The driver's own descriptors are spared, since CUDA would not survive their loss even untraced.
static void reuse_descriptors(const std::vector<bool> &spared) {
  int file = open("reused", O_WRONLY | O_CREAT, 0600);
  for (int descriptor = 3; descriptor < 1000; descriptor++) {
    if (descriptor != file && !spared[descriptor]) dup2(file, descriptor);
  }
}

static std::vector<bool> drivers_descriptors() {
  std::vector<bool> found(1000);
  for (int descriptor = 3; descriptor < 1000; descriptor++) {
    char target[256] = "";
    if (readlink(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), target, sizeof target - 1) < 0) continue;
    // The driver has a listening socket too. The probe's would be a connected one.
    int listens = 0;
    socklen_t size = sizeof listens;
    found[descriptor] = getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens;
  }
  return found;
}

// A kernel every millisecond, each logged with its time once it has finished.
static void steady(double seconds, const std::string &ending) {
  Gpu gpu;
  int log = open("launches", O_WRONLY | O_CREAT | O_TRUNC, 0600), launches = 0;
  for (auto start = now_ns(); now_ns() - start < seconds * 1e9; launches++) {
    if (launches == 20 && ending == "reuse-descriptors") reuse_descriptors(drivers_descriptors());
    gpu.launch();
    gpu.wait();
    dprintf(log, "%lld\n", now_ns());
    usleep(1000);
  }
  if (ending == "_exit") _exit(0);
  gpu.expect(launches);
  printf("finished_ns=%lld\n", now_ns());
}

// Runs until it is killed, and spends its time where a recording's start or end could catch CUPTI in the act.
static void busy(const std::string &where) {
  Gpu gpu;
  unsigned long long *log;
  CHECK(cudaMalloc(&log, SCRATCH_BYTES));
  auto runnable = gpu.graph(reinterpret_cast<char *>(log));
  if (where == "launches") std::thread([&] { for (;;) gpu.launch(); }).detach();
  for (int turn = 1;; turn++) {
    CHECK(cudaGraphLaunch(runnable, gpu.stream));
    for (int i = 0; i < (where == "launches" ? 1000 : 1); i++) gpu.launch();
    if (where == "long-kernels" && turn % 300 == 0) timed<<<1, 1, 0, gpu.stream>>>(log, 400000000);
    while (where == "polling" && cudaStreamQuery(gpu.stream) == cudaErrorNotReady) continue;
    gpu.wait();
  }
}

// Works until the file `end` appears. Its sleeps are never retried, and must each last in full.
static void until_end(const std::string &how) {
  Gpu gpu;
  auto runnable = gpu.graph();
  long long launches = 0;
  while (access("end", F_OK) != 0) {
    if (how == "graph") {
      CHECK(cudaGraphLaunch(runnable, gpu.stream));
      launches += GRAPH_NODES;
    }
    if (how == "threads") {
      std::thread([&] { gpu.launch(); }).join();
      launches++;
    }
    gpu.launch();
    launches++;
    gpu.wait();
    auto start = now_ns();
    if (how == "sleeping" && (usleep(20000) != 0 || now_ns() - start < 20000000)) {
      fputs("a sleep was cut short\n", stderr);
      exit(4);
    }
  }
  gpu.expect(launches);
}

// 100 kernels that end at once, and close behind them one that takes two seconds.
static void stalled() {
  Gpu gpu;
  unsigned long long *log;
  CHECK(cudaMalloc(&log, 2 * sizeof *log));
  timed<<<1, 1, 0, gpu.stream>>>(log, 0);
  for (int i = 0; i < 100; i++) gpu.launch();
  timed<<<1, 1, 0, gpu.stream>>>(log, 2000000000);
  pause();
}

static void fault() {
  Gpu gpu;
  gpu.launch();
  gpu.wait();
  timed<<<1, 1, 0, gpu.stream>>>(nullptr, 0);
  gpu.wait();
}

int main(int count, char **words) {
  std::string mode = count > 1 ? words[1] : "";
  if (mode == "storm") storm();
  else if (mode == "graph" && count == 3) graph(atof(words[2]));
  else if (mode == "paced" && count == 4) paced(atof(words[2]), atof(words[3]));
  else if (mode == "gaps") gaps(words[2]);
  else if (mode == "mixed") mixed();
  else if (mode == "tight") tight();
  else if (mode == "steady" && count == 4) steady(atof(words[2]), words[3]);
  else if (mode == "busy" && count == 3) busy(words[2]);
  else if (mode == "until-end" && count == 3) until_end(words[2]);
  else if (mode == "stalled") stalled();
  else if (mode == "fault") fault();
  else {
    fputs("usage: work storm | graph SECONDS | paced SECONDS RATE | gaps [TRUTH] | mixed | tight | stalled | fault\n"
          "            | steady SECONDS return|_exit|reuse-descriptors | busy waiting|polling|launches|long-kernels\n"
          "            | until-end sleeping|spinning|graph|threads\n", stderr);
    return 2;
  }
}
