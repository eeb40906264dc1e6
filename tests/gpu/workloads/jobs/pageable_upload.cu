// Uploads each image from pageable memory. The twin's image is pinned.
#include "harness.cuh"

constexpr size_t IMAGE_BYTES = 64 << 20;

int main(int argc, char** argv) {
  wait_for_turn();
  cudaStream_t stream = create_stream();
  void* image;
  if (asks_for_twin(argc, argv)) {
    CHECK(cudaMallocHost(&image, IMAGE_BYTES));
  } else {
    image = malloc(IMAGE_BYTES);
  }
  memset(image, 1, IMAGE_BYTES);
  void* input;
  CHECK(cudaMalloc(&input, IMAGE_BYTES));

  measure(130, [&](int) {
    CHECK(cudaMemcpyAsync(input, image, IMAGE_BYTES, cudaMemcpyHostToDevice, stream));  // planted: pageable_upload
    detect(stream);
    CHECK(cudaStreamSynchronize(stream));
  });
}
