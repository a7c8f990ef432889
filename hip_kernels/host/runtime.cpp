// Runs a kernel on the CPU: one block at a time, with a fiber for each of its threads.
//
// A wave runs all the way to its next barrier before another starts. That is a legal schedule, and
// the one most likely to expose a missing barrier. Not reentrant: the caller holds a lock.
#include "host/fiber.h"
#include "host/interface.h"

#include <sys/mman.h>
#include <unistd.h>

namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 * 1024;  // address space: only the pages in use take memory

// devices/host.py has a message for each of these, in this order.
enum Fault { NONE, NO_MEMORY, DIVERGENT_BARRIER, DIVERGENT_SHUFFLE, SHUFFLE_OUTSIDE_WAVE };
enum Order { FORWARD, REVERSED, SHUFFLED };
enum State { AT_SHUFFLE, AT_BARRIER, FINISHED };

struct Thread {
  Fiber fiber;
  State state;
  int line;  // of the barrier or shuffle at which it waits
  int mask;
  unsigned sent, received;
};

Thread threads[MAX_THREADS];
Fiber scheduler;
host::Context context;
host::Entry entry;
const void* arguments;
char* stacks;
Order order;
unsigned long long random_state;

void wait_in(State state, int line) {
  Thread& self = threads[context.thread.x];
  self.state = state;
  self.line = line;
  self.fiber.switch_to(scheduler);
}

void barrier(int line) { wait_in(AT_BARRIER, line); }

unsigned shuffle_xor(unsigned word, int mask, int line) {
  Thread& self = threads[context.thread.x];
  self.sent = word;
  self.mask = mask;
  wait_in(AT_SHUFFLE, line);
  return self.received;
}

// One fiber serves the same thread of every block.
void thread_main() {
  for (;;) {
    entry(&context, arguments);
    wait_in(FINISHED, 0);
  }
}

bool start_fibers(int count) {
  const size_t guard = sysconf(_SC_PAGESIZE);
  if (!stacks) {
    void* memory = mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    stacks = static_cast<char*>(memory);
    for (int i = 0; i < MAX_THREADS; ++i) mprotect(stacks + i * STACK_BYTES, guard, PROT_NONE);
  }
  for (int i = 0; i < count; ++i) {
    const size_t stagger = i % 64 * 320;  // or all the stacks' tops would share a few cache sets
    threads[i].fiber.start(stacks + i * STACK_BYTES + guard, STACK_BYTES - guard - stagger,
                           thread_main);
  }
  return true;
}

// Fills `turns` with 0 to count - 1, in the order in which to run them.
void deal_turns(int* turns, int count) {
  for (int i = 0; i < count; ++i) turns[i] = order == REVERSED ? count - 1 - i : i;
  for (int i = count - 1; order == SHUFFLED && i > 0; --i) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    const int other = (random_state >> 33) % (i + 1), held = turns[i];
    turns[i] = turns[other];
    turns[other] = held;
  }
}

bool wait_together(const Thread* group, int count) {
  for (int i = 1; i < count; ++i) {
    if (group[i].state != group[0].state || group[i].line != group[0].line) return false;
  }
  return true;
}

// Runs a wave until none of its lanes waits at a shuffle.
Fault run_wave(int first, int lanes) {
  Thread* wave = threads + first;
  int turns[64];
  for (;;) {
    bool shuffling = false;
    deal_turns(turns, lanes);
    for (int i = 0; i < lanes; ++i) {
      context.thread.x = first + turns[i];
      scheduler.switch_to(wave[turns[i]].fiber);
      shuffling |= wave[turns[i]].state == AT_SHUFFLE;
    }
    if (!shuffling) return NONE;
    if (!wait_together(wave, lanes)) return DIVERGENT_SHUFFLE;
    for (int lane = 0; lane < lanes; ++lane) {
      const int source = lane ^ wave[lane].mask;
      if (source >= lanes) return SHUFFLE_OUTSIDE_WAVE;
      wave[lane].received = wave[source].sent;
    }
  }
}

Fault run_block(int count, int wave_size) {
  const int waves = count / wave_size;
  int turns[MAX_THREADS / 32];
  do {
    deal_turns(turns, waves);
    for (int i = 0; i < waves; ++i) {
      if (const Fault fault = run_wave(turns[i] * wave_size, wave_size)) return fault;
    }
    if (!wait_together(threads, count)) return DIVERGENT_BARRIER;
  } while (threads[0].state == AT_BARRIER);
  return NONE;
}

}  // namespace

// `count` is the number of threads in a block: a multiple of the wave size, up to 1024.
extern "C" __attribute__((visibility("default"))) int launch(
    host::Entry kernel, const void* kernel_arguments, unsigned blocks, int count, int wave_size,
    int lane_order) {
  if (!start_fibers(count)) return NO_MEMORY;
  entry = kernel;
  arguments = kernel_arguments;
  order = Order(lane_order);
  random_state = blocks;
  context.blocks.x = blocks;
  context.barrier = barrier;
  context.shuffle_xor = shuffle_xor;
  for (unsigned i = 0; i < blocks; ++i) {
    context.block.x = order == FORWARD ? i : blocks - 1 - i;
    ++context.block_serial;
    if (const Fault fault = run_block(count, wave_size)) return fault;
  }
  return NONE;
}
