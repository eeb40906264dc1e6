// Between launches, the host compares every pair of boxes. They are sorted, so the twin compares only neighbours.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "harness.cuh"

constexpr double MATCHING_S = 0.004;
constexpr int TRIAL_BOXES = 2000;
// A box overlaps only the one before it and the one after it.
constexpr float REACH = 1.5f;

// The compiler must not drop a count that nothing reads.
static volatile int overlap_count;

static std::vector<float> build_centres(int count) {
  std::vector<float> centres(count);
  std::iota(centres.begin(), centres.end(), 0.0f);
  return centres;
}

static int count_overlaps(const float* centres, int count, bool only_neighbours) {
  int found = 0;
  for (int box = 1; box < count; box++) {
    float centre = centres[box];
    int first = only_neighbours ? box - 1 : 0;
    for (int peer = first; peer < box; peer++) found += fabsf(centre - centres[peer]) < REACH;  // planted: all_pairs
  }
  return found;
}

// The number of boxes whose pairs take MATCHING_S, so that the fault costs about the same on any CPU.
static int count_boxes() {
  std::vector<float> centres = build_centres(TRIAL_BOXES);
  // With a count that it knows, the compiler would make faster code for the trial than for the loop.
  volatile int count = TRIAL_BOXES;
  double least_s = 1;
  for (int trial = 0; trial < 9; trial++) {
    Clock::time_point began = Clock::now();
    overlap_count = count_overlaps(centres.data(), count, false);
    least_s = std::min(least_s, seconds_since(began));
  }
  return static_cast<int>(TRIAL_BOXES * std::sqrt(MATCHING_S / least_s));
}

int main(int argc, char** argv) {
  bool is_mended = asks_for_twin(argc, argv);
  wait_for_turn();
  int count = count_boxes();
  std::vector<float> centres = build_centres(count);
  cudaStream_t stream = create_stream();

  measure(150, [&](int) {
    detect(stream);
    CHECK(cudaStreamSynchronize(stream));
    overlap_count = count_overlaps(centres.data(), count, is_mended);
  });
}
