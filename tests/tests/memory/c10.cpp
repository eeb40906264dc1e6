// Stands in for PyTorch's libc10.so. With -DTOTAL=int it is a build whose functions the probe does not know.
#include "c10.h"

long usage_reports, refusal_reports;

void c10::reportMemoryUsageToProfiler(void*, long, TOTAL, TOTAL, Device) { usage_reports++; }
void c10::reportOutOfMemoryToProfiler(long, TOTAL, TOTAL, Device) { refusal_reports++; }
