// Reaches into PyTorch's allocator, for the checks and benchmarks of memory recording. Python loads it with ctypes.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

namespace {

const char REPORT[] = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
using Report = void (*)(void*, int64_t, size_t, size_t, int16_t);
Report real_report;

void* library() { return dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD); }

// The probe would set its hook again in an entry that leads straight to PyTorch, but leaves another's hook alone.
void pass_on(void* block, int64_t bytes, size_t allocated, size_t reserved, int16_t device) {
  real_report(block, bytes, allocated, reserved, device);
}

// The entry through which the allocator calls REPORT.
Report* find_entry() {
  link_map* map;
  dlinfo(library(), RTLD_DI_LINKMAP, &map);
  uintptr_t values[DT_NUM] = {};
  for (auto* item = map->l_ld; item->d_tag != DT_NULL; item++) {
    if (item->d_tag < DT_NUM) values[item->d_tag] = item->d_un.d_ptr;
  }
  auto* symbols = reinterpret_cast<Elf64_Sym*>(values[DT_SYMTAB]);
  auto* names = reinterpret_cast<const char*>(values[DT_STRTAB]);
  auto* relocations = reinterpret_cast<Elf64_Rela*>(values[DT_JMPREL]);
  for (size_t index = 0; index < values[DT_PLTRELSZ] / sizeof *relocations; index++) {
    const char* name = names + symbols[ELF64_R_SYM(relocations[index].r_info)].st_name;
    if (!strcmp(name, REPORT)) return reinterpret_cast<Report*>(map->l_addr + relocations[index].r_offset);
  }
  return nullptr;
}

}  // namespace

// Leads the allocator's reports around the probe's hook, or through it again. It returns whether there is such a hook.
extern "C" bool bypass_hook(bool is_bypassed) {
  static Report* entry = find_entry();
  static Report hook = *entry;
  real_report = reinterpret_cast<Report>(dlsym(library(), REPORT));
  uintptr_t page_bytes = getpagesize();
  mprotect(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(entry) & -page_bytes), page_bytes, PROT_READ | PROT_WRITE);
  *entry = is_bypassed ? pass_on : hook;
  return hook != real_report;
}

// Replaces the oldest of 1,000 blocks of many sizes `count` times.
extern "C" void churn(long count, int (*allocate)(uint64_t, void**), int (*release)(void*)) {
  static void* blocks[1000];
  for (long index = 0; index < count; index++) {
    void*& block = blocks[index % 1000];
    if (block) release(block);
    allocate(512 * (1 + index % 37), &block);
  }
}
