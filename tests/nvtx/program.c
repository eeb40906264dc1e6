// Uses NVTX's payload extension through NVIDIA's headers, with structs that the compiler lays out.

#include <assert.h>
#include <nvtx3/nvToolsExtCounters.h>
#include <nvtx3/nvToolsExtMem.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(array[0]))
#define MESSAGE NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE

void pop_in_library(nvtxDomainHandle_t domain);

static nvtxDomainHandle_t domain;

// The payload of this schema is the handle of a registered string.
static uint64_t handle_schema;

static uint64_t register_schema(const nvtxPayloadSchemaEntry_t *entries, size_t count, size_t size, size_t packing) {
  nvtxPayloadSchemaAttr_t schema = {
      .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE |
                   NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ALIGNMENT,
      .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
      .entries = entries,
      .numEntries = count,
      .payloadStaticSize = size,
      .packAlign = packing,
  };
  uint64_t id = nvtxPayloadSchemaRegister(domain, &schema);
  assert(id >= NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START);
  return id;
}

// It is valid until the next call.
static const nvtxPayloadData_t *named(const char *text) {
  static nvtxStringHandle_t handle;
  static nvtxPayloadData_t payload;
  handle = nvtxDomainRegisterStringA(domain, text);
  payload = (nvtxPayloadData_t){handle_schema, sizeof(handle), &handle};
  return &payload;
}

static nvtxEventAttributes_t attributes(const char *text) {
  return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                 .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                 .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                 .message.ascii = text};
}

static void push_through_the_core(const char *text) {
  nvtxEventAttributes_t event = attributes(text);
  nvtxDomainRangePushEx(domain, &event);
}

static void as_nccl_does(void) {
  int rank = 3;
  nvtxPayloadData_t payload = {NVTX_PAYLOAD_ENTRY_TYPE_INT, sizeof(rank), &rank};
  push_through_the_core("outer");
  for (int turn = 0; turn < 3; turn++) {
    push_through_the_core("call");
    usleep(10000);
    nvtxMarkA("before");
    assert(nvtxRangePopPayload(domain, &payload, 1) == 1);
    nvtxMarkA("after");
  }
  assert(nvtxDomainRangePop(domain) == 0);
}

static void ranges_named_by_payloads(void) {
  nvtxRangePushPayload(domain, named("pushed"), 1);
  nvtxDomainRangePop(domain);

  nvtxEventAttributes_t event = attributes(NULL);
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.payload.ullValue = (uintptr_t)named("attached");
  event.reserved0 = 1;
  nvtxDomainRangePushEx(domain, &event);
  nvtxDomainRangePop(domain);

  nvtxRangeEndPayload(domain, nvtxRangeStartPayload(domain, named("started"), 1), NULL, 0);
}

// No entry states its offset, so the message is only found by laying out all that comes before it.
static void mark_behind_an_enum_and_a_struct(void) {
  enum Mode { FAST };
  nvtxPayloadEnum_t modes[] = {{"fast", FAST}};
  nvtxPayloadEnumAttr_t mode = {
      .fieldMask = NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
                   NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE,
      .entries = modes,
      .numEntries = COUNT(modes),
      .sizeOfEnum = sizeof(enum Mode),
  };
  struct Inner { double weight; char flag; };
  nvtxPayloadSchemaEntry_t inner[] = {{0, NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE}, {0, NVTX_PAYLOAD_ENTRY_TYPE_CHAR}};

  struct { char first; struct Inner inner; short shape[3]; enum Mode mode; char name[8]; } value = {.name = "nested"};
  nvtxPayloadSchemaEntry_t entries[] = {
      {0, NVTX_PAYLOAD_ENTRY_TYPE_CHAR},
      {0, register_schema(inner, COUNT(inner), sizeof(struct Inner), 0)},
      {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_FIXED_SIZE, NVTX_PAYLOAD_ENTRY_TYPE_SHORT, .arrayOrUnionDetail = 3},
      {0, nvtxPayloadEnumRegister(domain, &mode)},
      {MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, .arrayOrUnionDetail = sizeof(value.name)},
  };
  nvtxPayloadData_t payload = {register_schema(entries, COUNT(entries), sizeof(value), 0), sizeof(value), &value};
  nvtxMarkPayload(domain, &payload, 1);
}

static void mark_in_a_packed_struct(void) {
#pragma pack(push, 2)
  struct { char first; nvtxStringHandle_t name; } value = {.name = nvtxDomainRegisterStringA(domain, "packed")};
#pragma pack(pop)
  nvtxPayloadSchemaEntry_t entries[] = {
      {0, NVTX_PAYLOAD_ENTRY_TYPE_CHAR},
      {MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE},
  };
  nvtxPayloadData_t payload = {register_schema(entries, COUNT(entries), sizeof(value), 2), sizeof(value), &value};
  nvtxMarkPayload(domain, &payload, 1);
}

// Their slots have the numbers of the payload extension's, so a tool that mixed them up would crash or record here.
static void other_extensions_do_nothing(void) {
  nvtxCounterAttr_t counter = {.structSize = sizeof(counter), .name = "queue"};
  assert(nvtxCounterRegister(domain, &counter) == 0);
  nvtxCounterSampleInt64(domain, 1, 7);
  nvtxCounterSampleFloat64(domain, 1, 0.5);
  nvtxMemHeapDesc_t heap = {.extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(heap)};
  nvtxMemHeapHandle_t handle = nvtxMemHeapRegister(domain, &heap);
  assert(handle == NULL);
  nvtxMemHeapReset(domain, handle);
  nvtxMemHeapUnregister(domain, handle);
}

static void mark_in_a_child(void) {
  const nvtxPayloadData_t *payload = named("in the child");
  if (fork() == 0) {
    nvtxMarkPayload(domain, payload, 1);
    _exit(0);
  }
  int status;
  assert(wait(&status) > 0 && status == 0);
}

int main(void) {
  domain = nvtxDomainCreateA("app");
  assert(nvtxDomainIsEnabled(domain));
  nvtxPayloadSchemaEntry_t handle = {MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE};
  handle_schema = register_schema(&handle, 1, sizeof(nvtxStringHandle_t), 0);

  as_nccl_does();
  ranges_named_by_payloads();
  mark_behind_an_enum_and_a_struct();
  mark_in_a_packed_struct();
  other_extensions_do_nothing();
  push_through_the_core("across libraries");
  pop_in_library(domain);
  mark_in_a_child();
}
