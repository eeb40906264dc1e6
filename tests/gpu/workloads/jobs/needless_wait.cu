// The detector's stream waits for a map that it does not read. In the twin, both streams run side by side.
#include "harness.cuh"

__global__ void update_map(int microseconds) { spin(microseconds); }

int main(int argc, char** argv) {
  bool is_mended = asks_for_twin(argc, argv);
  wait_for_turn();
  cudaStream_t detector = create_stream();
  cudaStream_t mapper = create_stream();
  cudaEvent_t mapped;
  CHECK(cudaEventCreateWithFlags(&mapped, cudaEventDisableTiming));

  measure(165, [&](int) {
    update_map<<<BLOCKS, THREADS, 0, mapper>>>(3000);
    CHECK(cudaEventRecord(mapped, mapper));
    if (!is_mended) CHECK(cudaStreamWaitEvent(detector, mapped));  // planted: needless_wait
    detect(detector);
    CHECK(cudaStreamSynchronize(detector));
  });
}
