// Allocates and frees its scratch buffers in every step. The twin keeps them.
#include <algorithm>
#include <vector>

#include "harness.cuh"

constexpr size_t BUFFER_BYTES = 32 << 20;
constexpr double ALLOCATING_S = 0.006;

// What a buffer costs differs widely between machines, so that sets their number.
static int count_buffers() {
  double least_s = 1;
  for (int trial = 0; trial < 9; trial++) {
    Clock::time_point began = Clock::now();
    void* buffer;
    CHECK(cudaMalloc(&buffer, BUFFER_BYTES));
    CHECK(cudaFree(buffer));
    least_s = std::min(least_s, seconds_since(began));
  }
  return std::clamp(static_cast<int>(ALLOCATING_S / least_s), 1, 200);
}

int main(int argc, char** argv) {
  bool is_mended = asks_for_twin(argc, argv);
  wait_for_turn();
  cudaStream_t stream = create_stream();
  std::vector<void*> buffers(count_buffers(), nullptr);

  measure(80, [&](int) {
    for (void*& buffer : buffers) {
      if (!buffer) CHECK(cudaMalloc(&buffer, BUFFER_BYTES));  // planted: scratch_buffers
    }
    detect(stream);
    detect(stream);
    CHECK(cudaStreamSynchronize(stream));
    if (is_mended) return;
    for (void*& buffer : buffers) {
      CHECK(cudaFree(buffer));  // planted: scratch_buffers
      buffer = nullptr;
    }
  });
}
