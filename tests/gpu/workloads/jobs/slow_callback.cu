// A host function publishes the first pass's results, and holds up the second pass. The twin's has its own stream.
#include "harness.cuh"

// Sending the results takes this long.
static void CUDART_CB publish(void*) { std::this_thread::sleep_for(std::chrono::milliseconds(4)); }

int main(int argc, char** argv) {
  bool is_mended = asks_for_twin(argc, argv);
  wait_for_turn();
  cudaStream_t detector = create_stream();
  cudaStream_t publisher = is_mended ? create_stream() : detector;
  cudaEvent_t detected;
  CHECK(cudaEventCreateWithFlags(&detected, cudaEventDisableTiming));

  measure(92, [&](int) {
    detect(detector);
    if (is_mended) {
      CHECK(cudaEventRecord(detected, detector));
      CHECK(cudaStreamWaitEvent(publisher, detected));
    }
    CHECK(cudaLaunchHostFunc(publisher, publish, nullptr));  // planted: slow_callback
    detect(detector);
    CHECK(cudaStreamSynchronize(detector));
  });
}
