// A detector that keeps the GPU busy, but for the times in which a logger holds a mutex that it needs.
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

using namespace std::chrono_literals;

static std::mutex log_mutex;
static std::atomic<bool> has_ended;

__global__ void backbone(unsigned long long busy_ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < busy_ns);
}

static void write_log() {
  while (!has_ended) {
    std::this_thread::sleep_for(200ms);
    std::lock_guard<std::mutex> guard(log_mutex);
    std::this_thread::sleep_for(80ms);
  }
}

static void detect() {
  for (int frame = 0; frame < 400; frame++) {
    {
      std::lock_guard<std::mutex> guard(log_mutex);  // planted: camera
    }
    for (int layer = 0; layer < 5; layer++) backbone<<<1, 32>>>(1500000);  // planted: backbone
    cudaDeviceSynchronize();
  }
}

int main() {
  std::thread logger(write_log);
  std::thread(detect).join();
  has_ended = true;
  logger.join();
  return cudaGetLastError();
}
