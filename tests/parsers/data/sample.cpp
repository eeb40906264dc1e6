// A library with an inlined call, a frame pointer and a realigned stack. `build` compiles it.
namespace sample {
void use(void *);

template <typename T> static inline T twice(T value) {
  use(&value);
  return 2 * value;
}

int realigned(int count) {
  alignas(64) char fixed[64];
  use(fixed);
  use(__builtin_alloca(count));
  return twice(count);
}
} // namespace sample

extern "C" int exported(int value) { return sample::twice(value) + 1; }
