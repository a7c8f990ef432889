// Runs a kernel on the CPU: one block at a time, with a fiber for each of its threads.
//
// A wave runs all the way to its next barrier before another starts. That is a legal schedule, and
// the one most likely to expose a missing barrier. Not reentrant: the caller holds a lock.
//
// The scheduler is a fiber too, so a launch can pause anywhere and return to its caller, who either
// resumes it or abandons it by starting another.
#include "host/fiber.h"
#include "host/interface.h"

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 256 * 1024;  // address space: only the pages in use take memory
constexpr int STACKS = MAX_THREADS + 1;     // the last is the scheduler's
constexpr double SECONDS_BETWEEN_PAUSES = 0.05;  // each may wait 5 ms for Python's global lock
constexpr int STEPS_BETWEEN_CLOCK_READINGS = 1024;  // a step takes from 5 ns to about 50 us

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
Fiber scheduler, caller, paused;
bool is_paused;
double next_pause;
host::Context context;
host::Entry entry;
const void* arguments;
int block_threads, block_wave_size;
int* outcome;
char* stacks;
Order order;
unsigned long long random_state;

double seconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

void pause_if_due() {
  context.steps_left = STEPS_BETWEEN_CLOCK_READINGS;
  if (seconds() < next_pause) return;
  is_paused = true;
  paused.switch_to(caller);
}

// Runs a fiber until the launch pauses, which gives true, or ends.
bool run_until_pause(Fiber& fiber) {
  is_paused = false;
  next_pause = seconds() + SECONDS_BETWEEN_PAUSES;
  caller.switch_to(fiber);
  return is_paused;
}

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

void scheduler_main();

bool start_fibers(int count) {
  const size_t guard = sysconf(_SC_PAGESIZE);
  if (!stacks) {
    void* memory = mmap(nullptr, STACKS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return false;
    stacks = static_cast<char*>(memory);
    for (int i = 0; i < STACKS; ++i) mprotect(stacks + i * STACK_BYTES, guard, PROT_NONE);
  }
  for (int i = 0; i < count; ++i) {
    const size_t stagger = i % 64 * 320;  // or all the stacks' tops would share a few cache sets
    threads[i].fiber.start(stacks + i * STACK_BYTES + guard, STACK_BYTES - guard - stagger,
                           thread_main);
  }
  scheduler.start(stacks + MAX_THREADS * STACK_BYTES + guard, STACK_BYTES - guard, scheduler_main);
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

bool wait_together(const Thread* waiting, int count) {
  for (int i = 1; i < count; ++i) {
    if (waiting[i].state != waiting[0].state || waiting[i].line != waiting[0].line) return false;
  }
  return true;
}

// Runs a wave until none of its lanes waits at a shuffle.
Fault run_wave(int first, int lanes) {
  Thread* wave = threads + first;
  int turns[64];
  for (;;) {
    bool shuffling = false;
    context.steps_left -= lanes;
    context.checkpoint();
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

void scheduler_main() {
  const unsigned blocks = context.blocks.x;
  for (unsigned i = 0; i < blocks && *outcome == NONE; ++i) {
    context.block.x = order == FORWARD ? i : blocks - 1 - i;
    ++context.block_serial;
    *outcome = run_block(block_threads, block_wave_size);
  }
  scheduler.switch_to(caller);
}

}  // namespace

// Starts a launch, and returns whether it has paused. Once it has ended, `fault` holds a Fault.
// `count` is the number of threads in a block: a multiple of the wave size, up to 1024.
extern "C" __attribute__((visibility("default"))) int launch(
    host::Entry kernel, const void* kernel_arguments, unsigned blocks, int count, int wave_size,
    int lane_order, int* fault) {
  is_paused = false;
  *fault = start_fibers(count) ? NONE : NO_MEMORY;
  if (*fault) return false;
  entry = kernel;
  arguments = kernel_arguments;
  block_threads = count;
  block_wave_size = wave_size;
  outcome = fault;
  order = Order(lane_order);
  random_state = blocks;
  context.blocks.x = blocks;
  context.barrier = barrier;
  context.shuffle_xor = shuffle_xor;
  context.pause_if_due = pause_if_due;
  return run_until_pause(scheduler);
}

// Carries on the last launch if it is paused, and returns whether it has paused again.
extern "C" __attribute__((visibility("default"))) int resume() {
  return is_paused && run_until_pause(paused);
}
