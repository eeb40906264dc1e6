// What the stand-ins for PyTorch's two libraries, and for the driver, give the program.
#ifndef TOTAL
#define TOTAL unsigned long
#endif

namespace c10 {
struct Device {
    signed char type, index;
};
void reportMemoryUsageToProfiler(void* block, long bytes, TOTAL allocated, TOTAL reserved, Device);
void reportOutOfMemoryToProfiler(long bytes, TOTAL allocated, TOTAL reserved, Device);
}  // namespace c10

// How many reports have reached libc10.so.
extern long usage_reports, refusal_reports;

struct Tensor {
    unsigned long address, bytes;
};
// Gives the address 0 if there is no room.
Tensor make_tensor(unsigned long bytes);
void free_tensor(Tensor);
void empty_cache();
bool is_hooked();

enum Kind : unsigned char { PINNED = 2, DEVICE = 3, MANAGED = 5 };
extern "C" {
int cuInit(int);
int cuLaunchKernel(const char* name, int, int, int, int);
void cuDevicePrimaryCtxReset();
unsigned long standInAllocate(Kind, unsigned long bytes);
void standInFree(Kind, unsigned long address, unsigned long bytes);
void standInFault(const char* kernel, unsigned long pages);
}
