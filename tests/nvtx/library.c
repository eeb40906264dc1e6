// A library with a copy of NVTX of its own, as NCCL has.

#include <nvtx3/nvToolsExtPayload.h>

void pop_in_library(nvtxDomainHandle_t domain) {
  nvtxRangePopPayload(domain, NULL, 0);
}
