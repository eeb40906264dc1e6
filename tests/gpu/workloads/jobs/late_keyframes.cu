// Takes an image every 10 ms, but each keyframe searches the whole map and ends late. The twin searches nearby.
#include <algorithm>

#include "harness.cuh"

constexpr std::chrono::milliseconds PERIOD(10);

__global__ void search_map(int microseconds) { spin(microseconds); }

int main(int argc, char** argv) {
  int search_us = asks_for_twin(argc, argv) ? 2000 : 50000;
  wait_for_turn();
  cudaStream_t stream = create_stream();
  Clock::time_point due = Clock::now();

  measure(108, [&](int index) {
    detect(stream);
    if (index % 12 == 6) search_map<<<BLOCKS, THREADS, 0, stream>>>(search_us);  // planted: late_keyframes
    CHECK(cudaStreamSynchronize(stream));
    // A late step moves the schedule, and the next ones do not hurry to catch up.
    due = std::max<Clock::time_point>(due + PERIOD, Clock::now());
    std::this_thread::sleep_until(due);
  });
}
