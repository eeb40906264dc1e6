// A thread keeps the results locked while it uploads them. The twin's unlocks them once it has taken them.
#include <atomic>
#include <mutex>
#include <vector>

#include "harness.cuh"

static std::mutex results_mutex;
static std::vector<int> results;
static std::atomic<bool> has_ended;

static void upload_results(bool is_mended) {
  while (!has_ended) {
    std::this_thread::sleep_for(std::chrono::milliseconds(90));
    std::unique_lock<std::mutex> lock(results_mutex);
    std::vector<int> taken;
    taken.swap(results);
    if (is_mended) lock.unlock();
    // The upload takes this long.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

int main(int argc, char** argv) {
  wait_for_turn();
  cudaStream_t stream = create_stream();
  std::thread uploader(upload_results, asks_for_twin(argc, argv));

  measure(165, [&](int index) {
    detect(stream);
    CHECK(cudaStreamSynchronize(stream));
    std::lock_guard<std::mutex> guard(results_mutex);  // planted: held_lock
    results.push_back(index);
  });
  has_ended = true;
  uploader.join();
}
