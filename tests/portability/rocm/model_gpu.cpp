// A GPU for ROCr, AMD's user-space driver, which loads this through HSA_MODEL_LIB.
//
// A thread takes packets from the queues that ROCr registers, as a GPU's command processor would.
// It runs no AMD machine code. One of our kernels runs as its host build, on the arguments and the
// grid in the packet. The runtime's own copy and fill kernels are imitated from their arguments.
#include <elf.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

// The HSA specification's packets, and AMD's signal. A packet is 64 bytes.

enum PacketType { VENDOR, INVALID, DISPATCH, BARRIER_AND };
enum Condition { EQUAL, UNEQUAL, LESS, NOT_LESS };
constexpr int BARRIER_VALUE = 2;  // the format of a vendor packet

struct Dispatch {
  u16 header, dimensions, block[3], reserved;
  u32 grid[3], scratch_bytes, lds_bytes;
  u64 descriptor, arguments;
};

struct BarrierAnd {
  u64 header, signals[5];
};

struct BarrierValue {
  u16 header;
  uint8_t format;
  u64 signal;
  int64_t value, mask;
  u32 condition;
};

struct Packet {
  std::atomic<u16> header;
  u64 body[6], completion;
};

struct Signal {
  int64_t kind;
  std::atomic<int64_t> value;
  u64 mailbox;
  u32 event;
  u64 start_time, end_time;
};

// As libhsakmt's model interface describes one.
struct Queue {
  u64 ring, write_index, read_index, doorbell;
  u32 ring_bytes, type;
};

struct HostBuild {
  void* entry;
  int wave_size;
};

// Never destroyed, because its thread outlives the process's destructors.
struct Gpu {
  std::recursive_mutex running, mapping;
  char* aperture;
  std::map<u64, u64> allocations;  // each one's size, by its address
  std::list<Queue> queues;
  std::map<std::string, HostBuild> host_builds;
  int (*launch)(void* entry, const void* arguments, unsigned, int, int, int order, int* fault);
  int (*resume)();
}& gpu = *new Gpu{};

std::atomic<int> kernels_run, memsets_run;

[[noreturn]] void fail(const std::string& message) {
  fprintf(stderr, "model GPU: %s\n", message.c_str());
  _exit(70);
}

// The start of the allocation that an address is in, or 0 if it is the host's own memory.
u64 allocation_of(u64 address) {
  const std::lock_guard lock(gpu.mapping);
  auto next = gpu.allocations.upper_bound(address);
  if (next == gpu.allocations.begin()) return 0;
  const auto [start, size] = *--next;
  return address - start < size ? start : 0;
}

template <class T = char>
T* at(u64 address) {
  return reinterpret_cast<T*>(allocation_of(address) ? u64(gpu.aperture) + address : address);
}

struct Kernel {
  std::string name;    // empty for one of ROCr's, which come in no code object
  std::string module;  // the name of the marker that host_builds.py adds
};

// From the dynamic symbols of the loaded code object that holds the descriptor.
Kernel identify(u64 descriptor) {
  constexpr u64 PAGE = 4096;
  const u64 lowest = allocation_of(descriptor);
  u64 base = descriptor / PAGE * PAGE;
  while (lowest && base >= lowest && memcmp(at(base), ELFMAG, SELFMAG)) base -= PAGE;
  if (!lowest || base < lowest) return {};

  const auto& header = *at<Elf64_Ehdr>(base);
  const auto* segment = at<Elf64_Phdr>(base + header.e_phoff);
  while (segment->p_type != PT_DYNAMIC) ++segment;
  std::map<int64_t, u64> tables;
  for (auto* entry = at<Elf64_Dyn>(base + segment->p_vaddr); entry->d_tag; ++entry) {
    tables[entry->d_tag] = base + entry->d_un.d_ptr;
  }
  Kernel kernel;
  for (u32 i = 0; i < at<u32>(tables[DT_HASH])[1]; ++i) {
    const Elf64_Sym& symbol = at<Elf64_Sym>(tables[DT_SYMTAB])[i];
    const std::string full = at(tables[DT_STRTAB] + symbol.st_name);
    const std::string name = full.substr(0, full.find('.'));
    if (base + symbol.st_value == descriptor) kernel.name = name;
    if (name.rfind("host_build_", 0) == 0) kernel.module = name;
  }
  return kernel;
}

