// The floor: an injection library that turns on the records which the probe takes, and throws them away.
// No tracer built on CUPTI can cost less. With FLOOR_COUNT set it also counts them, and prints that at the exit.
// With FLOOR_WHOLE, the run of a graph is one record.
#include <cupti.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

static bool counting;
static std::atomic<size_t> kernels, copies, memsets, graphs;

static void CUPTIAPI requested(uint8_t **buffer, size_t *size, size_t *most_records) {
  *size = 1 << 20;
  *buffer = static_cast<uint8_t *>(calloc(1, *size));
  *most_records = 0;
}

static void CUPTIAPI completed(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
  CUpti_Activity *record = nullptr;
  while (counting && cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    kernels += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    graphs += record->kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
    copies += record->kind == CUPTI_ACTIVITY_KIND_MEMCPY;
    memsets += record->kind == CUPTI_ACTIVITY_KIND_MEMSET;
  }
  free(buffer);
}

static void finish() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (counting) {
    fprintf(stderr, "floor: kernels=%zu copies=%zu memsets=%zu graphs=%zu\n", kernels.load(), copies.load(),
            memsets.load(), graphs.load());
  }
}

static void check(CUptiResult result) {
  if (result != CUPTI_SUCCESS) {
    fprintf(stderr, "floor: CUPTI failed with %d\n", result);
    abort();
  }
}

// For turns inside a process where the probe has turned the records on. The GPU must be idle, so that every buffer
// goes back to whoever lent it. The probe takes the records again at its next recording. Returns the kernels so far.
extern "C" int floor_flush(bool take_over) {
  check(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  counting = true;
  if (take_over) check(cuptiActivityRegisterCallbacks(requested, completed));
  return kernels;
}

extern "C" int InitializeInjection() {
  counting = getenv("FLOOR_COUNT");
  check(cuptiActivityRegisterCallbacks(requested, completed));
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                    CUPTI_ACTIVITY_KIND_OVERHEAD}) {
    check(cuptiActivityEnable(kind));
  }
  if (getenv("FLOOR_WHOLE")) check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE));
  for (uint32_t id = 1; id < CUPTI_DRIVER_TRACE_CBID_SIZE; id++) {
    const char *name;
    if (cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS) continue;
    for (auto part : {"Launch", "Synchronize", "Memcpy", "Memset", "MemAlloc", "MemFree", "ModuleLoad", "LibraryLoad"}) {
      if (strstr(name, part)) check(cuptiActivityEnableDriverApi(id, 1));
    }
  }
  atexit(finish);
  return 1;
}
