// Two streams that take turns through events, with the calls that must not be taken for such a wait around them.
#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                        \
  if (cudaError_t error = (call)) {                                        \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    exit(3);                                                               \
  }

constexpr int TURNS = 100;
constexpr int BUSY_NS = 200000;

__device__ void spin() {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < BUSY_NS);
}

__global__ void produce() { spin(); }

__global__ void consume() { spin(); }

static cudaStream_t producer, consumer;
static cudaEvent_t produced, consumed;

static void turn() {
  produce<<<1, 1, 0, producer>>>();
  CHECK(cudaEventRecord(produced, producer));
  CHECK(cudaStreamWaitEvent(consumer, produced));
  consume<<<1, 1, 0, consumer>>>();
  CHECK(cudaEventRecord(consumed, consumer));
  CHECK(cudaStreamWaitEvent(producer, consumed));
}

// A captured turn becomes edges of the graph.
static void turn_in_a_graph() {
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  CHECK(cudaStreamBeginCapture(producer, cudaStreamCaptureModeGlobal));
  turn();
  CHECK(cudaStreamEndCapture(producer, &graph));
  CHECK(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
  CHECK(cudaGraphLaunch(runnable, producer));
}

int main() {
  CHECK(cudaStreamCreateWithFlags(&producer, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking));
  CHECK(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));
  CHECK(cudaEventCreate(&consumed));

  for (int count = 0; count < TURNS / 2; count++) turn();
  // Here the host waits, by polling and by blocking.
  while (cudaEventQuery(consumed) == cudaErrorNotReady) {
  }
  CHECK(cudaEventSynchronize(consumed));

  turn_in_a_graph();
  for (int count = 0; count < TURNS / 2; count++) turn();
  CHECK(cudaDeviceSynchronize());
  printf("turns=%d\n", TURNS);
}