// Their arguments are the bounds of each phase: pairs of source and destination for a copy.
void run_rocr_kernel(const u64* a) {
  const auto is_pair = [&](int i) { return a[i + 1] - a[1] == a[i] - a[0]; };
  const bool aligned_copy = is_pair(2) && is_pair(6) && is_pair(8) && a[8] >= a[0];
  if (aligned_copy || is_pair(4)) memmove(at(a[1]), at(a[0]), a[aligned_copy ? 8 : 4] - a[0]);
  else for (u64 word = a[0]; word < a[2]; word += 4) *at<u32>(word) = u32(a[3]);
}

void run_memset(const void* arguments) {
  struct Fill {
    u64 to, pattern;
    u32 pattern_items, item_bytes;
    u64 end;
  } const fill = *static_cast<const Fill*>(arguments);
  const u64 step = fill.pattern_items * fill.item_bytes;
  char *to = at(fill.to), *pattern = at(fill.pattern);
  for (u64 done = 0; fill.to + done < fill.end; done += step) memcpy(to + done, pattern, step);
  ++memsets_run;
}

void run_host_build(const Kernel& kernel, const Dispatch& packet) {
  constexpr int PROPERTIES_OFFSET = 56, WAVE_32 = 1 << 10;  // in a kernel descriptor
  const auto found = gpu.host_builds.find(kernel.module + "/" + kernel.name);
  if (found == gpu.host_builds.end()) fail("no host build of " + kernel.name);
  const int wave_size = *at<u16>(packet.descriptor + PROPERTIES_OFFSET) & WAVE_32 ? 32 : 64;
  const int threads = packet.block[0];
  if (wave_size != found->second.wave_size) fail(kernel.name + " has another wave size");
  if (packet.grid[0] % threads || packet.grid[1] * packet.grid[2] != 1) fail("a ragged grid");
  int fault = 0;
  int more = gpu.launch(found->second.entry, at(packet.arguments), packet.grid[0] / threads,
                        threads, wave_size, 0, &fault);
  while (more) more = gpu.resume();
  if (fault) fail(kernel.name + " faulted");
  ++kernels_run;
}

void dispatch(const Dispatch& packet) {
  const Kernel kernel = identify(packet.descriptor);
  const u64* a = at<u64>(packet.arguments);
  if (kernel.name.empty()) run_rocr_kernel(a);
  else if (kernel.name == "__amd_rocclr_fillBufferAligned") run_memset(a);
  else if (kernel.name == "__amd_rocclr_copyBuffer") memmove(at(a[1]), at(a[0]), a[2]);
  else run_host_build(kernel, packet);
}

bool is_blocked(const BarrierAnd& barrier) {
  for (const u64 signal : barrier.signals) {
    if (signal && at<Signal>(signal)->value) return true;
  }
  return false;
}

bool is_blocked(const BarrierValue& barrier) {
  if (barrier.format != BARRIER_VALUE || !barrier.signal) return false;
  const int64_t value = at<Signal>(barrier.signal)->value & barrier.mask;
  const bool holds = barrier.condition < LESS ? value == barrier.value : value < barrier.value;
  return holds == (barrier.condition == UNEQUAL || barrier.condition == NOT_LESS);
}

u64 now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void complete(Signal& signal, u64 start_time) {
  signal.start_time = start_time;
  signal.end_time = now();
  --signal.value;
}

