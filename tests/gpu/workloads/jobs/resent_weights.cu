// Uploads its weights from pinned memory in every step, though they never change. The twin uploads them once.
#include "harness.cuh"

constexpr size_t BYTES = 192 << 20;

int main(int argc, char** argv) {
  bool is_mended = asks_for_twin(argc, argv);
  wait_for_turn();
  cudaStream_t stream = create_stream();
  void* stored;
  CHECK(cudaMallocHost(&stored, BYTES));
  memset(stored, 1, BYTES);
  void* weights;
  CHECK(cudaMalloc(&weights, BYTES));
  bool is_uploaded = false;

  measure(150, [&](int) {
    if (!is_mended || !is_uploaded) {
      CHECK(cudaMemcpyAsync(weights, stored, BYTES, cudaMemcpyHostToDevice, stream));  // planted: resent_weights
      is_uploaded = true;
    }
    detect(stream);
    CHECK(cudaStreamSynchronize(stream));
  });
}
