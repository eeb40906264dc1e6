// Uploads the next image from pinned memory while it works on this one, so the GPU always has work queued.
#include "harness.cuh"

constexpr size_t IMAGE_BYTES = 8 << 20;
constexpr int SLOTS = 2;

struct Slot {
  void* image;
  void* input;
  cudaEvent_t uploaded;
  cudaEvent_t detected;
};

int main() {
  wait_for_turn();
  cudaStream_t uploader = create_stream();
  cudaStream_t detector = create_stream();
  Slot slots[SLOTS];
  for (Slot& slot : slots) {
    CHECK(cudaMallocHost(&slot.image, IMAGE_BYTES));
    CHECK(cudaMalloc(&slot.input, IMAGE_BYTES));
    CHECK(cudaEventCreateWithFlags(&slot.uploaded, cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&slot.detected, cudaEventDisableTiming));
  }

  measure(250, [&](int index) {
    Slot& slot = slots[index % SLOTS];
    CHECK(cudaEventSynchronize(slot.detected));
    CHECK(cudaMemcpyAsync(slot.input, slot.image, IMAGE_BYTES, cudaMemcpyHostToDevice, uploader));
    CHECK(cudaEventRecord(slot.uploaded, uploader));
    CHECK(cudaStreamWaitEvent(detector, slot.uploaded));
    detect(detector);
    CHECK(cudaEventRecord(slot.detected, detector));
  });
}
