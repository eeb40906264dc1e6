// Work that some releases of CUPTI do not report. Each way keeps the GPU, or its stream, busy for 20 times 5 ms.
#include <unistd.h>

#include <cstdio>
#include <string>

#define CHECK(call)                                                        \
  if (cudaError_t error = (call)) {                                        \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    exit(3);                                                               \
  }

constexpr int TURNS = 20, BUSY_NS = 5000000;

__global__ void empty() {}

__global__ void spin() {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < BUSY_NS);
}

__global__ void launch_graph(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

__global__ void launch_child() { spin<<<1, 1>>>(); }

static cudaStream_t stream;

template <class Launch> static cudaGraphExec_t captured(Launch launch, unsigned long long flags = 0) {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph, flags));
  return runnable;
}

// An empty kernel, and then a condition that always holds.
static cudaGraphExec_t conditional() {
  cudaGraph_t graph;
  cudaGraphNode_t first, condition, inner;
  cudaGraphExec_t runnable;
  CHECK(cudaGraphCreate(&graph, 0));
  cudaKernelNodeParams kernel = {(void *)empty, 1, 1};
  CHECK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &kernel));
  cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
  CHECK(cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  node.conditional.type = cudaGraphCondTypeIf;
  node.conditional.size = 1;
#if CUDART_VERSION >= 13000
  CHECK(cudaGraphAddNode(&condition, graph, &first, nullptr, 1, &node));
#else
  CHECK(cudaGraphAddNode(&condition, graph, &first, 1, &node));
#endif
  kernel.func = (void *)spin;
  CHECK(cudaGraphAddKernelNode(&inner, node.conditional.phGraph_out[0], nullptr, 0, &kernel));
  CHECK(cudaGraphInstantiate(&runnable, graph));
  return runnable;
}

static cudaGraphExec_t from_device() {
  auto child = captured([] { spin<<<1, 1, 0, stream>>>(); }, cudaGraphInstantiateFlagDeviceLaunch);
  CHECK(cudaGraphUpload(child, stream));
  return captured([=] { launch_graph<<<1, 1, 0, stream>>>(child); }, cudaGraphInstantiateFlagDeviceLaunch);
}

static void sleep_in_stream() { CHECK(cudaLaunchHostFunc(stream, [](void *) { usleep(BUSY_NS / 1000); }, nullptr)); }

int main(int, char **arguments) {
  std::string way = arguments[1];
  CHECK(cudaStreamCreate(&stream));
  cudaGraphExec_t graph = nullptr;
  if (way == "conditional") graph = conditional();
  if (way == "device-graph") graph = from_device();
  if (way == "host-node") graph = captured([] { sleep_in_stream(), empty<<<1, 1, 0, stream>>>(); });
  for (int turn = 0; turn < TURNS; turn++) {
    empty<<<1, 1, 0, stream>>>();
    if (graph) CHECK(cudaGraphLaunch(graph, stream));
    if (way == "child-kernel") launch_child<<<1, 1, 0, stream>>>();
    if (way == "host-function") sleep_in_stream(), empty<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamSynchronize(stream));
  }
  empty<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamSynchronize(stream));
}