// Returns whether the queue had a packet that was ready.
bool take_packet(const Queue& queue) {
  auto& read_index = *at<std::atomic<u64>>(queue.read_index);
  if (read_index >= *at<std::atomic<u64>>(queue.write_index)) return false;
  const u64 address = queue.ring + read_index * sizeof(Packet) % queue.ring_bytes;
  Packet& packet = *at<Packet>(address);
  const int type = packet.header & 0xff;
  if (type == INVALID) return false;
  if (type == BARRIER_AND && is_blocked(*at<BarrierAnd>(address))) return false;
  if (type == VENDOR && is_blocked(*at<BarrierValue>(address))) return false;

  const u64 start_time = now(), completion = packet.completion;
  if (type == DISPATCH) dispatch(*at<Dispatch>(address));
  packet.header = INVALID;
  ++read_index;
  if (completion) complete(*at<Signal>(completion), start_time);
  return true;
}

void serve_queues() {
  for (;;) {
    bool busy = false;
    {
      const std::lock_guard lock(gpu.running);
      for (const Queue& queue : gpu.queues) busy |= take_packet(queue);
    }
    if (!busy) usleep(500);
  }
}

// Between loading a model and creating it, ROCr 7.2 sizes two tables by an uninitialized 32-bit
// count of nodes. It needs the first, of a byte a node. The second, of 8 bytes a node, is its
// profiler's, and can leave too little memory to fork. So the heap gets room for the first alone.
rlimit usual_heap_limit;

void limit_heap() {
  constexpr u64 GROWTH = (4096ull + 64) << 20;
  constexpr int DATA_FIELD = 5;
  std::ifstream sizes("/proc/self/statm");
  u64 pages = 0;
  for (int field = 0; field <= DATA_FIELD; ++field) sizes >> pages;
  getrlimit(RLIMIT_DATA, &usual_heap_limit);
  const rlimit limit{pages * getpagesize() + GROWTH, usual_heap_limit.rlim_max};
  setrlimit(RLIMIT_DATA, &limit);
}

// libhsakmt's model interface, version 0.4.

void* create() {
  static std::once_flag started;
  setrlimit(RLIMIT_DATA, &usual_heap_limit);
  std::call_once(started, [] { std::thread(serve_queues).detach(); });
  return &gpu;
}

void ignore() {}

void set_aperture(void*, char* base, u64) { gpu.aperture = base; }

void add_memory(void*, u64 address, u64 size, u32) {
  const std::lock_guard lock(gpu.mapping);
  gpu.allocations[address] = size;
}

void remove_memory(void*, u64 address, u64) {
  const std::lock_guard lock(gpu.mapping);
  gpu.allocations.erase(address);
}

Queue* add_queue(void*, const Queue* queue) {
  constexpr u32 AQL = 2;
  if (queue->type != AQL) fail("only compute queues are modelled");
  const std::lock_guard lock(gpu.running);
  return &gpu.queues.emplace_back(*queue);
}

void remove_queue(void*, const Queue* queue) {
  const std::lock_guard lock(gpu.running);
  gpu.queues.remove_if([&](const Queue& other) { return &other == queue; });
}

}  // namespace

EXPORT const void* get_hsakmt_model_functions() {
  static const struct {
    u32 major = 0, minor = 4;
    void* functions[10] = {(void*)create,        (void*)ignore,      (void*)set_aperture,
                           (void*)add_memory,    (void*)remove_memory, (void*)ignore,
                           (void*)ignore,        (void*)add_queue,   (void*)ignore,
                           (void*)remove_queue};
  } interface;
  limit_heap();
  return &interface;
}

// For host_builds.py and the tests.

EXPORT void add_host_build(const char* name, void* entry, int wave_size,
                           decltype(gpu.launch) launch, decltype(gpu.resume) resume) {
  const std::lock_guard lock(gpu.running);
  gpu.host_builds[name] = {entry, wave_size};
  gpu.launch = launch;
  gpu.resume = resume;
}

// While it is held, no work runs.
EXPORT void hold() { gpu.running.lock(); }
EXPORT void release() { gpu.running.unlock(); }

EXPORT int count_kernels() { return kernels_run; }
EXPORT int count_memsets() { return memsets_run; }
